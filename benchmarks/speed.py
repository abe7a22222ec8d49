"""The workloads on every engine, and the check that all did the same work."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import asdict, astuple, replace
from functools import partial
from typing import Any

from benchmarks.limits import Peak, limit_seconds, measure_peak
from benchmarks.processes import Worker
from benchmarks.rounds import Reply, Run, alternate, best_workers, say, seconds
from benchmarks.workloads import Batch, Model, Workload

_WARM_UP_TOKENS = 4


def _generate(
    workload: Workload, worker: Worker, index: int = 0, tokens: int = 0, **options: object
) -> Reply:
    search = replace(workload.search, new_tokens=tokens or workload.search.new_tokens)
    return worker.call("generate", rows=workload.batch(index), search=asdict(search), **options)


def measure(run: Run) -> dict[str, Any]:
    peaks, results = [measure_peak(run.threads)], {}
    for model in run.models:
        results |= _measure_model(run, model)
        peaks.append(measure_peak(run.threads))
    peak = Peak(*map(max, zip(*map(astuple, peaks))))
    for workload in run.workloads:
        for engine in run.engines:
            if result := results[workload.name].get(engine.name):
                result["limits"] = [
                    limit_seconds(workload.model, workload.search, row, peak, engine.weight_size)
                    for row in result["input_lengths"]
                ]
    return {"peak": asdict(peak), "workloads": results}


def _measure_model(run: Run, model: Model) -> dict[str, Any]:
    workloads = [workload for workload in run.workloads if workload.model == model]
    trials = {workload.name: partial(_generate, workload) for workload in workloads}

    def warm_up(worker: Worker) -> None:
        for workload in workloads:
            _generate(workload, worker, tokens=_WARM_UP_TOKENS)

    with ExitStack() as stack:
        best = {
            engine.name: best_workers(engine, model, run.threads, warm_up, trials, stack)
            for engine in run.engines
            if model in engine.models
        }
        return {
            workload.name: measure_workload(
                run, workload, {name: workers[workload.name] for name, workers in best.items()}
            )
            for workload in workloads
        }


def measure_workload(run: Run, workload: Workload, workers: dict[str, Worker]) -> dict[str, Any]:
    say(f"timing {workload.name}")
    engines = [engine for engine in run.engines if engine.name in workers]
    calls = {name: partial(_generate, workload, worker) for name, worker in workers.items()}
    replies = alternate(calls, run.rounds, [engine.name for engine in engines if engine.slow])
    search, results = workload.search, {}
    for engine in engines:
        own, who = replies[engine.name], f"{engine.label} on {workload.name}"
        for index, reply in own.items():
            run.check_lengths(who, reply, [search.new_tokens] * len(workload.batch(index)))
        results[engine.name] = result = {
            "seconds": seconds(own),
            "setting": dict(workers[engine.name].setup.environment),
            "input_lengths": [[len(row) for row in workload.batch(index)] for index in own],
        }
        compared = "generator" in workers and engine.name != "generator"
        if compared and not search.samples and engine.weight_size == 4:
            expected = {index: replies["generator"][index]["value"] for index in own}
            if search.num_beams > 1 and engine.beam_rule != "transformers":
                expected = {0: _beams_by_rule(workload, workers["generator"], engine.beam_rule)}
            same = [
                ours == theirs
                for index, rows in expected.items()
                for ours, theirs in zip(rows, own[index]["value"], strict=True)
            ]
            result["same_rows"] = [sum(same), len(same)]
            if not all(same):
                run.problems.append(
                    f"{who} gave Generator's tokens in {sum(same)} of {len(same)} rows"
                )
    return results


def _beams_by_rule(workload: Workload, generator: Worker, rule: str) -> Batch:
    """What a peer with another beam rule, and no forced last token, should give in round 0."""
    length = workload.search.new_tokens
    tokens = length + workload.model.forces_last
    reply = _generate(workload, generator, tokens=tokens, beam_rule=rule)
    return [row[:length] for row in reply["value"]]
