"""What `generate` and `score` do with rows: check them, run them, and write the results as text."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from argparse import Namespace
from collections import abc
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fast_generation.cli.files.lines import Row
from fast_generation.common.terminal import notice
from fast_generation.generator import Generator, Submission
from fast_generation.options.definition import FIRST_NAMES, OPTIONS
from fast_generation.results import Result, Scored, to_json

Progress = Callable[[int], object]
"""A function that gets the number of finished inputs, several times a second."""

_ONE_LINE = str.maketrans({"\n": "\\n", "\r": "\\r"})


def call_arguments(
    rows: Sequence[Row], options: Mapping[str, Any], chat: bool
) -> tuple[list[Any], dict[str, Any]]:
    """Returns the inputs and options with which `Generator` runs these rows."""
    own = {
        name: [row.fields.get(name, options.get(name)) for row in rows]
        for name in {name for row in rows for name in row.fields}
    }
    inputs = [row.input for row in rows]
    if chat:
        inputs = [[{"role": "user", "content": i}] if isinstance(i, str) else i for i in inputs]
    return inputs, {**options, **own}


class Task(ABC):
    """One command's way of checking, running and printing rows."""

    FIELDS: tuple[str, ...]
    """The per-input options that a row may set."""

    def __init__(self, generator: Generator, arguments: Namespace) -> None:
        self._generator, self._arguments = generator, arguments
        defaults = generator.defaults.settings
        self.exported = {name: defaults.value(name) for name in self.FIELDS if name in defaults}
        """An export's values for `FIELDS`. They apply unless a flag or the row sets one."""

    @abstractmethod
    def check(self, rows: Sequence[Row]) -> None:
        """Raises what `run` would refuse, and computes nothing."""

    @abstractmethod
    def run(self, rows: Sequence[Row], progress: Progress) -> Iterator[str]:
        """Yields each row's output, in the order of `rows`."""

    def lines_each(self) -> int:
        """Returns how many lines a result usually takes."""
        return 1

    def finish(self) -> None:  # noqa: B027
        """Prints any notices about the whole run."""

    def minimal_row(self, like: Row) -> Row:
        """Returns the shortest valid row. If even that is refused, the options are to blame."""
        shortest = "a" if self._generator.tokenizer else [0]
        return Row(like.line, shortest, {"target": shortest} if "target" in like.fields else {})

    def _format(self, row: Row, result: Any, lines: Sequence[str]) -> str:
        if self._arguments.json:
            return to_json(result, **{"line": row.line} if row.line else {}) + "\n"
        number = f"{row.line}\t" if self._arguments.line_numbers else ""
        return "".join(f"{number}{line}\n" for line in lines)


class GenerateTask(Task):
    # A user's file may have a column that is named like a later option, and means something else.
    FIELDS = tuple(name for name, o in OPTIONS.items() if o.per_input and name in FIRST_NAMES)
    _texts = _cut_texts = _cut_at = 0

    def check(self, rows: Sequence[Row]) -> None:
        self._submit(rows).cancel()

    def run(self, rows: Sequence[Row], progress: Progress) -> Iterator[str]:
        for result, row in zip(self._submit(rows).results(progress), rows):
            self._count(result)
            texts = [
                " ".join(map(str, each.ids)) if each.text is None else each.text
                for each in result.hypotheses
            ]
            lines = [text.translate(_ONE_LINE) for text in texts] if row.line else texts
            yield self._format(row, result, lines or [""])

    def stream(self, rows: Sequence[Row]) -> Iterator[str] | None:
        """Returns a single text's pieces as they come, or None if the call cannot stream."""
        options = self._generator.resolve(**self._arguments.options)
        streams = len(rows) == options.hypotheses == 1 and options.grows
        return self._pieces(rows) if streams and self._generator.tokenizer else None

    def lines_each(self) -> int:
        return 1 if self._arguments.json else self._submit([]).options.hypotheses

    def finish(self) -> None:
        if self._cut_texts:
            what = "the text" if self._texts == 1 else f"{self._cut_texts} of {self._texts} texts"
            notice(
                f"the default limit cut {what} at {self._cut_at} tokens; "
                "raise it with --max-new-tokens"
            )

    def _submit(self, rows: Sequence[Row]) -> Submission:
        options = self.exported | self._arguments.options | {"seed": None}  # each row has its own
        inputs, options = call_arguments(rows, options, self._arguments.chat)
        return self._generator.submit(inputs, **options)

    def _pieces(self, rows: Sequence[Row]) -> Iterator[str]:
        for event in self._submit(rows):
            yield event.text
            if event.result:
                self._count(event.result)
        yield "\n"

    def _count(self, result: Result) -> None:
        self._texts += 1
        if "max_new_tokens" not in self._arguments.options and result.finish_reason == "length":
            self._cut_texts += 1
            self._cut_at = max(self._cut_at, len(result.ids))


class ScoreTask(Task):
    FIELDS = ("target",)

    def check(self, rows: Sequence[Row]) -> None:
        for scores in self._calls(rows):
            scores.close()

    def run(self, rows: Sequence[Row], progress: Progress) -> Iterator[str]:
        scores = itertools.chain.from_iterable(self._calls(rows))
        for done, (scored, row) in enumerate(zip(scores, rows), 1):
            yield self._format(row, scored, [f"{scored.score:.4f}"])
            progress(done)

    def _calls(self, rows: Sequence[Row]) -> Iterator[abc.Generator[Scored, None, None]]:
        """Splits the rows into scoring calls, which have targets for all inputs or for none."""
        groups = [list(g) for _, g in itertools.groupby(rows, lambda row: "target" in row.fields)]
        for group in groups or [[]]:  # a call without inputs checks the options
            inputs, options = call_arguments(group, self._arguments.options, chat=False)
            targets = options.pop("target", None)
            yield self._generator.iter_scores(inputs, targets, **options)
