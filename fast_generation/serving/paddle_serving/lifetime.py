"""Starts and stops the server's processes as one. Paddle Serving leaves each to itself."""

from __future__ import annotations

import ctypes
import multiprocessing
import os
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from fast_generation.common.terminal import notice

_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.1
_FLUSH_SECONDS = 0.5  # for gRPC and the gateway to send the last replies; neither tells when


class Lifetime:
    def __init__(self) -> None:
        # Shared with the processes that are forked from here.
        self._running = multiprocessing.Value("i", 0)
        self._signals = multiprocessing.RawValue("i", 0)
        self._aborted = multiprocessing.RawValue("b", False)

    def begin(self) -> None:
        """Makes SIGTERM and Ctrl-C request an orderly stop, which this process carries out."""
        for number in _SIGNALS:
            signal.signal(number, self._count_signal)
        os.register_at_fork(after_in_child=_follow_parent)

    def fatal(self, step: Callable[..., Any], op_name: str) -> Callable[..., Any]:
        """Wraps a step of an op's start, so that its failure stops the server and is not lost."""

        def run(*arguments: Any) -> Any:
            try:
                return step(*arguments)
            except Exception as error:
                traceback.print_exc()
                self._abort(f"op {op_name} failed to start: {error}")

        return run

    def admit(self) -> bool:
        """Counts a request until `release`, and says whether it may still run."""
        with self._running.get_lock():
            self._running.value += 1
        return not self._signals.value

    def release(self) -> None:
        with self._running.get_lock():
            self._running.value -= 1

    def wait_for_port(self, port: int) -> None:
        def listens() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        self._watch(until=lambda: listens() or self._signals.value)

    def wait_for_stop(self) -> None:
        """Returns when a signal has come, and the running requests have their replies."""
        self._watch(until=lambda: self._signals.value)
        notice(f"stopping; requests to finish first: {self._running.value}")
        self._watch(until=lambda: not self._running.value or self._signals.value > 1)
        if self._signals.value > 1 and self._running.value:
            self._abort("a second signal cut the running requests short")
        time.sleep(_FLUSH_SECONDS)

    def end(self) -> None:
        for child in multiprocessing.active_children():
            child.kill()
            child.join()

    def _count_signal(self, *_: object) -> None:
        self._signals.value += 1

    def _watch(self, until: Callable[[], object]) -> None:
        """Waits for `until`. If an op dies, its requests would hang, so the server is ended."""
        children = multiprocessing.active_children()
        while not until():
            if self._aborted.value:
                os._exit(1)
            for child in children:
                if child.exitcode:
                    self._abort(f"its process {child.pid} ended with status {child.exitcode}")
            time.sleep(_POLL_SECONDS)

    def _abort(self, cause: str) -> NoReturn:
        """Exits at once. Python's own exit would wait for the threads of unanswered requests."""
        notice(f"error: the server stops, because {cause}")
        sys.stdout.flush()
        self._aborted.value = True
        os._exit(1)


def _follow_parent() -> None:
    """Makes a child ignore signals to the process group, and die when its parent does."""
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
