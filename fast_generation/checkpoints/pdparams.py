"""Reads what `paddle.save` wrote, without Paddle."""

from __future__ import annotations

import math
import os
from pathlib import Path

import numpy as np

from fast_generation.checkpoints.pickles import (
    Record,
    Unpickler,
    checked_name,
    checked_sizes,
    reading,
)
from fast_generation.checkpoints.weights import Array, MappedFile, Tensor, Weights

_SLICED = "UnpackBigParamInfor@@"  # protocols 2 and 3 split tensors of 1 GiB or more into slices


class _PickledArray(Record):
    """A pickled NumPy array. Its state is (version, shape, dtype, is Fortran-ordered, data)."""

    def tensor(self, name: str, file: MappedFile) -> Tensor:
        _, shape, pickled_dtype, is_fortran, data = self.state
        dtype = np.dtype(pickled_dtype.state[1] + pickled_dtype.arguments[0])
        shape, as_text = checked_sizes(shape), isinstance(data, Record)
        if as_text:  # protocol 2 stores the data as Latin-1 text, or as `bytes()` if empty
            data = data.arguments[0] if data.arguments else ""
            data = data.encode() if isinstance(data, str) else data
        size = math.prod(shape) * dtype.itemsize
        if not (dtype.hasobject or size <= len(memoryview(data)) <= size * (1 + as_text)):
            raise ValueError(f"the data of {name} does not fit its shape")

        def raw() -> Array:
            content = str(data, "utf-8").encode("latin1") if as_text else data
            return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran else "C")

        return Tensor(shape, str(dtype), raw, file)


_STAND_INS = {
    "numpy.core.multiarray._reconstruct": _PickledArray,
    "numpy._core.multiarray._reconstruct": _PickledArray,
    "numpy.ndarray": Record,
    "numpy.dtype": Record,
    "_codecs.encode": Record,
    "__builtin__.bytes": Record,
    "builtins.tuple": tuple,
    "__builtin__.tuple": tuple,
}


def _joined(slices: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    def raw() -> Array:
        return np.concatenate([piece.raw() for piece in slices]).reshape(shape)

    return Tensor(shape, slices[0].dtype, raw, slices[0].file)


def read_pdparams(path: str | os.PathLike[str]) -> Weights:
    with reading(Path(path)) as file:
        saved = Unpickler(file, _STAND_INS).load()
        weights = {}
        for name, value in saved.items():
            array = value[-1] if isinstance(value, tuple) else value  # (Paddle's name, array)
            if isinstance(array, _PickledArray):
                weights[checked_name(name)] = array.tensor(name, file)
        for name, entry in saved.get(_SLICED, {}).items():
            slices = [weights.pop(key) for key in entry["slices"]]
            weights[checked_name(name)] = _joined(slices, checked_sizes(entry["OriginShape"]))
    return weights
