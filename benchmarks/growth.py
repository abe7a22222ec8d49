"""Measures how time grows with the batch size and with the position in the text, on gpt2."""

from __future__ import annotations

from functools import partial
from itertools import cycle, islice
from typing import Any

from benchmarks.decoding import Case, time_cases, warm_engine
from benchmarks.limits import Peak, probe
from benchmarks.processes import say
from benchmarks.rounds import Part, Run, back_and_forth, repeat, seconds
from benchmarks.workloads import GPT2, articles, prompts

_STEPS = 16


def parts(run: Run) -> list[Part]:
    return [partial(_measure, run, precision) for precision in ("float32", "int8")]


def _batch(size: int) -> Case:
    return [row[:8] for row in islice(cycle(prompts()), size)], [8] * size, {}


def _measure(run: Run, precision: str) -> dict[str, Any]:
    say(f"timing larger batches and later steps in {precision}")
    (text,) = GPT2.encode([" ".join(articles())])
    with warm_engine(run, precision) as worker:
        batches = {
            str(size): time_cases(
                run, worker, {"small": _batch(size), "large": _batch(10 * size)}, 2
            )
            for size in (1, 4)
        }
        calls = {
            name: repeat(worker, "step", row=text[: position - _STEPS // 2], steps=_STEPS)
            for name, position in (("early", 100), ("late", 1000))
        }
        replies = back_and_forth(calls | {"probe": partial(probe, run.threads)}, run.rounds)
    steps = {name: seconds(replies[name]) for name in calls}
    return {
        precision: steps
        | {
            "batches": batches,
            "cache_bytes": replies["late"][0]["value"],
            "bytes_per_second": Peak.of(replies["probe"].values()).bytes_per_second,
        }
    }
