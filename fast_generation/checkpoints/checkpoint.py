"""`Checkpoint`: a model's config and weights, in the same form whatever their source."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fast_generation.checkpoints.tuning import Library, Tuning
from fast_generation.checkpoints.weights import Weights

__all__ = ["Checkpoint", "Library"]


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
    tuning: Tuning | None = field(default=None, repr=False)

    @property
    def tensors(self) -> Weights:
        """All that packing reads: the weights, and those of the tuning."""
        return self.weights | (self.tuning.tensors() if self.tuning else {})
