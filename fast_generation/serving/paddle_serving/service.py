"""Paddle Serving's `WebService`, with checked requests and an orderly start and stop."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
from paddle_serving_server import pipeline
from paddle_serving_server.pipeline.error_catch import CustomExceptionCode as Code
from paddle_serving_server.web_service import WebService

from fast_generation.common.terminal import notice
from fast_generation.serving.paddle_serving.lifetime import Lifetime

_NPY_TENSOR = 13  # the elem_type of PipelineClient's use_tensor_bytes


class _RequestOp(pipeline.RequestOp):
    def __init__(self, lifetime: Lifetime) -> None:
        super().__init__()
        self._lifetime = lifetime

    def unpack_request_package(self, request: Any) -> Any:
        if not self._lifetime.admit():
            return {}, request.logid, Code.CLOSED_ERROR.value, "the server is stopping"
        if not len(request.value) == len(request.key) == len(set(request.key)):
            problem = "a request must have one value for each key, and no key twice"
            return {}, request.logid, Code.INPUT_PARAMS_ERROR.value, problem
        return super().unpack_request_package(request)

    def proto_tensor_2_numpy(self, tensor: Any) -> Any:
        if tensor.elem_type == _NPY_TENSOR:
            # Paddle Serving would unpickle it, and so run any client's code. This refuses those.
            np.load(io.BytesIO(tensor.byte_data), allow_pickle=False)
        return super().proto_tensor_2_numpy(tensor)


class _ResponseOp(pipeline.ResponseOp):
    def __init__(self, last_op: Any, lifetime: Lifetime) -> None:
        super().__init__(input_ops=[last_op])
        self._lifetime = lifetime

    def pack_response_package(self, channeldata: Any) -> Any:
        try:
            return super().pack_response_package(channeldata)
        finally:
            self._lifetime.release()


class _Stopped(Exception):
    """Raised to leave `PipelineServer.run_server`, which never returns by itself."""


class _Server(pipeline.PipelineServer):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.lifetime = Lifetime()

    def run_server(self) -> None:
        for op in self._used_op:
            op.init_client = self.lifetime.fatal(op.init_client, op.name)
            op.init_op = self.lifetime.fatal(op.init_op, op.name)
        notice(
            "Paddle Serving listens on all interfaces and asks for no key, "
            "so whoever can reach this machine may use the model"
        )
        self.lifetime.begin()
        try:
            super().run_server()
        except _Stopped:
            pass
        finally:
            self.lifetime.end()

    def _run_grpc_gateway(self, grpc_port: int, http_port: int | None) -> None:
        """Starts the gateway and waits for a stop. After it, `run_server` would block for ever."""
        self.lifetime.wait_for_port(grpc_port)
        places = f"gRPC on port {grpc_port}"
        if http_port is not None:
            super()._run_grpc_gateway(grpc_port, http_port)
            self.lifetime.wait_for_port(http_port)
            places = f"http://127.0.0.1:{http_port}/{self._name}/prediction, and {places}"
        notice(f"serving {self._name}: {places}")
        self.lifetime.wait_for_stop()
        raise _Stopped


class Service(WebService):
    """A replacement for `WebService`: define `get_pipeline_response`, prepare, and run.

    `run_service` returns after SIGTERM or Ctrl-C, once the running requests have their replies.
    If an op fails to start or its process dies, the server exits with status 1.
    """

    def __init__(self, name: str = "default_service") -> None:
        super().__init__(name)
        self._server = _Server(name)

    def prepare_pipeline_config(
        self, yml_file: str | None = None, yml_dict: dict[str, Any] | None = None
    ) -> None:
        lifetime = self._server.lifetime
        last_op = self.get_pipeline_response(_RequestOp(lifetime))
        if not isinstance(last_op, pipeline.Op):
            raise TypeError(f"get_pipeline_response gave {last_op!r}; it must give the last Op")
        self._server.set_response_op(_ResponseOp(last_op, lifetime))
        self._server.prepare_server(yml_file=yml_file, yml_dict=yml_dict)
