"""Runs each engine in its own process, which is paused between calls."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"
OPENVINO_PYTHON = ROOT / ".venv-openvino" / "bin" / "python"
CACHE = ROOT / "build-benchmarks"
LLAMA_PYTHON = CACHE / "llama-cpp" / "bin" / "python"


def say(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


def capped(command: Sequence[str | Path], memory_gb: float = 10) -> list[str]:
    """Wraps `command` in a memory limit, which does not count mapped files and libraries."""
    limit = f'ulimit -d {int(memory_gb * 2**20)} && exec "$@"'
    return ["sh", "-c", limit, "sh", *map(str, command)]


def usable_cpus() -> int:
    """Counts the CPUs that the affinity mask and the cgroup's quota allow."""
    cpus, limits = len(os.sched_getaffinity(0)), Path("/sys/fs/cgroup/cpu.max")
    quota, period = limits.read_text().split() if limits.exists() else ("max", "")
    return cpus if quota == "max" else max(1, min(cpus, int(quota) // int(period)))


def converted(model: str) -> Path:
    """The folder of a model in CTranslate2's format."""
    return CACHE / model.replace("/", "--")


def gguf_file(model: str, kind: str) -> Path:
    return Path(f"{converted(model)}-{kind}.gguf")


def openvino_folder(model: str) -> Path:
    return Path(f"{converted(model)}-openvino-int8")


class WorkerError(RuntimeError):
    """A worker's process ended before it answered."""


@dataclass(frozen=True)
class Setup:
    """One way to start an engine."""

    adapter: str
    """The adapter's `module:class` in `benchmarks.engines`."""
    python: Path = Path(sys.executable)
    environment: Mapping[str, str] = field(default_factory=dict)
    arguments: Mapping[str, object] = field(default_factory=dict)
    """The arguments of the adapter's constructor, after the model and the thread count."""
    label: str = ""
    """A name that distinguishes this setup from the engine's others."""


class Worker:
    """An engine's process. It is paused between calls, so its spinning threads slow no other."""

    def __init__(self, setup: Setup, model: str, threads: int) -> None:
        self.setup = setup
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            capped([setup.python, "-m", "benchmarks.worker", setup.adapter]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=ROOT,
            env={**os.environ, "OMP_NUM_THREADS": str(threads), **setup.environment},
            preexec_fn=os.setpgrp,  # so that it gets SIGHUP if we die while it is paused
        )
        try:
            self.loading = self.call("load", model=model, threads=threads, **setup.arguments)
        except BaseException:
            self.close()
            raise

    def call(self, method: str, **arguments: object) -> dict[str, Any]:
        """Calls a method of the adapter, and returns its time, its value and the memory used."""
        process = self._process
        assert process.stdin
        assert process.stdout
        process.send_signal(signal.SIGCONT)
        print(json.dumps([method, arguments]), file=process.stdin, flush=True)
        reply = process.stdout.readline()
        if not reply:
            status = process.wait()
            self._log.seek(0)
            raise WorkerError(f"{self.setup} exited with {status}:\n{self._log.read()[-3000:]}")
        process.send_signal(signal.SIGSTOP)
        return dict(json.loads(reply))

    def close(self) -> None:
        with self._process:
            self._process.kill()
        self._log.close()

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
