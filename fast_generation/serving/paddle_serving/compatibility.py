"""What Paddle Serving 0.9.0, made for Python 3.9, needs to run beside today's libraries."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import signal
import sys
import types
from typing import Any

_CLIENT = "paddle_serving_client"


class _BrpcClient:
    def __init__(self) -> None:
        raise RuntimeError(
            f"client_type is brpc, which needs {_CLIENT}, and that has no release for Python 3.10 "
            "or later; use GenerationOp, local_predictor or pipeline_grpc"
        )


def prepare() -> None:
    """Sets up the environment. It must run before protobuf or gRPC is first imported."""
    # Only the pure-Python protobuf still reads the generated code of 2022.
    os.environ.setdefault("PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION", "python")
    # The HTTP gateway is forked from the running gRPC server, and never calls it in that process.
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    # The server imports this class, and uses it only to reach C++ Serving.
    if _CLIENT not in sys.modules and importlib.util.find_spec(_CLIENT) is None:
        module: Any = types.ModuleType(_CLIENT)
        module.Client = _BrpcClient
        sys.modules[_CLIENT] = module


@functools.cache
def import_server() -> None:
    on_interrupt = signal.getsignal(signal.SIGINT)
    try:
        operator: Any = importlib.import_module("paddle_serving_server.pipeline.operator")
        importlib.import_module("paddle_serving_server.web_service")
    except ModuleNotFoundError as error:
        raise RuntimeError(
            f"Paddle Serving is not installed ({error}); run "
            "`python -m fast_generation.serving.install_paddle_serving`"
        ) from error
    except TypeError:
        protobuf = importlib.import_module("google.protobuf.internal.api_implementation")
        if protobuf.Type() == "python":
            raise
        raise RuntimeError(
            "Paddle Serving needs the pure-Python protobuf, and another is loaded: import "
            "fast_generation.serving.paddle_serving before Paddle and protobuf, or set "
            "PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION=python"
        ) from None
    signal.signal(signal.SIGINT, on_interrupt)  # its own handler exits with status 0
    operator.max = max  # its `from numpy import *` takes NumPy 2's, which breaks Op(retry=1)
    operator.print = _filtered_print


def _filtered_print(*words: object) -> None:
    """Prints all but a debugging line, and a success line that even failed threads print."""
    if words[0] not in ("config use_encryption model here", "[OP Object] init success"):
        print(*words)
