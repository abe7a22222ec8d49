"""`Tuning`: a LoRA adapter or a tuned prefix, in the same form whatever library trained it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fast_generation.checkpoints.weights import Array, Tensor, Weights

Library = Literal["transformers", "paddlenlp"]


@dataclass(frozen=True)
class LoraPair:
    """Adds scale * left @ right to a module's weight, which is taken as [inputs, outputs]."""

    left: Tensor
    right: Tensor
    scale: float
    transposed: bool = False
    """Whether both factors are stored transposed."""
    middle: Tensor | None = None
    """A square matrix between the two."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the product. If the factors have none, it is both their shapes in a row."""
        left, right = (f.shape[:: -1 if self.transposed else 1] for f in (self.left, self.right))
        fits = len(left) == len(right) == 2 and left[1] == right[0]
        if fits and (self.middle is None or self.middle.shape == (left[1], left[1])):
            return left[0], right[1]
        return *left, *right

    def read_left(self) -> Array:
        return self._read(self.left)

    def read_right(self) -> Array:
        right = self._read(self.right) * np.float32(self.scale)
        return self._read(self.middle) @ right if self.middle else right

    def _read(self, factor: Tensor) -> Array:
        return factor.read().T if self.transposed else factor.read()


@dataclass(frozen=True)
class Tuning:
    name: str
    """What messages call it."""
    library: Library
    """The one whose names its keys are."""
    pairs: Mapping[str, LoraPair] = field(default_factory=dict)
    """By the key of the weight that each is added to."""
    weights: Weights = field(default_factory=dict)
    """New values of weights, and so of all that are tied to them."""
    copies: Weights = field(default_factory=dict)
    """Weights that were untied from the model's and then trained."""
    prefix: Array | None = None
    """[tokens, 2 * layers, heads, head size], with all layers' keys before their values."""
    model_config: dict[str, Any] | None = None
    """The config of the model that it was trained on, if that was saved."""
    folder: Path | None = None
    base: str | None = None
    """The hub name or folder of that model, if that was saved."""
    base_revision: str | None = None
    is_live: bool = False
    """Whether it is part of a model in memory, whose own weights have the same names."""
    of_formers: bool = False
    """Whether its `model_config` says that PaddleFormers trained it."""

    def tensors(self) -> Weights:
        factors = {f"{key} factors": pair.left for key, pair in self.pairs.items()}
        factors |= {f"{key} factor": pair.right for key, pair in self.pairs.items()}
        own = self.weights | self.copies | factors
        return {f"{key} of {self.name}": tensor for key, tensor in own.items()}


def refuse_variants(name: str, settings: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    if key := next(filter(settings.get, keys), None):
        raise ValueError(
            f"{name} has {key}={settings[key]!r:.60}, which is not implemented; "
            "merge it into the model with its own library, and load the result"
        )
