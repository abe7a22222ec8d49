"""Runs rows in bounded portions, and keeps a bad row from spoiling the others."""

from __future__ import annotations

import dataclasses
import itertools
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from fast_generation.cli.files.lines import Row
from fast_generation.cli.flags import UsageError
from fast_generation.cli.tasks import Progress, Task
from fast_generation.common import kinds
from fast_generation.errors import InvalidArgumentError, InvalidValueError, the_only_one

PORTION_ROWS = 4096
PORTION_CHARACTERS = 8_000_000


def add_flags(rows: Iterable[Row], arguments: Namespace, usual_seed: int) -> Iterator[Row]:
    """Gives each row its `--seed` or `--target`. Bad rows count, so fixing one shifts no other."""
    values: Iterable[Any]
    if arguments.command == "score":
        name, given = "target", arguments.target
    else:
        name, given = "seed", arguments.options.get("seed", usual_seed)
    if isinstance(given, list):
        rows, values = list(itertools.islice(rows, len(given) + 1)), given
        if name == "target" and any(name in row.fields for row in rows):
            raise UsageError("the input has targets of its own; leave out --target")
        if len(rows) != len(given):
            count = len(rows) if len(rows) < len(given) else "more"
            raise ValueError(
                f"--{name} has {len(given)} entries for {count} inputs; pass one for each"
            )
    elif name == "seed":
        values = itertools.count(kinds.INTEGER.check("--seed", given))
    else:
        return iter(rows)
    return (
        dataclasses.replace(row, fields={name: value} | row.fields)
        for row, value in zip(rows, values)
    )


def portions(rows: Iterable[Row]) -> Iterator[list[Row]]:
    portion, size = [], 0
    for row in rows:
        portion.append(row)
        size += len(str(row.input)) + len(str(row.fields))
        if len(portion) == PORTION_ROWS or size > PORTION_CHARACTERS:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion


def mark_bad_rows(rows: Sequence[Row], task: Task, source: str) -> list[Row]:
    """Sets `fault` on each row that the model refuses. Raises if the options are to blame."""
    readable = [row for row in rows if not row.fault]
    faults = dict(_refusals(readable, task))
    if readable and len(faults) == len(readable):
        first = readable[0]
        if any(_refusals([task.minimal_row(first)], task)):
            raise ValueError(f"line {first.line} of {source}: {faults[first.line]}")
    return [dataclasses.replace(r, fault=faults[r.line]) if r.line in faults else r for r in rows]


def _refusals(rows: Sequence[Row], task: Task) -> Iterator[tuple[int | None, str]]:
    """Yields each bad row's line and fault. Rows are checked singly only if the batch fails."""
    try:
        task.check(rows)
    except InvalidArgumentError as error:
        if len(rows) == 1:
            yield rows[0].line, error.describe(the_only_one)
        else:
            for row in rows:
                yield from _refusals([row], task)


def run_rows(rows: Sequence[Row], task: Task, progress: Progress) -> Iterator[tuple[Row, str]]:
    """Yields each row with its output. A row that fails while running gets a fault and no text."""
    done = 0
    try:
        for text in task.run(rows, progress):
            yield rows[done], text
            done += 1
    except InvalidValueError as error:
        if len(rows) == 1:
            yield dataclasses.replace(rows[0], fault=error.describe(the_only_one)), ""
            return
        size = max(len(rows) // 64, 1)  # so that each further failure costs less
        for start in range(done, len(rows), size):
            yield from run_rows(rows[start : start + size], task, counted_from(start, progress))


def counted_from(start: int, progress: Progress) -> Progress:
    return lambda done: progress(start + done)
