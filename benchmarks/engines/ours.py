"""fast_generation without Paddle: `Generator`, and the engine below it."""

from __future__ import annotations

from typing import Any

from benchmarks.engines.adapter import timed
from benchmarks.workloads import Batch, Search
from fast_generation import checkpoints, engine, load, models


class Generator:
    def __init__(self, model: str, threads: int, **loading: Any) -> None:
        self._generator = load(model, threads=threads, **loading)

    def info(self) -> tuple[float, dict[str, int]]:
        return 0, {"weight_bytes": self._generator.info["weight_bytes"]}

    def generate(self, rows: Batch, search: Search, **options: Any) -> tuple[float, Batch]:
        seconds, results = timed(self._generator.generate, rows, **search.options(), **options)
        return seconds, [result.ids for result in results]

    def score(self, rows: Batch) -> tuple[float, list[list[float]]]:
        seconds, results = timed(self._generator.score, rows)
        return seconds, [list(map(float, result.token_log_probs)) for result in results]


class Engine:
    """Takes the engine's own options, and a length limit per row."""

    def __init__(self, model: str, threads: int) -> None:
        self._engine = engine.Engine(models.pack(checkpoints.open_checkpoint(model)), threads)

    def generate(
        self, rows: Batch, limits: list[int], options: dict[str, Any]
    ) -> tuple[float, Batch]:
        inputs = [engine.Input(row, max_new_tokens=limit) for row, limit in zip(rows, limits)]
        seconds, outputs = timed(self._engine.run, inputs, options)
        return seconds, [output.hypotheses[0].ids for output in outputs]

    def grow(self, rows: Batch, limit: int, steps: int) -> tuple[float, int]:
        """The cache's bytes after `steps` steps of a job that could go on to `limit`."""
        options = {"task": "greedy", "max_new_tokens": limit}
        with self._engine.submit([engine.Input(row) for row in rows], options) as job:
            while sum(len(row.ids) for row in job.read(0).hypotheses) < steps:
                job.advance(each_step=True)
            return 0, self._engine.info()["cache_bytes"]
