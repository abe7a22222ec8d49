"""Helpers that format Markdown tables and their cells."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

Results = Mapping[str, Any]


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    """Formats a table, or returns "" if there are no rows."""
    if not (body := list(rows)):
        return ""
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def paragraphs(*parts: str) -> str:
    return "\n\n".join(filter(None, parts))


def mb(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def short(model: str) -> str:
    return model.rpartition("/")[2]
