"""`Checkpoint`: a model's config and weights, in the same form whatever their source."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from fast_generation.checkpoints.tuning import Library, Tuning
from fast_generation.checkpoints.weights import Weights

__all__ = ["Checkpoint", "Layout", "Library"]

Layout = Literal["paddle", "hugging_face"]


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
    formers: Layout | None = None
    """Whose layout the weights are in, if the model is PaddleFormers'. `library` is then
    "transformers", since it has that library's configs and tokenizers."""

    @property
    def conventions(self) -> Library:
        """The library whose generation settings and searches apply. PaddleFormers has PaddleNLP's,
        but a Llama or Qwen2 that it saved as transformers does counts as one of transformers."""
        is_split = self.formers == "hugging_face" and not any("qkv_" in k for k in self.weights)
        if not self.formers or (is_split and self.family in ("llama", "qwen2")):
            return self.library
        return "paddlenlp"

    @property
    def tensors(self) -> Weights:
        """All that packing reads: the weights, and those of the tuning."""
        return self.weights | (self.tuning.tensors() if self.tuning else {})
