"""Maps a .safetensors file. The library's NumPy reader copies each tensor and lacks bfloat16."""

from __future__ import annotations

import json
from functools import partial
from pathlib import Path

from safetensors import SafetensorError, safe_open

from fast_generation.checkpoints.weights import MappedFile, Tensor, Weights
from fast_generation.common.files import checked

# PaddleNLP stores bfloat16 as U16.
_DTYPES = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "uint16", "U16": "uint16"}


def safetensors_format(path: Path) -> str | None:
    """Checks the file's header, and returns the framework that its metadata names."""
    try:
        with MappedFile(checked(path)).guarded(), safe_open(path, "np") as file:
            return (file.metadata() or {}).get("format")
    except SafetensorError as error:
        raise ValueError(
            f"{path} is not a whole safetensors file ({error}); fetch it again"
        ) from error


def read_safetensors(path: Path) -> Weights:
    with MappedFile(checked(path)).guarded() as file:
        safetensors_format(path)
        start = 8 + int.from_bytes(file.mapping[:8], "little")
        header = json.loads(file.mapping[8:start])
    header.pop("__metadata__", None)
    weights = {}
    for name, entry in header.items():
        shape, dtype = tuple(entry["shape"]), _DTYPES.get(entry["dtype"], entry["dtype"])
        raw = partial(file.array, start + entry["data_offsets"][0], shape, dtype)
        weights[name] = Tensor(shape, dtype, raw, file)
    return weights
