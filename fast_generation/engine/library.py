"""The C interface of `ops/include/fast_generation.h`. Calls through ctypes release the GIL."""

from __future__ import annotations

import ctypes
import functools
from ctypes import c_char_p, c_int32, c_int64, c_uint64, c_void_p
from pathlib import Path

DIRECTORY = Path(__file__).parents[1] / "lib"
PATH = DIRECTORY / "libfast_generation.so"


class Weight(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("bytes", c_int64))


class Matrix(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("precision", c_char_p),
        ("data", c_void_p),
        ("inputs", c_int64),
        ("outputs", c_int64),
        ("input_stride", c_int64),
        ("output_stride", c_int64),
        ("is_vocabulary", c_int32),
        ("gain", c_void_p),
    )


class Placement(ctypes.Structure):
    _fields_ = (
        ("device", c_char_p),
        ("threads", c_int32),
        ("stream", c_void_p),
        ("snapshot", c_char_p),
    )


class Ids(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_int64))


class Input(ctypes.Structure):
    _fields_ = (
        ("tokens", Ids),
        ("positions", Ids),
        ("types", Ids),
        ("roles", Ids),
        ("prefix", Ids),
        ("encoder_output", c_void_p),
        ("encoder_length", c_int64),
        ("seed", c_uint64),
        ("max_new_tokens", c_int32),
        ("min_new_tokens", c_int32),
        ("bidirectional", c_int32),
    )


class Progress(ctypes.Structure):
    _fields_ = (("unfinished_inputs", c_int64), ("steps", c_int64))


class Activity(ctypes.Structure):
    _fields_ = (("work_is_left", c_int32), ("inputs_ended", c_int64))


_ARGUMENTS: dict[str, tuple[type, ...]] = {
    "fg_packed_bytes": (c_void_p, c_void_p),
    "fg_pack": (c_void_p, c_void_p),
    "fg_prefer_huge_pages": (c_void_p, c_int64),
    "fg_checksum": (c_void_p, c_int64, c_void_p),
    "fg_engine_open": (c_void_p, c_char_p, c_void_p, c_int64, c_void_p),
    "fg_engine_forget": (c_void_p,),
    "fg_engine_info": (c_void_p, c_void_p),
    "fg_engine_free": (c_void_p,),
    "fg_list_gpus": (c_void_p,),
    "fg_measure_peak": (c_int32, c_void_p, c_void_p),
    "fg_check_result_bytes": (c_int64,),
    "fg_submit": (c_void_p, c_char_p, c_void_p, c_int64, c_void_p),
    "fg_wait": (c_void_p, c_int32, c_int32, c_void_p),
    "fg_step": (c_void_p, c_int32, c_void_p),
    "fg_read": (c_void_p, c_int64, c_int64, c_void_p),
    "fg_take_values": (c_void_p, c_int64, c_void_p, c_int64),
    "fg_cancel": (c_void_p, c_int64),
    "fg_job_free": (c_void_p,),
}
_ERRORS = {1: ValueError, 2: TypeError, 3: MemoryError, 4: RuntimeError}


@functools.cache
def load() -> ctypes.CDLL:
    if not PATH.exists():
        raise RuntimeError(f"the engine is not built ({PATH} is missing): run `pip install .`")
    library = ctypes.CDLL(str(PATH))
    for name, arguments in _ARGUMENTS.items():
        getattr(library, name).argtypes = arguments
    library.fg_error.restype = c_char_p
    return library


def call(name: str, *arguments: object) -> None:
    """Calls a function that returns `fg_status`, and raises its error."""
    library = load()
    if status := getattr(library, name)(*arguments):
        raise _ERRORS[status](library.fg_error().decode(errors="replace"))
