"""A checkpoint's tensors by name, read one at a time."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    """A NumPy name. As in Paddle, bfloat16 is held in "uint16"."""
    raw: Callable[[], Array]
    """The values in `dtype`, without a copy where the source allows."""
    release: Callable[[], None] = lambda: None
    """Gives back the memory that reading took. The tensor can be read again."""
    take: Callable[[], None] = lambda: None
    """Frees a live model's own copy, for good."""
    identity: Hashable | None = None
    """Equal for the names of one array."""

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float16", "float64", "uint16")

    def read(self) -> NDArray[np.float32]:
        values = self.raw()
        if self.dtype == "uint16":
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # what is not finite is refused later
            return values.astype(np.float32, copy=False)


Weights = dict[str, Tensor]


class MappedFile:
    """A file whose pages are resident only between a tensor's `read` and its `release`."""

    def __init__(self, path: Path) -> None:
        with path.open("rb") as file:
            self.mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self.view = memoryview(self.mapping)

    def array(
        self, start: int, shape: tuple[int, ...], dtype: str, strides: tuple[int, ...] | None = None
    ) -> Array:
        return np.ndarray(shape, dtype, self.view, start, strides)

    def release(self) -> None:
        self.mapping.madvise(mmap.MADV_DONTNEED)
