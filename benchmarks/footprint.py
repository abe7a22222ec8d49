"""Load time and memory, each in a fresh process."""

from __future__ import annotations

from functools import partial
from typing import Any

from benchmarks.engines import ENGINE, ENGINES
from benchmarks.rounds import Reply, Run, alternate, say, start
from benchmarks.workloads import GPT2, Model, prompts

_LOADS = 3


def measure_loading(run: Run) -> dict[str, Any]:
    def load(name: str, model: Model, _round: int) -> Reply:
        with start(ENGINES[name].setups[0], model, run.threads) as worker:
            return worker.loading | (worker.call("info")["value"] if name == "generator" else {})

    results = {}
    for model in run.models:
        say(f"loading {model.name}")
        calls = {name: partial(load, name, model) for name in ("generator", "ctranslate2")}
        # The first round brings the files into the page cache.
        replies = alternate(calls, 1 + min(run.rounds, _LOADS))
        results[model.name] = {name: list(own.values())[1:] for name, own in replies.items()}
    return results


def measure_cache(run: Run) -> list[dict[str, int]]:
    """The cache of eight prompts after some steps, under a low and a high length limit."""
    rows, results = prompts()[:8], []
    token_bytes = GPT2.decoder_layers * 2 * GPT2.hidden_size * 4
    for limit, steps in ((32, 16), (960, 16), (960, 128)):
        with start(ENGINE, GPT2, run.threads) as worker:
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
    return results
