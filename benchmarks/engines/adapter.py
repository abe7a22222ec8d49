"""Helpers for adapters. Each takes `(model, threads, ...)`; its methods return (seconds, value)."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from typing import Any, TypedDict, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Verdicts = dict[str, list[float]]


class Streamed(TypedDict):
    """The value of an adapter's `stream`, which is `generate` with the first token timed."""

    ids: list[list[int]]
    first_token: float
    """The seconds from the start of the call until that token was known."""


def timed(function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> tuple[float, T]:
    start = time.perf_counter()
    result = function(*arguments, **keywords)
    return time.perf_counter() - start, result


def verdicts(logits: Iterable[NDArray[np.float32]], targets: list[list[int]]) -> Verdicts:
    """Returns the top token and the target's log-probability at each target position."""
    result: Verdicts = {"top": [], "log_probs": []}
    for own, target in zip(logits, targets, strict=True):
        for scores, token in zip(own, target, strict=True):
            top = int(scores.argmax())
            shifted = scores - scores[top]
            result["top"].append(top)
            result["log_probs"].append(float(shifted[token] - np.log(np.exp(shifted).sum())))
    return result


def padded(rows: list[list[int]], pad: int | None) -> list[list[int | None]]:
    width = max(map(len, rows))
    return [[*row, *[pad] * (width - len(row))] for row in rows]


def until_end(rows: list[list[int]], end: int) -> list[list[int]]:
    """Drops the padding after each row's end token, so that a row that ended early is noticed."""
    return [row[: row.index(end) + 1] if end in row else row for row in rows]
