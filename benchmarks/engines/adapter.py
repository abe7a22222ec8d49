"""What the adapters share. Each takes `(model, threads, ...)`, and its methods return `timed`."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


def timed(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def padded(rows: list[list[int]], pad: int | None) -> list[list[int | None]]:
    width = max(map(len, rows))
    return [[*row, *[pad] * (width - len(row))] for row in rows]


def until_end(rows: list[list[int]], end: int) -> list[list[int]]:
    """Drops what fills a row after its end token, so that a row that ended early shows."""
    return [row[: row.index(end) + 1] if end in row else row for row in rows]
