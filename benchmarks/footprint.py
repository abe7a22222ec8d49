"""Measures load time and memory, each in a fresh process."""

from __future__ import annotations

from functools import partial
from typing import Any

from benchmarks.engines import ENGINES, NARROW, bare, ours
from benchmarks.processes import say
from benchmarks.rounds import Part, Reply, Run, alternate, seconds, start
from benchmarks.workloads import GPT2, T5, Model, prompts

_LOADS = 3


def loading_parts(run: Run) -> list[Part]:
    return [partial(_time_loads, run, model) for model in run.models if model in (GPT2, T5)]


def _time_loads(run: Run, model: Model) -> dict[str, Any]:
    def load(name: str, _round: int) -> Reply:
        with start(ENGINES[name].setups[0], model, run.threads) as worker:
            return worker.loading

    say(f"loading {model.name}")
    calls = {name: partial(load, name) for name in ("float32", "ctranslate2")}
    # The first round brings the files into the page cache.
    replies = alternate(calls, 1 + min(run.rounds, _LOADS))
    return {model.name: {name: seconds(own)[1:] for name, own in replies.items()}}


def memory_parts(run: Run) -> list[Part]:
    return [partial(_weigh, run, model) for model in run.models]


def _weigh(run: Run, model: Model) -> dict[str, Any]:
    say(f"loading {model.name} in each precision")
    results = {}
    for precision in ("float32", *NARROW):
        with start(ours(precision), model, run.threads) as worker:
            used = worker.call("generate", rows=[[100, 101]], search={"new_tokens": 2})
            results[precision] = {
                "parameters": model.parameters,
                "seconds": worker.loading["seconds"],
                "resident": worker.loading["resident"],
                "peak": worker.loading["peak"],
                "in_use": used["resident"],
            }
    return {model.name: results}


def measure_cache(run: Run) -> dict[str, Any]:
    """Measures eight prompts' KV cache after some steps, under a low and a high length limit."""
    rows, results = prompts()[:8], []
    token_bytes = GPT2.decoder_layers * 2 * GPT2.hidden_size * 4
    for limit, steps in ((32, 16), (960, 16), (960, 128)):
        with start(bare(), GPT2, run.threads) as worker:
            reply = worker.call("grow", rows=rows, limit=limit, steps=steps)
        tokens = sum(len(row) + steps for row in rows)
        results.append(
            {
                "limit": limit,
                "tokens": tokens,
                "needed": tokens * token_bytes,
                "cache": reply["value"],
                "growth": reply["peak"] - reply["before"],
            }
        )
    return {"cases": results}
