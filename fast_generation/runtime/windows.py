"""Feeds any number of inputs to the engine, a bounded window of them at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fast_generation.engine import Engine, Input, Job
from fast_generation.errors import restated

WINDOW = 1024


@dataclass
class Window:
    job: Job
    start: int
    """The index, in the call, of the job's first input."""
    rows: list[Input]
    unended: int


class Windows:
    """The jobs for `row(0)` to `row(count - 1)`. `queued` holds those that the engine has now.

    Every input is checked before any runs, so a bad last one wastes no work. With `overlap` the
    next window is queued early, and fills the batch while the longest rows of this one end.
    """

    def __init__(
        self,
        engine: Engine,
        count: int,
        row: Callable[[int], Input],
        options: Mapping[str, Any],
        size: int | None = None,
        overlap: bool = False,
    ) -> None:
        self._engine, self._count, self._row, self._options = engine, count, row, options
        self._size, self._depth = size or WINDOW, 1 + overlap
        # A call without inputs is one empty job, which checks the options.
        self._starts = deque(range(0, max(count, 1), self._size))
        self.queued: deque[Window] = deque()
        for start in self._starts if len(self._starts) > 1 else ():
            self._submit(start).job.close()
        self._fill()

    def finish_first(self) -> None:
        self.queued.popleft().job.close()
        self._fill()

    def close(self) -> None:
        self._starts.clear()
        while self.queued:
            self.finish_first()

    def _fill(self) -> None:
        while self._starts and len(self.queued) < self._depth:
            self.queued.append(self._submit(self._starts.popleft()))

    def _submit(self, start: int) -> Window:
        rows = [self._row(index) for index in range(start, min(start + self._size, self._count))]
        with restated(first_index=start):
            return Window(self._engine.submit(rows, self._options), start, rows, len(rows))
