"""Runs the app on a socket, under uvicorn."""

from __future__ import annotations

import gc
import signal
import socket
import sys
from collections.abc import Callable
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from fast_generation.serving import limits

# Longer than clients and proxies keep an idle connection, so that none closes under a request.
_KEEP_ALIVE_SECONDS = 75


def bind(host: str, port: int) -> socket.socket:
    """Claims the address, so that a taken port is refused before a model is loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Connections inherit both: tokens go out at once, and a client that stops reading is dropped.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, limits.PATIENCE_SECONDS * 1000)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError, TypeError) as error:
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise OSError(f"cannot listen on {host} port {port}: {cause}; choose another") from None
    return listener


class _Server(uvicorn.Server):
    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        super().handle_exit(sig, frame)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # uvicorn would print a traceback per request


def run(app: ASGIApp, listener: socket.socket, on_ready: Callable[[], object]) -> None:
    """Serves until SIGTERM or Ctrl-C, and then finishes the requests that it has taken on."""
    config = uvicorn.Config(
        app,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    config.load()
    server = _Server(config)
    # uvicorn raises the signal again once it is done, which would make the exit a failure.
    signal.signal(signal.SIGTERM, server.handle_exit)
    gc.freeze()  # or every full collection would stall all streams to look at the imports
    sys.setswitchinterval(0.001)  # how long the driver may wait for the interpreter between steps
    listener.listen(config.backlog)
    on_ready()
    server.run([listener])
