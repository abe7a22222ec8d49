"""What every source of a model is turned into."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fast_generation.checkpoints.weights import Weights

Library = Literal["transformers", "paddlenlp"]


@dataclass(frozen=True)
class Checkpoint:
    library: Library
    family: str
    """The library's `model_type`, such as "gpt2" in transformers and "gpt" in PaddleNLP."""
    config: dict[str, Any] = field(repr=False)
    generation_config: dict[str, Any]
    """The checkpoint's own settings and token ids, under its library's names. None is left out."""
    folder: Path | None
    weights: Weights = field(repr=False)
