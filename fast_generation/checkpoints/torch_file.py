"""Reads what `torch.save` wrote, without PyTorch. Many OPT and Marian models need this."""

from __future__ import annotations

import struct
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from fast_generation.checkpoints.pickles import (
    Record,
    Unpickler,
    checked_name,
    checked_sizes,
    reading,
)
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
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    **{f"torch.{name}Storage": dtype for name, dtype in _STORAGE_TYPES.items()},
}
_ZIP_HEADER = struct.Struct("<26xHH")  # a member's header: the lengths of its name and extra field


class _Unpickler(Unpickler):
    def __init__(self, file: MappedFile, position: int = 0) -> None:
        super().__init__(file, _STAND_INS, position)
        self.storage_types: dict[str, str] = {}

    def persistent_load(self, pid: Any) -> str:
        _, dtype, key, *_ = pid
        self.storage_types[key] = dtype
        return str(key)


def _read_archive(path: Path, file: MappedFile) -> tuple[Any, _Unpickler, dict[str, range]]:
    spans = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise ValueError(f"{member.filename} is compressed, which torch.save never does")
            fields = sum(_ZIP_HEADER.unpack_from(file.view, member.header_offset))
            start = member.header_offset + _ZIP_HEADER.size + fields
            spans[Path(member.filename).name] = range(start, start + member.file_size)
    if (order := spans.get("byteorder")) and file.mapping[order.start : order.stop] != b"little":
        raise ValueError("it was saved on a big-endian machine")
    unpickler = _Unpickler(file, spans["data.pkl"].start)
    return unpickler.load(), unpickler, spans


def _read_stream(file: MappedFile) -> tuple[Any, _Unpickler, dict[str, range]]:
    """Reads the format before PyTorch 1.6: five pickles, then each storage's length and data."""
    unpickler = _Unpickler(file)
    _magic, _version, _system, saved, keys = (unpickler.load() for _ in range(5))
    spans = {}
    for key in keys:
        length = int.from_bytes(unpickler.reader.read(8), "little")
        start = unpickler.reader.position
        unpickler.reader.position += length * np.dtype(unpickler.storage_types[key]).itemsize
        spans[key] = range(start, unpickler.reader.position)
    if unpickler.reader.position > len(file.view):
        raise EOFError
    return saved, unpickler, spans


def read_torch(path: Path) -> Weights:
    with reading(path) as file:
        is_archive = file.mapping[:2] == b"PK"
        saved, unpickler, spans = _read_archive(path, file) if is_archive else _read_stream(file)
        weights = {}
        for name, record in saved.items():
            key, offset, shape, steps = record.arguments[:4]
            dtype = np.dtype(unpickler.storage_types[key])
            (offset,), shape, steps = map(checked_sizes, ([offset], shape, steps))
            last = sum((size - 1) * step for size, step in zip(shape, steps, strict=True))
            start = spans[key].start + offset * dtype.itemsize
            end = start + (last + 1) * dtype.itemsize
            if 0 not in shape and end > min(spans[key].stop, len(file.view)):
                raise ValueError(f"the data of {name} is shorter than its shape")
            strides = tuple(step * dtype.itemsize for step in steps)
            raw = partial(file.array, start, shape, dtype.name, strides)
            identity = (path, start, shape, strides)
            tensor = Tensor(shape, dtype.name, raw, file, identity=identity)
            weights[checked_name(name)] = tensor
    return weights
