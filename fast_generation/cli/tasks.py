"""What `generate` and `score` do with rows: check them, run them, and write the results as text."""

from __future__ import annotations

import dataclasses
import itertools
import json
import math
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fast_generation.cli.files.lines import Row
from fast_generation.common.terminal import notice
from fast_generation.generator import Generator
from fast_generation.results import Result
from fast_generation.runtime import submission as running
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.scoring import ScoringCall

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


def json_line(result: Any, line: int | None = None) -> str:
    fields = ({"line": line} if line else {}) | dataclasses.asdict(result)
    return json.dumps(_finite(fields), ensure_ascii=False) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the log-probability of a token that the model masks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


class Task(ABC):
    FIELDS: tuple[str, ...]
    """What a row may add to its input."""

    def __init__(self, generator: Generator, arguments: Namespace) -> None:
        self._generator, self._arguments = generator, arguments
        self._engine = generator._engine
        defaults = generator._defaults.options
        self.exported = {name: defaults[name] for name in self.FIELDS if name in defaults}
        """An export's own values, which hold where neither a flag nor the row has one."""

    @abstractmethod
    def check(self, rows: Sequence[Row]) -> None:
        """Raises what `run` would refuse, and computes nothing."""

    @abstractmethod
    def run(self, rows: Sequence[Row], progress: running.Progress) -> Iterator[str]:
        """What is to be written, in the order of `rows`."""

    def lines_each(self) -> int:
        """The lines that a result takes as a rule."""
        return 1

    def finish(self) -> None:  # noqa: B027
        """Says what the user should know about the whole run."""

    def harmless(self, like: Row) -> Row:
        """A row that only the options could get refused."""
        shortest = "a" if self._generator._layout.tokenizer else [0]
        return Row(like.line, shortest, {"target": shortest} if "target" in like.fields else {})

    def _written(self, row: Row, result: Any, lines: Sequence[str]) -> str:
        if self._arguments.json:
            return json_line(result, row.line)
        number = f"{row.line}\t" if self._arguments.line_numbers else ""
        return "".join(f"{number}{line}\n" for line in lines)


class Generation(Task):
    FIELDS = ("prefix", "title", "seed")
    _texts = _cut_texts = _cut_at = 0

    def check(self, rows: Sequence[Row]) -> None:
        running.check(self._engine, self._request(rows))

    def run(self, rows: Sequence[Row], progress: running.Progress) -> Iterator[str]:
        request = self._request(rows)
        for result, row in zip(running.results(self._engine, request, progress), rows):
            self._count(request, result)
            texts = [
                " ".join(map(str, each.ids)) if each.text is None else each.text
                for each in result.hypotheses
            ]
            lines = [text.translate(_ONE_LINE) for text in texts] if row.line else texts
            yield self._written(row, result, lines or [""])

    def stream(self, rows: Sequence[Row]) -> Iterator[str] | None:
        """The pieces of a lone text as they come; None if these rows or options have none."""
        request = self._request(rows)
        alone = len(rows) == request.options.get("num_return_sequences", 1) == 1
        if not (alone and request.layout.tokenizer):
            return None
        return self._pieces(request) if request.options["task"] in ("greedy", "sample") else None

    def lines_each(self) -> int:
        count: int = self._request([]).options.get("num_return_sequences", 1)
        return 1 if self._arguments.json else count

    def finish(self) -> None:
        if self._cut_texts:
            what = "the text" if self._texts == 1 else f"{self._cut_texts} of {self._texts} texts"
            notice(
                f"the default limit cut {what} at {self._cut_at} tokens; "
                "raise it with --max-new-tokens"
            )

    def _request(self, rows: Sequence[Row]) -> PreparedCall:
        options = self.exported | self._arguments.options | {"seed": None}  # each row has its own
        return self._generator._request(*call_of(rows, options, self._arguments.chat))

    def _pieces(self, request: PreparedCall) -> Iterator[str]:
        self._count(request, (yield from running.pieces(self._engine, request)))
        yield "\n"

    def _count(self, request: PreparedCall, result: Result) -> None:
        self._texts += 1
        if request.default_limit and result.finish_reason == "length":
            self._cut_texts += 1
            self._cut_at = max(self._cut_at, len(result.ids))


class Scoring(Task):
    FIELDS = ("target",)

    def check(self, rows: Sequence[Row]) -> None:
        for scoring in self._passes(rows):
            scoring.check(self._engine)

    def run(self, rows: Sequence[Row], progress: running.Progress) -> Iterator[str]:
        scores = (scored for each in self._passes(rows) for scored in each.scores(self._engine))
        for done, (scored, row) in enumerate(zip(scores, rows), 1):
            yield self._written(row, scored, [f"{scored.score:.4f}"])
            progress(done)

    def _passes(self, rows: Sequence[Row]) -> Iterator[ScoringCall]:
        """A pass has targets for all its inputs or for none. An empty one checks the options."""
        groups = [list(g) for _, g in itertools.groupby(rows, lambda row: "target" in row.fields)]
        for group in groups or [[]]:
            inputs, options = call_of(group, self._arguments.options, chat=False)
            targets = options.pop("target", None)
            yield self._generator._pass(inputs, targets, options)
