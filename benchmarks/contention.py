"""Times the default thread count against one and two threads, when CPUs are scarce or shared.

`python -m benchmarks.contention` runs this alone, for example under a container's CPU quota.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from benchmarks.processes import say
from benchmarks.rounds import Run, alternate, seconds
from benchmarks.tables import trust
from benchmarks.workloads import GPT2, Batch, prompts
from fast_generation import checkpoints, models
from fast_generation.engine import Engine, Input
from fast_generation.engine.caching import Caching
from fast_generation.spec import PackedModel

# Each case gives the CPUs to use (None for all), the processes, and the engines in each process.
_CASES = {
    "One engine, as started": (None, 1, 1),
    "One engine on one CPU": (1, 1, 1),
    "Two engines in one process, on two CPUs": (2, 1, 2),
    "Two processes on two CPUs": (2, 2, 1),
}
_THREADS = {"default": None, "1": 1, "2": 2}
_NEW_TOKENS = 128


def _serve(pipe: Connection, model: PackedModel, rows: Batch, cpus: int | None, count: int) -> None:
    """Runs `count` engines at once, for each thread count that it receives through the pipe."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
    engines = {name: [Engine(model, n) for _ in range(count)] for name, n in _THREADS.items()}
    inputs = [Input(row) for row in rows]

    def generate(engine: Engine, tokens: int) -> None:
        engine.run(inputs, {"task": "greedy", "max_new_tokens": tokens})

    with ThreadPoolExecutor(count) as callers:
        while True:
            name, tokens = pipe.recv()
            pipe.send(list(callers.map(generate, engines[name], [tokens] * count)))


def _turn(pipes: list[Connection], name: str, tokens: int, _round: int) -> dict[str, Any]:
    start = time.perf_counter()
    for pipe in pipes:
        pipe.send((name, tokens))
    for pipe in pipes:
        pipe.recv()
    return {"seconds": time.perf_counter() - start}


def measure(run: Run, model_name: str = GPT2.name) -> dict[str, Any]:
    packed = models.pack(checkpoints.open_checkpoint(model_name), "float32")
    model, results = Caching(prefix_cache=0).apply(packed), {}
    rows, context = prompts()[:1], multiprocessing.get_context("fork")
    for case, (cpus, processes, engines) in _CASES.items():
        say(f"timing {case.lower()}")
        with ExitStack() as stack:
            pipes = []
            for _ in range(processes):
                ours, theirs = context.Pipe()
                process = context.Process(target=_serve, args=(theirs, model, rows, cpus, engines))
                process.start()
                theirs.close()
                stack.callback(process.join)
                stack.callback(process.kill)
                pipes.append(ours)
            for name in _THREADS:
                _turn(pipes, name, 2, 0)
            calls = {name: partial(_turn, pipes, name, _NEW_TOKENS) for name in _THREADS}
            results[case] = {n: seconds(own) for n, own in alternate(calls, run.rounds).items()}
    return results


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.contention", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--model", default=GPT2.name)
    arguments = parser.parse_args()
    print(trust.contention(measure(Run([], [], arguments.rounds, 2), arguments.model)))
