"""Reads and writes flat uint8 tensors in the combined parameter file of Paddle 2.6 and 3.

Each tensor is a header, a protobuf message with its type and shape, and its bytes. Paddle's own
writer lets the bytes start anywhere. This one pads the message with a field that Paddle skips, so
that they start on a cache line and the engine can run on a mapping of the file.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_HEADER = struct.Struct("<IQIi")  # two versions around a count of LoD levels, all 0; message size
_UINT8_OF_SIZE = b"\x08\x14\x10"  # data_type = UINT8, and the key of dims
_PADDING = b"\x7a"  # the key of field 15, which holds bytes
_LINE = 64


def _varint(number: int) -> bytes:
    low = number & 0x7F
    return bytes([low]) if number == low else bytes([low | 0x80]) + _varint(number >> 7)


def _preamble(offset: int, size: int) -> bytes:
    """Returns the header and padded message of a tensor of `size` bytes, written at `offset`."""
    message = _UINT8_OF_SIZE + _varint(size) + _PADDING
    spare = -(offset + _HEADER.size + len(message) + 1) % _LINE
    message += bytes([spare]) + bytes(spare)
    return _HEADER.pack(0, 0, 0, len(message)) + message


def write_tensors(file: BinaryIO, tensors: Iterable[Bytes]) -> list[int]:
    """Writes the tensors and returns their sizes. Paddle assigns them in order of sorted names."""
    sizes = []
    for tensor in tensors:
        file.write(_preamble(file.tell(), tensor.size))
        file.write(tensor.data)
        sizes.append(tensor.size)
    return sizes


def view_tensors(content: Bytes, sizes: Iterable[int]) -> list[Bytes]:
    """Returns views of the tensors in a file's content. Nothing is copied."""
    tensors: list[Bytes] = []
    offset = 0
    for size in sizes:
        if not 0 < size <= content.size - offset:
            raise ValueError(f"has no room for tensor {len(tensors)}")
        preamble = _preamble(offset, size)
        start = offset + len(preamble)
        if content[offset:start].tobytes() != preamble or start + size > content.size:
            raise ValueError(f"does not hold tensor {len(tensors)} of {size} bytes")
        offset = start + size
        tensors.append(content[start:offset])
    if offset != content.size:
        raise ValueError(f"goes on after its {len(tensors)} tensors")
    return tensors
