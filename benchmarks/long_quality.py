"""The perplexity of narrow caches and calibrated int4, on rows of 4,000 tokens."""

from __future__ import annotations

import math
from functools import partial
from statistics import fmean
from typing import Any

from benchmarks.processes import Setup, say
from benchmarks.real_size_workloads import reference
from benchmarks.rounds import Part, Run, start
from benchmarks.workloads import SMOL, SMOL_360M, Model, articles

ROWS, ROW_TOKENS = 3, 4000


def _settings() -> dict[str, dict[str, object]]:
    """The arguments of `load` for each row of the table. The first is the reference."""
    return {
        "float32": {},
        "float32, int8 cache": {"cache_precision": "int8"},
        "int8": {"precision": "int8"},
        "int4": {"precision": "int4"},
        'int4, calibrated with `"auto"`': {"precision": "int4", "calibration": "auto"},
        "int4, calibrated on the news articles": {"precision": "int4", "calibration": articles()},
    }


def parts(run: Run) -> list[Part]:
    chosen = {workload.model for workload in run.real_size}
    return [partial(_measure, run, model) for model in (SMOL, SMOL_360M) if model in chosen]


def _measure(run: Run, model: Model) -> dict[str, Any]:
    text = reference(model)
    begins = (row * (len(text) - ROW_TOKENS) // (ROWS - 1) for row in range(ROWS))
    rows = [text[begin : begin + ROW_TOKENS] for begin in begins]
    results = {}
    for label, arguments in _settings().items():
        say(f"judging {model.name} on long rows in {label}")
        setup = Setup("ours:Generator", arguments={"prefix_cache": 0} | arguments)
        with start(setup, model, run.threads) as worker:
            scores = worker.call("score", rows=rows)["value"]
            perplexity = math.exp(-fmean(value for row in scores for value in row))
            results[label] = {"perplexity": perplexity, "load": worker.loading["seconds"]}
    return {model.name: results}
