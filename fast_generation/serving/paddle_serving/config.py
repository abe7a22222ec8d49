"""Paddle Serving's config.yml: the defaults of `serve`, and what its settings mean for `load`."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from paddle_serving_server.pipeline.pipeline_server import ServerYamlConfChecker

from fast_generation.errors import InvalidValueError, blamed_on

_NAME, _HTTP_PORT, _RPC_PORT = "generation", 18080, 18090
_WORKERS = 64
_PRECISIONS = {"fp16": "float16", "bf16": "bfloat16"}
_CPU_TYPES, _GPU_TYPES, _BY_DEVICES = (0, 3), (1, 2), -1
_USED_KEYS = ("model_config", "client_type", "device_type", "devices", "precision")


@blamed_on(option="config")
def read_config(
    path: str | os.PathLike[str] | None, port: int | None, rpc_port: int | None
) -> dict[str, Any]:
    """Returns the settings of a server with one op, from a config.yml or the defaults."""
    settings: dict[str, Any] = {"worker_num": _WORKERS} if path is None else _read(Path(path))
    if "http_port" not in settings and "rpc_port" not in settings:
        settings |= {"http_port": _HTTP_PORT, "rpc_port": _RPC_PORT}
    ports = {"http_port": port, "rpc_port": rpc_port}
    with contextlib.ExitStack() as held:  # so that two free ports differ
        for key, value in ports.items():
            if value == 0:
                settings[key] = held.enter_context(socket.create_server(("", 0))).getsockname()[1]
            elif value is not None:
                settings[key] = value
    if settings.get("http_port") == settings.get("rpc_port"):
        message = f"the HTTP and the gRPC port are both {settings['rpc_port']}; change one"
        raise InvalidValueError(message, option="rpc_port", code="conflicting_options")

    # With a thread for each request, each joins the engine's batch as soon as it arrives.
    threads = _section(settings, "dag", path).get("is_thread_op") is not False
    concurrency = settings.get("worker_num") if threads else 1
    ops = _section(settings, "op", path) or {_NAME: {"concurrency": concurrency}}
    if len(ops) > 1:
        raise ValueError(
            f"{path} has the ops {', '.join(map(str, ops))}, and serve runs one; "
            "for several, subclass fast_generation.serving.paddle_serving.Service"
        )
    (name,) = ops
    op = _section(ops, name, path)
    _section(op, "local_service_conf", path)
    return settings | {"op": {str(name): op}}


def _read(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(settings, dict):
        raise ValueError(f"{path} is no config.yml; it must hold settings such as `worker_num: 8`")
    return {key: value for key, value in settings.items() if value is not None}


def _section(settings: Mapping[Any, Any], key: Any, path: object) -> dict[Any, Any]:
    if not isinstance(section := settings.get(key) or {}, dict):
        raise ValueError(f"{key} in {path} is {section!r}; it must hold `name: value` settings")
    return section


def load_arguments(local: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns `given`, plus the device and precision of an op's `local_service_conf`."""
    arguments = dict(given)
    if (precision := local["precision"].lower()) != "fp32":  # the default, which an export outranks
        arguments.setdefault("precision", _PRECISIONS.get(precision, precision))
    if "device" not in arguments:
        arguments["device"] = _device(local["device_type"], local["devices"])
    return arguments


def _device(kind: int, devices: str) -> str:
    if kind in _CPU_TYPES:
        return "cpu"
    if kind == _BY_DEVICES and not devices:
        return "auto"
    if kind not in (_BY_DEVICES, *_GPU_TYPES):
        message = f"device_type is {kind}; it must be 0 (CPU) or 1 (GPU)"
        raise InvalidValueError(message, option="device_type")
    if "," in devices:
        message = f"devices is {devices!r}; an engine has one GPU, so start a server on each"
        raise InvalidValueError(message, option="devices")
    return f"cuda:{devices.strip() or 0}"


def ignored_keys(local: Mapping[str, Any]) -> list[str]:
    """Lists the changed keys of a `local_service_conf` that only Paddle's predictor would use."""
    usual: dict[str, Any] = {}
    ServerYamlConfChecker.check_local_service_conf(usual)
    return [
        key for key, value in local.items() if key not in _USED_KEYS and value != usual.get(key)
    ]
