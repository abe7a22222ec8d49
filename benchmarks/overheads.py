"""Measures the overhead of a draft and of a wrapper, in paired calls because it is so small."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from typing import Any

from benchmarks.engines import ENGINES
from benchmarks.processes import say
from benchmarks.rounds import Part, Run, back_and_forth, seconds, start
from benchmarks.speed import check_tokens, generate, warm_up
from benchmarks.workloads import Model

# The draft runs in the middle, because each of the other two is compared with it.
_ORDER = ("float32", "draft", "wrapper")


def parts(run: Run) -> list[Part]:
    return [partial(_measure_model, run, model) for model in run.models]


def _measure_model(run: Run, model: Model) -> dict[str, Any]:
    workloads = [workload for workload in run.workloads if workload.model == model]
    workers, results = {}, {}
    with ExitStack() as stack:
        for name in _ORDER:
            if workloads[0].name in ENGINES[name].workloads:
                workers[name] = stack.enter_context(
                    start(ENGINES[name].setups[0], model, run.threads)
                )
                warm_up(workloads, workers[name])
        for workload in workloads:
            say(f"timing {workload.name} in pairs")
            search = workload.search
            tokens = search.new_tokens // (4 if workload.heavy else 1)
            seed = {"seed": 0} if search.samples else {}
            calls = {
                name: partial(
                    generate, workload, worker, tokens=tokens, **({} if name == "wrapper" else seed)
                )
                for name, worker in workers.items()
            }
            replies = back_and_forth(calls, min(run.rounds, 4), budget=2.5 * (run.rounds - 1))
            expected = {index: reply["value"] for index, reply in replies["float32"].items()}
            for name, own in replies.items():
                who = f"{ENGINES[name].label} on {workload.name}"
                for index, reply in own.items():
                    run.check_lengths(who, reply, [tokens] * len(workload.batch(index)))
                if name == "draft" or (name == "wrapper" and not search.samples):
                    check_tokens(run, who, expected, own)
            times = {name: seconds(own) for name, own in replies.items()}
            results[workload.name] = {"new_tokens": tokens} | times
    return results
