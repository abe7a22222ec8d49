"""Times the workloads on every engine, and checks that all did the same work."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from statistics import median
from subprocess import CalledProcessError
from typing import Any

from benchmarks.engines import Engine
from benchmarks.limits import Peak, limit_seconds, probe
from benchmarks.processes import Worker, WorkerError, say
from benchmarks.rounds import Part, Reply, Run, alternate_with_probe, best_workers, seconds
from benchmarks.workloads import Batch, Model, Workload


def generate(
    workload: Workload, worker: Worker, index: int = 0, tokens: int = 0, **options: object
) -> Reply:
    search = replace(workload.search, new_tokens=tokens or workload.search.new_tokens)
    return worker.call("generate", rows=workload.batch(index), search=asdict(search), **options)


def shortened(workload: Workload, divisor: int) -> Workload:
    """Returns the workload's first batch, with inputs and outputs shortened by the same factor."""
    rows = [row[-math.ceil(len(row) / divisor) :] for row in workload.batch(0)]
    search = replace(workload.search, new_tokens=workload.search.new_tokens // divisor)
    return replace(workload, make_batches=lambda: [rows], search=search)


def warm_up(workloads: list[Workload], worker: Worker) -> None:
    """Runs each workload briefly, which also builds the draft and the head's int8 screen."""
    for workload in workloads:
        generate(shortened(workload, 8), worker)


def parts(run: Run) -> list[Part]:
    return [partial(_measure_model, run, model) for model in run.models]


def _takes_part(run: Run, engine: Engine, workload: Workload) -> bool:
    wanted = run.complete or workload.name not in engine.optional
    return wanted and workload.name in engine.workloads


def _measure_model(run: Run, model: Model) -> dict[str, Any]:
    workloads = [workload for workload in run.workloads if workload.model == model]
    workers: dict[str, dict[str, Worker]] = {workload.name: {} for workload in workloads}
    with ExitStack() as stack:
        for engine in run.engines:
            if not (own := [load for load in workloads if _takes_part(run, engine, load)]):
                continue
            trials = {load.name: partial(generate, shortened(load, 4)) for load in own}
            try:
                best = best_workers(
                    engine, model, run.threads, partial(warm_up, own), trials, stack
                )
            except (WorkerError, CalledProcessError) as error:
                run.fail(f"{engine.label} on {model.name}", error)
                continue
            for name, worker in best.items():
                workers[name][engine.name] = worker
        return {
            load.name: measure_workload(run, load, workers[load.name], partial(probe, run.threads))
            for load in workloads
            if workers[load.name]
        }


def check_tokens(
    run: Run, who: str, expected: Mapping[int, Batch], own: Mapping[int, Reply]
) -> list[int]:
    """Compares tokens with float32's, and returns the counts of equal rows and of all rows."""
    same = [
        ours == theirs
        for index, rows in expected.items()
        for ours, theirs in zip(rows, own[index]["value"], strict=True)
    ]
    if not all(same):
        run.problems.append(f"{who} gave float32's tokens in {sum(same)} of {len(same)} rows")
    return [sum(same), len(same)]


def measure_workload(
    run: Run, workload: Workload, workers: dict[str, Worker], machine: Callable[[int], Reply]
) -> dict[str, Any]:
    say(f"timing {workload.name}")
    engines = [engine for engine in run.engines if engine.name in workers]
    calls = {name: partial(generate, workload, worker) for name, worker in workers.items()}
    rounds = math.ceil(run.rounds / 2) if workload.heavy else run.rounds
    slow = [engine.name for engine in engines if engine.slow]
    replies, readings = alternate_with_probe(calls, machine, rounds, slow)
    search, peak, results = workload.search, Peak.of(readings), {}
    for engine in engines:
        own, who = replies[engine.name], f"{engine.label} on {workload.name}"
        limits = []
        for index, reply in own.items():
            lengths = [len(row) for row in workload.batch(index)]
            run.check_lengths(who, reply, [search.new_tokens] * len(lengths))
            limits.append(limit_seconds(workload.model, search, lengths, peak, engine.weight_size))
        results[engine.name] = result = {
            "seconds": seconds(own),
            "limit": median(limits),
            "setting": workers[engine.name].setup.label,
        }
        compared = "float32" in workers and engine.name != "float32"
        if compared and not search.samples and engine.weight_size == 4:
            expected = {index: replies["float32"][index]["value"] for index in own}
            if search.num_beams > 1 and engine.beam_rule != "transformers":
                expected = {0: _beams_by_rule(workload, workers["float32"], engine.beam_rule)}
            result["same_rows"] = check_tokens(run, who, expected, own)
    return {
        "tokens": search.new_tokens * len(workload.batch(0)),
        "peak": asdict(peak),
        "readings": [r["value"] for r in readings],
        "engines": results,
    }


def _beams_by_rule(workload: Workload, generator: Worker, rule: str) -> Batch:
    """Returns the ids expected in round 0 from a peer with this rule and no forced last token."""
    length = workload.search.new_tokens
    tokens = length + workload.model.forces_last
    reply = generate(workload, generator, tokens=tokens, beam_rule=rule)
    return [row[:length] for row in reply["value"]]
