"""Submits a padded batch as the Paddle op does, but returns before it has run."""

from __future__ import annotations

import ctypes
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_generation.engine import library
from fast_generation.engine.binding import Job

_DTYPES = {"bool": 1, "int32": 2, "int64": 3, "float32": 4, "float64": 5}  # as in fg_dtype
_OTHER_DTYPE = 6


def _view(array: NDArray[Any] | None) -> library.Tensor:
    if array is None:
        return library.Tensor()
    shape, name = (ctypes.c_int64 * array.ndim)(*array.shape), array.dtype.name
    dtype = _DTYPES.get(name, _OTHER_DTYPE)
    return library.Tensor(array.ctypes.data, shape, array.ndim, dtype, name.encode())


def submit_batch(
    placement: library.Placement,
    spec_json: str,
    weights: Sequence[tuple[int, int]],
    options: Mapping[str, object],
    layout: Mapping[str, object],
    arrays: Sequence[NDArray[Any] | None],
) -> Job:
    """`weights` has each one's address and size; keep them until the job is closed. `arrays` are
    the fields of `fg_batch`. With the op's placement, it shares the op's engine."""
    engine, job = ctypes.c_void_p(), ctypes.c_void_p()
    table = (library.Weight * len(weights))(*(library.Weight(*weight) for weight in weights))
    opening = ctypes.byref(placement), spec_json.encode(), table, len(table)
    library.call("fg_engine_open", *opening, ctypes.byref(engine))
    try:
        dense = [None if array is None else np.require(array, None, "C") for array in arrays]
        batch = (library.Tensor * len(dense))(*map(_view, dense))
        settings = (json.dumps(dict(part)).encode() for part in (options, layout))
        library.call("fg_submit_batch", engine, *settings, batch, ctypes.byref(job))
    finally:
        library.load().fg_engine_free(engine)  # the job keeps it
    ids, *_, states, _ = dense
    return Job(None, job, next(len(array) for array in (states, ids) if array is not None))
