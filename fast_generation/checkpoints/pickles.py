"""Unpickles a mapped file without running code from it, and without copying its arrays."""

from __future__ import annotations

import pickle
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fast_generation.checkpoints.weights import MappedFile
from fast_generation.common.files import checked

_MOST_AXES = 32
_LARGE = 4096  # reads of more bytes than this are array data or frames, and are not copied


class _Reader:
    """A file object whose long reads are views of the mapping."""

    def __init__(self, file: MappedFile, position: int) -> None:
        self._file = file
        self.position = position

    def read(self, size: int) -> Any:
        data = self._file.view[self.position : self.position + size]
        self.position += len(data)
        return data if size > _LARGE else bytes(data)

    def readline(self) -> bytes:
        end = self._file.mapping.find(b"\n", self.position) + 1
        return bytes(self.read(max(end - self.position, 0)))


class Record:
    """Keeps the arguments and the state that a pickle gives to a constructor."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Fields(dict[Any, Any]):
    """Stands in for an OrderedDict, whose pickle may carry attributes."""

    def __setstate__(self, state: object) -> None:
        pass


class Unpickler(pickle._Unpickler):
    """An unpickler that calls only `stand_ins`. It is the Python one, as the C one copies data."""

    dispatch = pickle._Unpickler.dispatch.copy()

    def __init__(
        self, file: MappedFile, stand_ins: Mapping[str, object], position: int = 0
    ) -> None:
        self.reader = _Reader(file, position)
        self._stand_ins = {"collections.OrderedDict": _Fields, **stand_ins}
        super().__init__(self.reader)

    def find_class(self, module: str, name: str) -> Any:
        if (qualified := f"{module}.{name}") not in self._stand_ins:
            raise pickle.UnpicklingError(f"it asks to run {qualified}, and only arrays are read")
        return self._stand_ins[qualified]

    def _load_text(self: Any) -> None:
        """Loads a string. Long ones are protocol 2's array data, and are decoded only on use."""
        data = self.read(int.from_bytes(self.read(4), "little"))
        self.append(data if isinstance(data, memoryview) else data.decode())

    dispatch[pickle.BINUNICODE[0]] = _load_text
    del dispatch[pickle.BYTEARRAY8[0]]  # unused by both libraries, and could allocate any size


def checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise pickle.UnpicklingError(f"a tensor's name is of type {type(name).__name__}")
    return name


def checked_sizes(sizes: Any) -> tuple[int, ...]:
    """Checks that a shape or a list of strides is short and has only non-negative integers."""
    if len(sizes) > _MOST_AXES or not all(type(size) is int and size >= 0 for size in sizes):
        raise pickle.UnpicklingError("a tensor's shape is damaged")
    return tuple(sizes)


@contextmanager
def reading(path: Path) -> Iterator[MappedFile]:
    """Maps `path` for parsing, and turns whatever a damaged pickle raises into a ValueError."""
    checked(path)
    try:
        with MappedFile(path).guarded() as file:
            yield file
    except OSError as error:
        raise OSError(f"{path} cannot be read: {error.strerror or error}") from error
    except Exception as error:
        reason = str(error)[:200] or "it ends too early"
        if isinstance(error, KeyError):  # its text is a bare key, such as an unknown opcode
            reason = "it is damaged, or of another format"
        raise ValueError(
            f"{path} cannot be read as a file of weights ({reason}); fetch it again"
        ) from error
    file.release()
