"""One copy of a model on the cluster: how it is loaded, and what Ray reserves for it."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fast_generation import loading
from fast_generation.common import kinds
from fast_generation.engine.binding import thread_count
from fast_generation.errors import InvalidTypeError, InvalidValueError, blamed_on
from fast_generation.generator import Generator

# Ray only counts CPUs. An engine left to itself would take all of its node's, and any GPU.
_DEFAULTS: dict[str, Any] = {"threads": 1, "device": "cpu"}


class Replica:
    """A model's source and arguments. They are checked by the driver, and loaded by a worker."""

    def __init__(self, source: str | os.PathLike[str], load: Mapping[str, Any] | None) -> None:
        if not isinstance(source, str | os.PathLike):
            raise InvalidTypeError(
                f"source is {kinds.show(source)}; each worker loads its own copy, "
                "so it must be a hub name or a folder",
                option="source",
            )
        arguments = _DEFAULTS | dict(load or {})
        with blamed_on(option="load", code="unknown_option"):
            inspect.signature(loading.load).bind(source, **arguments)
        if not thread_count(arguments["threads"]):
            message = "threads is None; it must be the number of CPUs that Ray reserves"
            raise InvalidValueError(message, option="threads")
        if arguments["device"] not in ("cpu", "cuda"):
            raise InvalidValueError(
                f"device is {arguments['device']!r}; it must be 'cpu', "
                "or 'cuda' for the GPU that Ray assigns",
                option="device",
            )
        for name in arguments.keys() & {"tokenizer", "adapter"}:
            arguments[name] = _absolute(arguments[name])
        self._source, self._arguments = _absolute(source), arguments
        self.resources = {
            "num_cpus": int(arguments["threads"]),
            "num_gpus": int(arguments["device"] == "cuda"),
        }

    def load(self) -> Generator:
        return loading.load(self._source, **self._arguments)


def _absolute(source: Any) -> Any:
    """Makes a folder's path absolute, because a worker has its own working directory."""
    is_folder = isinstance(source, str | os.PathLike) and source and Path(source).is_dir()
    return str(Path(source).absolute()) if is_folder else source
