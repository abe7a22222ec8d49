"""The adapters for fast_generation without Paddle: `Generator`, and the engine below it."""

from __future__ import annotations

import time
from statistics import median
from typing import Any

from benchmarks.engines.adapter import Streamed, Verdicts, timed, verdicts
from benchmarks.workloads import Batch, Search
from fast_generation import checkpoints, engine, load, models
from fast_generation.engine.caching import Caching


class Generator:
    def __init__(self, model: str, threads: int, **loading: Any) -> None:
        self._generator = load(model, threads=threads, **loading)

    def generate(self, rows: Batch, search: Search, **options: Any) -> tuple[float, Batch]:
        seconds, results = timed(self._generator.generate, rows, **search.options(), **options)
        return seconds, [result.ids for result in results]

    def stream(self, rows: Batch, search: Search) -> tuple[float, Streamed]:
        arrivals: list[float] = []
        start = time.perf_counter()
        seconds, ids = self.generate(
            rows, search, callback=lambda _step: arrivals.append(time.perf_counter())
        )
        return seconds, {"ids": ids, "first_token": arrivals[0] - start}

    def score(self, rows: Batch) -> tuple[float, list[list[float]]]:
        seconds, results = timed(self._generator.score, rows)
        return seconds, [list(map(float, result.token_log_probs)) for result in results]

    def judge(self, rows: Batch, targets: Batch) -> tuple[float, Verdicts]:
        logits = (self._generator.forward([row], [own])[0] for row, own in zip(rows, targets))
        return timed(verdicts, logits, targets)

    def complete(self, rows: Batch, limit: int) -> tuple[float, Batch]:
        """Generates greedily, and lets each output end at its own end token."""
        seconds, results = timed(self._generator.generate, rows, max_new_tokens=limit, num_beams=1)
        return seconds, [result.ids for result in results]


class Engine:
    """The adapter for the bare engine. It takes the engine's options, and per-row lengths."""

    def __init__(self, model: str, threads: int, precision: str) -> None:
        packed = models.pack(checkpoints.open_checkpoint(model), precision)
        self._engine = engine.Engine(Caching(prefix_cache=0).apply(packed), threads, draft=None)

    def generate(
        self, rows: Batch, limits: list[int], options: dict[str, Any]
    ) -> tuple[float, Batch]:
        inputs = [engine.Input(row, max_new_tokens=limit) for row, limit in zip(rows, limits)]
        seconds, outputs = timed(self._engine.run, inputs, options)
        return seconds, [output.hypotheses[0].ids for output in outputs]

    def step(self, row: list[int], steps: int) -> tuple[float, int]:
        """Returns the median time of a decoding step, and the cache's bytes after half of them."""
        times, sizes = [], []
        options = {"task": "greedy", "max_new_tokens": steps + 2}
        with self._engine.submit([engine.Input(row)], options) as job:
            _reach(job, 1)
            for count in range(2, steps + 2):
                times.append(timed(_reach, job, count)[0])
                sizes.append(self._engine.info()["cache_bytes"])
        return median(times), sizes[steps // 2]

    def grow(self, rows: Batch, limit: int, steps: int) -> tuple[float, int]:
        """Returns the cache's bytes after `steps` steps of a job whose length limit is `limit`."""
        options = {"task": "greedy", "max_new_tokens": limit}
        with self._engine.submit([engine.Input(row) for row in rows], options) as job:
            _reach(job, steps)
            return 0, self._engine.info()["cache_bytes"]


def _reach(job: engine.Job, tokens: int) -> None:
    while sum(len(row.ids) for row in job.read(0).hypotheses) < tokens:
        job.advance(each_step=True)
