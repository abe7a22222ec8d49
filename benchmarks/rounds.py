"""Times engines fairly: each is warmed up, runs in its best setup, and takes rotating turns."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

from benchmarks.engines import Engine
from benchmarks.preparation import prepare
from benchmarks.processes import Setup, Worker, WorkerError, say
from benchmarks.real_size_workloads import RealSizeWorkload
from benchmarks.workloads import Model, Workload

Key = TypeVar("Key")
Reply = dict[str, Any]
Trial = Callable[[Worker], Reply]
Part = Callable[[], dict[str, Any]]
"""A function that measures part of a section. Its entries are saved as soon as it returns."""

_TRIAL_ROUNDS, _TRIAL_SECONDS = 3, 2  # no further round of a trial starts after this long


@dataclass
class Run:
    """One run of the benchmark: its settings, and the checks that have failed so far."""

    workloads: list[Workload]
    engines: list[Engine]
    rounds: int
    threads: int
    isas: list[str] = field(default_factory=list)
    complete: bool = False
    real_size: list[RealSizeWorkload] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    """The measurements that crashed. Unlike `problems`, they do not invalidate the others."""

    @property
    def models(self) -> list[Model]:
        return list(dict.fromkeys(workload.model for workload in self.workloads))

    def fail(self, what: str, error: Exception) -> None:
        self.failures.append(f"{what}: {type(error).__name__}: {error}")
        say(self.failures[-1])

    def check_lengths(self, who: str, reply: Reply, expected: list[int]) -> None:
        if (lengths := [len(row) for row in reply["value"]]) != expected:
            self.problems.append(f"{who} gave rows of {lengths} tokens, not {expected}")


def start(setup: Setup, model: Model, threads: int) -> Worker:
    prepare(setup, model)
    return Worker(setup, model.name, threads)


def alternate(
    calls: Mapping[Key, Callable[[int], Reply]], rounds: int, slow: Collection[Key] = ()
) -> dict[Key, dict[int, Reply]]:
    """Makes each call once a round, in a rotating order, and returns its replies by round."""
    replies: dict[Key, dict[int, Reply]] = {key: {} for key in calls}
    keys = list(calls)
    for index in range(rounds):
        first = index % len(keys)
        for key in keys[first:] + keys[:first]:
            if key not in slow or 3 * index < rounds - 1 or index == 0:
                replies[key][index] = calls[key](index)
    return replies


def alternate_with_probe(
    calls: Mapping[str, Callable[[int], Reply]],
    probe: Callable[[int], Reply],
    rounds: int,
    slow: Collection[str],
) -> tuple[dict[str, dict[int, Reply]], list[Reply]]:
    """Returns what `alternate` does, and the readings that the probe took between the calls."""
    # Rounds are few, so the probe takes two turns in each, half a round apart.
    turns, half = list(calls.items()), len(calls) // 2
    replies = alternate(
        dict([("probe", probe), *turns[:half], ("second probe", probe), *turns[half:]]),
        rounds,
        slow,
    )
    return replies, [*replies.pop("probe").values(), *replies.pop("second probe").values()]


def back_and_forth(
    calls: Mapping[Key, Callable[[int], Reply]], least: int, budget: float = 0
) -> dict[Key, dict[int, Reply]]:
    """Makes the calls forwards and backwards in turn, so that adjacent ones can be compared.

    There are `least` rounds, rounded up to an even number, and more until `budget` seconds are up.
    """
    replies: dict[Key, dict[int, Reply]] = {key: {} for key in calls}
    index, deadline = 0, time.monotonic() + budget
    while index < least or index % 2 or time.monotonic() < deadline:
        for key in reversed(list(calls)) if index % 2 else calls:
            replies[key][index] = calls[key](index)
        index += 1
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
    """Returns a warm worker for each trial, in the fastest of the engine's setups that run here."""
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
            say(f"{setup.label} does not run here: {str(error).splitlines()[-1]}")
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
    """Returns a function that makes the same call in every round."""
    call = functools.partial(worker.call, method, **arguments)
    return lambda _round: call()
