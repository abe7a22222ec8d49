"""Generation in the pipeline mode of Paddle Serving 0.9.0; see `docs/reference/paddle-serving.md`.

Import this before Paddle and `paddle_serving_server`: it lets the latter run on today's Python.
"""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from typing import Any

from fast_generation.errors import InvalidValueError
from fast_generation.serving.paddle_serving import compatibility

compatibility.prepare()

# Imported on first use, because importing Paddle Serving takes over logging and writes files.
_MODULE_OF = {"GenerationOp": "op", "Service": "service"}

__all__ = ["serve", *_MODULE_OF]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    compatibility.import_server()
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def serve(
    source: Any,
    *,
    load: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    config: str | os.PathLike[str] | None = None,
    port: int | None = None,
    rpc_port: int | None = None,
) -> int:
    """Serves one model until SIGTERM or Ctrl-C, and returns the exit status.

    `load` holds arguments of `fast_generation.load`, and `options` the requests' defaults. `config`
    is a config.yml with one op, whose ports `port` (HTTP) and `rpc_port` (gRPC) replace. A port of
    0 takes a free one.
    """
    compatibility.import_server()
    from fast_generation.serving.paddle_serving.config import read_config
    from fast_generation.serving.paddle_serving.op import GenerationOp
    from fast_generation.serving.paddle_serving.service import Service

    settings = read_config(config, port, rpc_port)
    (name,) = settings["op"]

    class OneOp(Service):
        def get_pipeline_response(self, read_op: Any) -> GenerationOp:
            return GenerationOp(
                name=name, input_ops=[read_op], source=source, load=load, options=options
            )

    service = OneOp(name)
    try:
        service.prepare_pipeline_config(yml_dict=settings)
    except SystemExit as refusal:  # how Paddle Serving reports a bad setting or a port in use
        raise InvalidValueError(f"Paddle Serving cannot start: {refusal}") from None
    service.run_service()
    return 0
