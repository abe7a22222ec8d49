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
"""Gets the number of finished inputs, several times a second."""

_ONE_LINE = str.maketrans({"\n": "\\n", "\r": "\\r"})


def call_of(
    rows: Sequence[Row], options: Mapping[str, Any], chat: bool
) -> tuple[list[Any], dict[str, Any]]:
    """The inputs and options of `Generator.generate`."""
    own = {
        name: [row.fields.get(name, options.get(name)) for row in rows]
        for name in {name for row in rows for name in row.fields}
    }
    inputs = [row.input for row in rows]
    if chat:
        inputs = [[{"role": "user", "content": i}] if isinstance(i, str) else i for i in inputs]
    return inputs, {**options, **own}


class Task(ABC):
    FIELDS: tuple[str, ...]
    """What a row may add to its input."""

    def __init__(self, generator: Generator, arguments: Namespace) -> None:
        self._generator, self._arguments = generator, arguments
        defaults = generator.defaults.settings
        self.exported = {name: defaults.value(name) for name in self.FIELDS if name in defaults}
        """An export's own values, which hold where neither a flag nor the row has one."""

    @abstractmethod
    def check(self, rows: Sequence[Row]) -> None:
        """Raises what `run` would refuse, and computes nothing."""

    @abstractmethod
    def run(self, rows: Sequence[Row], progress: Progress) -> Iterator[str]:
        """What is to be written, in the order of `rows`."""

    def lines_each(self) -> int:
        """The lines that a result takes as a rule."""
        return 1

    def finish(self) -> None:  # noqa: B027
        """Says what the user should know about the whole run."""

    def harmless(self, like: Row) -> Row:
        """A row that only the options could get refused."""
        shortest = "a" if self._generator.tokenizer else [0]
        return Row(like.line, shortest, {"target": shortest} if "target" in like.fields else {})

    def _written(self, row: Row, result: Any, lines: Sequence[str]) -> str:
        if self._arguments.json:
            return to_json(result, **{"line": row.line} if row.line else {}) + "\n"
        number = f"{row.line}\t" if self._arguments.line_numbers else ""
        return "".join(f"{number}{line}\n" for line in lines)


class Generation(Task):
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
            yield self._written(row, result, lines or [""])

    def stream(self, rows: Sequence[Row]) -> Iterator[str] | None:
        """The pieces of a lone text as they come; None if these rows or options have none."""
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
        inputs, options = call_of(rows, options, self._arguments.chat)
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


class Scoring(Task):
    FIELDS = ("target",)

    def check(self, rows: Sequence[Row]) -> None:
        for scores in self._passes(rows):
            scores.close()

    def run(self, rows: Sequence[Row], progress: Progress) -> Iterator[str]:
        scores = itertools.chain.from_iterable(self._passes(rows))
        for done, (scored, row) in enumerate(zip(scores, rows), 1):
            yield self._written(row, scored, [f"{scored.score:.4f}"])
            progress(done)

    def _passes(self, rows: Sequence[Row]) -> Iterator[abc.Generator[Scored, None, None]]:
        """A pass has targets for all its inputs or for none. An empty one checks the options."""
        groups = [list(g) for _, g in itertools.groupby(rows, lambda row: "target" in row.fields)]
        for group in groups or [[]]:
            inputs, options = call_of(group, self._arguments.options, chat=False)
            targets = options.pop("target", None)
            yield self._generator.iter_scores(inputs, targets, **options)
