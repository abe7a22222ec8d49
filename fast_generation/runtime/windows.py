"""Any number of inputs through the engine, a bounded window of them at a time."""

from __future__ import annotations

import contextlib
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fast_generation.engine import Engine, Input, Job

WINDOW = 1024


@dataclass(frozen=True)
class Window:
    job: Job
    start: int
    rows: list[Input]


@contextlib.contextmanager
def numbered_from(start: int) -> Iterator[None]:
    """The engine counts inputs within a job; the user counts them within the call."""
    try:
        yield
    except ValueError as error:
        if not start:
            raise
        message = re.sub(r"(?<=\binput )\d+", lambda n: str(start + int(n[0])), str(error))
        raise ValueError(message) from None


def _starts(count: int) -> range:
    return range(0, max(count, 1), WINDOW)  # no input is one empty job, which checks the options


def _submit(
    engine: Engine, start: int, count: int, row: Callable[[int], Input], options: Mapping[str, Any]
) -> Window:
    rows = [row(index) for index in range(start, min(start + WINDOW, count))]
    with numbered_from(start):
        return Window(engine.submit(rows, options), start, rows)


def check_all(
    engine: Engine, count: int, row: Callable[[int], Input], options: Mapping[str, Any]
) -> None:
    """Raises what `windows` would raise before the first step, and runs nothing."""
    for start in _starts(count):
        _submit(engine, start, count, row, options).job.close()


def windows(
    engine: Engine,
    count: int,
    row: Callable[[int], Input],
    options: Mapping[str, Any],
    *,
    overlap: bool,
) -> Generator[Window, None, None]:
    """Submitted jobs for `row(0)` to `row(count - 1)`; each is freed when the next is asked for.

    Every input is checked before any runs, so a bad last one wastes no work. With `overlap` the
    next window is queued early, and fills the batch while this one's longest rows end.
    """

    starts = _starts(count)
    if len(starts) > 1:
        check_all(engine, count, row, options)
    queue: deque[Window] = deque()
    try:
        for position in range(len(starts)):
            for start in starts[position + len(queue) : position + 1 + overlap]:
                queue.append(_submit(engine, start, count, row, options))
            yield queue[0]
            queue.popleft().job.close()
    finally:
        for window in queue:
            window.job.close()
