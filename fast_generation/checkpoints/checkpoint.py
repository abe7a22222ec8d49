"""`Checkpoint`: a model's config and weights, in the same form whatever their source."""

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
    """The generation settings and token ids that are not None, under the library's own names."""
    folder: Path | None
    weights: Weights = field(repr=False)
