"""`generate`, `score` and `bench`. Each returns the exit status."""

from __future__ import annotations

import contextlib
import itertools
import secrets
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path

from fast_generation.cli.bad_rows import add_flags, counted_from, mark_bad_rows, portions, run_rows
from fast_generation.cli.bench import compare
from fast_generation.cli.bench import table as bench_table
from fast_generation.cli.bench.trial import Workload
from fast_generation.cli.files.lines import Row
from fast_generation.cli.files.output import Output
from fast_generation.cli.files.records import Source
from fast_generation.cli.files.resuming import Resumption
from fast_generation.cli.flags import UsageError
from fast_generation.cli.tasks import GenerateTask, ScoreTask, Task, call_arguments
from fast_generation.common.terminal import ProgressBar, notice
from fast_generation.errors import InputName, InvalidArgumentError
from fast_generation.loading import load
from fast_generation.results import to_json

_REFUSED, _SOME_ROWS_BAD = 1, 3


def generate(arguments: Namespace) -> int:
    return (_run_texts if arguments.texts else _run_file)(GenerateTask, arguments)


def score(arguments: Namespace) -> int:
    return (_run_texts if arguments.texts else _run_file)(ScoreTask, arguments)


def bench(arguments: Namespace) -> int:
    name, rows = "", [Row(None, text) for text in arguments.texts or bench_table.TEXTS]
    if arguments.input:
        with _source(arguments, GenerateTask.FIELDS) as source:
            name, rows = source.name, list(source)
    if bad := next((row for row in rows if row.fault), None):
        raise ValueError(f"line {bad.line} of {name}: {bad.fault}")
    if not rows:
        raise ValueError("there is nothing to measure; leave out --input for the built-in texts")
    rows = list(add_flags(rows, arguments, bench_table.SEED))
    options, size = bench_table.DEFAULT_OPTIONS | arguments.options, arguments.batch_size
    batches = {
        i: call_arguments(rows[i : i + size], options, arguments.chat)
        for i in range(0, len(rows), size)
    }
    loading = dict(arguments.load)
    precisions = loading.pop("precision", None)
    workload = Workload(arguments.model, loading, batches, arguments.rounds)
    with Output(arguments.output) as output, _with_line_numbers(rows, name):
        for index, report in enumerate(compare(workload, precisions)):
            if index == 0 and not arguments.json:
                output.write(bench_table.heading(report))
            output.write(to_json(report) + "\n" if arguments.json else bench_table.line(report))
    return 0


def _run_texts(kind: type[Task], arguments: Namespace) -> int:
    """Runs the texts of the command line. If one is refused, none is run."""
    texts = (Row(None, text) for text in arguments.texts)
    with Output(arguments.output) as output:
        task = kind(load(arguments.model, **arguments.load), arguments)
        rows = list(add_flags(texts, arguments, task.exported.get("seed", secrets.randbits(63))))
        to_terminal = not (arguments.output or arguments.json) and sys.stdout.isatty()
        if to_terminal and isinstance(task, GenerateTask) and (pieces := task.stream(rows)):
            for piece in pieces:
                output.write(piece)
        else:
            with ProgressBar(len(rows)) as bar:
                for text in task.run(rows, bar.update):
                    with bar.lifted():
                        output.write(text)
    task.finish()
    return 0


class _RowCounter:
    """Counts the rows, and reports each bad one on stderr."""

    def __init__(self, source: str) -> None:
        self._source = source
        self.rows = self.bad = 0

    def good(self, rows: Sequence[Row]) -> list[Row]:
        for row in rows:
            if row.fault:
                self.bad += 1
                notice(f"error: line {row.line} of {self._source}: {row.fault}")
        return [row for row in rows if not row.fault]


def _run_file(kind: type[Task], arguments: Namespace) -> int:
    with _source(arguments, kind.FIELDS) as source, Output(arguments.output) as output:
        resumption, counter = Resumption(output, arguments, source.digest), _RowCounter(source.name)
        later = iter(source)
        first = next(portions(later), [])  # so that a bad pipe is refused before the model loads
        generator = load(arguments.model, **arguments.load)
        resumption.check_model(generator)
        task = kind(generator, arguments)
        task.check([])
        lines_each, seed = task.lines_each(), task.exported.get("seed", resumption.seed)
        with ProgressBar(source.count) as bar:
            for portion in portions(add_flags(itertools.chain(first, later), arguments, seed)):
                counter.rows += len(portion)
                good = counter.good(mark_bad_rows(portion, task, source.name))
                if not (missing := counter.good(resumption.unfinished(good, lines_each))):
                    continue
                resumption.begin()
                progress = counted_from(counter.rows - len(missing), bar.update)
                for row, text in run_rows(missing, task, progress):
                    counter.good([row])
                    with bar.lifted():
                        resumption.write(row, text, lines_each)
        if counter.rows and counter.bad == counter.rows:
            return _REFUSED
        resumption.finish(rows_left_out=counter.bad > 0)
    task.finish()
    if not counter.rows:
        notice(f"{source.name} holds no prompt")
    for remark in source.notices.values():
        notice(remark)
    if counter.bad:
        notice(f"{counter.bad} of {counter.rows} rows got no result")
    return _SOME_ROWS_BAD if counter.bad else 0


def _source(arguments: Namespace, fields: Sequence[str]) -> Source:
    paths = ("/dev/stdin" if arguments.input in (None, "-") else arguments.input, arguments.output)
    if all(path and Path(path).is_file() for path in paths) and Path(paths[0]).samefile(paths[1]):
        raise UsageError(
            f"--output {arguments.output} would overwrite the input; name another file"
        )
    return Source(arguments, fields)


@contextlib.contextmanager
def _with_line_numbers(rows: Sequence[Row], source: str) -> Iterator[None]:
    """Rewrites "input 7" in an error as that input's line in the file."""

    def with_line(name: InputName) -> str:
        line = rows[name.index].line
        return f"{name.lead}line {line} of {source}" if line else str(name)

    try:
        yield
    except InvalidArgumentError as error:
        raise ValueError(error.describe(with_line)) from None
