"""A checkpoint's tensors by name, read one at a time."""

from __future__ import annotations

import fcntl
import mmap
import os
import signal
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Tensor:
    shape: tuple[int, ...]
    dtype: str
    """The name of a NumPy dtype. As in Paddle, bfloat16 is held in "uint16"."""
    raw: Callable[[], Array]
    """Returns the values in `dtype`, without a copy where the source allows."""
    file: MappedFile | None = None
    """The file that holds the values, unless they are in memory."""
    take: Callable[[], None] = lambda: None
    """Permanently frees the parameter of a live model that this tensor comes from."""
    identity: Hashable | None = None
    """A key that is equal for tensors that share their memory, such as tied weights."""

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float16", "float64", "uint16")

    def read(self) -> NDArray[np.float32]:
        if self.file:
            self.file.check()
        values = self.raw()
        if self.dtype == "uint16":
            return np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        with np.errstate(over="ignore", invalid="ignore"):  # packing refuses NaN and infinity later
            return values.astype(np.float32, copy=False)

    def release(self) -> None:
        """Frees the memory that reading took. The tensor can be read again."""
        if self.file:
            self.file.release()


Weights = dict[str, Tensor]


class MappedFile:
    """A memory-mapped file, whose pages are resident only between a `read` and a `release`.

    Touching a page that was truncated away ends the process with SIGBUS, so read the file inside
    `guarded`. Copying the tensors out instead would make loading a third slower.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened_version = self._version()
        self._leased = False

    @cached_property
    def mapping(self) -> mmap.mmap:
        return mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)

    @property
    def view(self) -> memoryview:
        return memoryview(self.mapping)

    def array(
        self, start: int, shape: tuple[int, ...], dtype: str, strides: tuple[int, ...] | None = None
    ) -> Array:
        return np.ndarray(shape, dtype, self.view, start, strides)

    def release(self) -> None:
        self.mapping.madvise(mmap.MADV_DONTNEED)

    def check(self) -> None:
        """Raises if the file has changed since it was opened, or a writer is waiting for it."""
        wanted = self._leased and fcntl.fcntl(self._descriptor, fcntl.F_GETLEASE) != fcntl.F_RDLCK
        if wanted or self._version() != self._opened_version:
            raise OSError(f"{self._path} changed while it was being read; load it again")

    @contextmanager
    def guarded(self) -> Iterator[MappedFile]:
        """Holds a read lease, which makes writers wait until the block ends.

        Linux grants one only to the file's owner, and not on every file system. Without it, a
        change is still noticed between two tensors.
        """
        with suppress(OSError):
            # A waiting writer is announced by a signal. The default, SIGIO, would end the process.
            fcntl.fcntl(self._descriptor, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            self._leased = True
        try:
            self.check()
            yield self
            self.check()
        finally:
            self._leased = False
            with suppress(OSError):
                fcntl.fcntl(self._descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)

    def _version(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


@contextmanager
def guarded(weights: Weights) -> Iterator[None]:
    """Guards all the files that hold `weights` against being changed while they are read."""
    with ExitStack() as stack:
        for file in {tensor.file for tensor in weights.values() if tensor.file}:
            stack.enter_context(file.guarded())
        yield
