"""Fair timing: warm workers, each engine's best setting, and turns that rotate."""

from __future__ import annotations

import functools
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from benchmarks.engines import Engine
from benchmarks.processes import PEERS_PYTHON, ROOT, Setup, Worker, WorkerError, capped, converted
from benchmarks.workloads import Model, Workload

Key = TypeVar("Key")
Reply = dict[str, Any]
Trial = Callable[[Worker], Reply]

_TRIAL_ROUNDS, _TRIAL_SECONDS = 3, 3  # no further round of a trial starts after this long


@dataclass
class Run:
    """What was asked for, and the checks that have failed so far."""

    workloads: list[Workload]
    engines: list[Engine]
    rounds: int
    threads: int
    problems: list[str] = field(default_factory=list)

    @property
    def models(self) -> list[Model]:
        return list(dict.fromkeys(workload.model for workload in self.workloads))

    def check_lengths(self, who: str, reply: Reply, expected: list[int]) -> None:
        if (lengths := [len(row) for row in reply["value"]]) != expected:
            self.problems.append(f"{who} gave rows of {lengths} tokens, not {expected}")


def say(message: str) -> None:
    print(time.strftime("%H:%M:%S"), message, file=sys.stderr, flush=True)


def start(setup: Setup, model: Model, threads: int) -> Worker:
    module = setup.adapter.partition(":")[0]
    if module == "peer_ctranslate2" and not converted(model.name).exists():
        say(f"converting {model.name} for CTranslate2")
        command = [PEERS_PYTHON, "-m", f"benchmarks.engines.{module}", model.name]
        subprocess.run(capped(command), cwd=ROOT, check=True)
    return Worker(setup, model.name, threads)


def alternate(
    calls: Mapping[Key, Callable[[int], Reply]], rounds: int, slow: Collection[Key] = ()
) -> dict[Key, dict[int, Reply]]:
    """Each call's reply by round. Each round starts one call further on."""
    replies: dict[Key, dict[int, Reply]] = {key: {} for key in calls}
    keys = list(calls)
    for index in range(rounds):
        first = index % len(keys)
        for key in keys[first:] + keys[:first]:
            if key not in slow or index % 2 == 0:
                replies[key][index] = calls[key](index)
    return replies


def seconds(replies: Mapping[int, Reply]) -> list[float]:
    return [reply["seconds"] for reply in replies.values()]


def best_workers(
    engine: Engine,
    model: Model,
    threads: int,
    warm_up: Callable[[Worker], object],
    trials: Mapping[str, Trial],
    stack: ExitStack,
) -> dict[str, Worker]:
    """For each trial, a warm worker in the fastest of the engine's setups that run here."""
    say(f"starting {engine.label} on {model.name}")
    workers = []
    for setup in engine.setups:
        try:
            worker = stack.enter_context(start(setup, model, threads))
            warm_up(worker)
            workers.append(worker)
        except WorkerError as error:
            if setup is engine.setups[0]:
                raise
            say(f"{dict(setup.environment)} does not run here: {str(error).splitlines()[-1]}")
    best = {name: _fastest(workers, trial) for name, trial in trials.items()}
    for worker in set(workers) - set(best.values()):
        worker.close()
    return best


def _fastest(workers: list[Worker], trial: Trial) -> Worker:
    if len(workers) == 1:
        return workers[0]
    times = dict.fromkeys(workers, float("inf"))
    deadline = time.monotonic() + _TRIAL_SECONDS
    for _ in range(_TRIAL_ROUNDS):
        for worker in workers:
            times[worker] = min(times[worker], trial(worker)["seconds"])
        if time.monotonic() > deadline:
            break
    return min(workers, key=times.__getitem__)


def repeat(worker: Worker, method: str, **arguments: object) -> Callable[[int], Reply]:
    """The same call in every round."""
    call = functools.partial(worker.call, method, **arguments)
    return lambda _round: call()
