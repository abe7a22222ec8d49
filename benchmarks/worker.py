"""An engine's process. It answers each JSON line `[method, arguments]`; the first is "load"."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path

from benchmarks.engines.adapter import timed
from benchmarks.workloads import Search


def _memory(name: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(name))


def main(adapter: str) -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what libraries print goes to the log
    module, name = adapter.split(":")
    build = getattr(importlib.import_module(f"benchmarks.engines.{module}"), name)
    for line in sys.stdin:
        method, arguments = json.loads(line)
        if "search" in arguments:
            arguments["search"] = Search(**arguments["search"])
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _memory("VmRSS")
        if method == "load":
            (seconds, engine), value = timed(build, **arguments), None
        else:
            seconds, value = getattr(engine, method)(**arguments)
        memory = {"before": before, "resident": _memory("VmRSS"), "peak": _memory("VmHWM")}
        print(json.dumps({"seconds": seconds, "value": value} | memory), file=replies, flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
