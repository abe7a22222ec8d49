"""Reads what `torch.save` wrote, without PyTorch. Many OPT and Marian models come only so."""

from __future__ import annotations

import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fast_generation.checkpoints.pickles import Record, Unpickler, reading
from fast_generation.checkpoints.weights import MappedFile, Tensor, Weights

_STORAGE_TYPES = {
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "BFloat16": "uint16",
    "Long": "int64",
    "Int": "int32",
    "Char": "int8",
    "Byte": "uint8",
    "Bool": "bool",
}
_STAND_INS = {
    "torch._utils._rebuild_tensor_v2": Record,
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGE_TYPES.items()},
}
_ZIP_HEADER = struct.Struct("<26xHH")  # ends with the lengths of the two fields before the data


class _Unpickler(Unpickler):
    def __init__(self, file: MappedFile, position: int = 0) -> None:
        super().__init__(file, _STAND_INS, position)
        self.storage_types: dict[str, str] = {}

    def persistent_load(self, pid: Any) -> str:
        _, dtype, key, *_ = pid
        self.storage_types[key] = dtype
        return str(key)


def _read_archive(path: Path, file: MappedFile) -> tuple[Any, _Unpickler, dict[str, int]]:
    starts = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{member.filename} is compressed, which torch.save never does")
            fields = sum(_ZIP_HEADER.unpack_from(file.view, member.header_offset))
            starts[Path(member.filename).name] = member.header_offset + _ZIP_HEADER.size + fields
    unpickler = _Unpickler(file, starts["data.pkl"])
    return unpickler.load(), unpickler, starts


def _read_stream(file: MappedFile) -> tuple[Any, _Unpickler, dict[str, int]]:
    """Before PyTorch 1.6: five pickles, then each storage behind its length."""
    unpickler = _Unpickler(file)
    _magic, _version, _system, saved, keys = (unpickler.load() for _ in range(5))
    starts = {}
    for key in keys:
        length = int.from_bytes(unpickler.reader.read(8), "little")
        starts[key] = unpickler.reader.position
        unpickler.reader.position += length * np.dtype(unpickler.storage_types[key]).itemsize
    if unpickler.reader.position > len(file.view):
        raise EOFError
    return saved, unpickler, starts


def read_torch(path: Path) -> Weights:
    with reading(path) as file:
        is_archive = file.mapping[:2] == b"PK"
        saved, unpickler, starts = _read_archive(path, file) if is_archive else _read_stream(file)
        weights = {}
        for name, record in saved.items():
            key, offset, shape, steps = record.arguments[:4]
            dtype = np.dtype(unpickler.storage_types[key])
            start = starts[key] + offset * dtype.itemsize
            strides = tuple(step * dtype.itemsize for step in steps)
            raw = partial(file.array, start, shape, dtype.name, strides)
            identity = (path, start, shape, strides)
            weights[name] = Tensor(shape, dtype.name, raw, file.release, identity=identity)
    return weights
