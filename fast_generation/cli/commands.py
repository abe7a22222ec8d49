"""`generate`, `score` and `bench`."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import math
import secrets
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from fast_generation import running
from fast_generation.bench import PRECISIONS, compare
from fast_generation.bench.trial import Workload
from fast_generation.cli import bench as bench_table
from fast_generation.cli.flags import UsageError
from fast_generation.cli.records import Records, read_records
from fast_generation.cli.terminal import ProgressBar, notice, writer
from fast_generation.engine import Engine
from fast_generation.loading import load
from fast_generation.request import Request
from fast_generation.results import Result

Write = Callable[[str], None]

_GENERATION_COLUMNS = ("prefix", "title", "seed")
_ONE_LINE = str.maketrans({"\n": "\\n", "\r": "\\r"})


def _request_of(
    records: Records, arguments: Namespace, defaults: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The inputs and options of `Generator.generate`."""
    options, inputs = defaults | arguments.options, records.inputs
    first_seed = options.get("seed", secrets.randbits(63))
    for name in records.columns:
        options[name] = records.column(name, options.get(name))
    if "seed" in records.columns:
        own = records.columns["seed"]
        options["seed"] = [own.get(i, _nth_seed(first_seed, i)) for i in range(len(inputs))]
    if arguments.chat:
        inputs = [[{"role": "user", "content": i}] if isinstance(i, str) else i for i in inputs]
    return inputs, options


def generate(arguments: Namespace) -> None:
    records = _records(arguments, _GENERATION_COLUMNS)
    inputs, options = _request_of(records, arguments, {})
    with writer(arguments.output) as write, _located(records):
        generator = load(arguments.model, **arguments.load)
        request = generator._request(inputs, options)
        to_terminal = sys.stdout.isatty() and not (arguments.output or arguments.json)
        if to_terminal and arguments.texts and _can_stream(request):
            results = _streamed(generator._engine, request, write)
        else:
            results = _printed(generator._engine, request, write, arguments)
        cut = [len(result.ids) for result in results if result.finish_reason == "length"]
    if cut and request.default_limit:
        what = "the text" if len(inputs) == 1 else f"{len(cut)} of {len(inputs)} texts"
        notice(f"the default limit cut {what} at {max(cut)} tokens; raise it with --max-new-tokens")


def score(arguments: Namespace) -> None:
    records = _records(arguments, ("target",))
    targets = arguments.target
    if "target" in records.columns:
        if targets:
            raise UsageError(f"{records.source} has targets of its own; leave out --target")
        targets = records.column("target", None)
    with writer(arguments.output) as write, _located(records):
        generator = load(arguments.model, **arguments.load)
        scores = generator._pass(records.inputs, targets, arguments.options).scores(
            generator._engine
        )
        with ProgressBar(len(records.inputs)) as bar:
            for done, scored in enumerate(scores, 1):
                with bar.lifted():
                    write(_json_line(scored) if arguments.json else f"{scored.score:.4f}\n")
                bar.update(done)


def bench(arguments: Namespace) -> None:
    if arguments.texts or arguments.input:
        records = _records(arguments, _GENERATION_COLUMNS)
    else:
        records = Records(list(bench_table.TEXTS))
    if not records.inputs:
        raise ValueError("there is nothing to measure; leave out --input for the built-in texts")
    inputs, options = _request_of(records, arguments, bench_table.DEFAULT_OPTIONS)
    loading = dict(arguments.load)
    precisions = loading.pop("precision", PRECISIONS)
    workload = Workload(
        arguments.model, loading, inputs, options, arguments.batch_size, arguments.rounds
    )
    with writer(arguments.output) as write, _located(records):
        for index, report in enumerate(compare(workload, precisions)):
            if index == 0 and not arguments.json:
                write(bench_table.heading(report))
            write(_json_line(report) if arguments.json else bench_table.line(report))


def _nth_seed(seed: Any, index: int) -> Any:
    if not isinstance(seed, int):
        raise UsageError(f"--seed is {seed}; beside seeds in the input it must be one integer")
    return seed + index


def _records(arguments: Namespace, columns: Sequence[str]) -> Records:
    if arguments.texts:
        if arguments.input:
            raise UsageError("both TEXT and --input are given; pass one of them")
        return Records(arguments.texts)
    if not arguments.input and sys.stdin.isatty():
        raise UsageError("there is no prompt; pass TEXT or --input FILE, or pipe lines in")
    paths = (arguments.input, arguments.output)
    if all(path and Path(path).is_file() for path in paths) and Path(paths[0]).samefile(paths[1]):
        raise UsageError(f"--output {arguments.output} would overwrite --input; name another file")
    records = read_records(arguments.input or "-", columns)
    if not records.inputs:
        notice(f"{records.source} holds no prompt")
    elif blank := records.lines[-1] - len(records.lines):
        notice(f"blank lines skipped in {records.source}: {blank}")
    return records


@contextlib.contextmanager
def _located(records: Records) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        raise ValueError(records.locate(str(error))) from None


def _can_stream(request: Request) -> bool:
    alone = len(request.inputs) == request.options.get("num_return_sequences", 1) == 1
    has_text = request.layout.tokenizer is not None
    return alone and has_text and request.options["task"] in ("greedy", "sample")


def _streamed(engine: Engine, request: Request, write: Write) -> Iterator[Result]:
    pieces = running.pieces(engine, request)
    try:
        while True:
            write(next(pieces))
    except StopIteration as end:
        write("\n")
        yield end.value


def _printed(
    engine: Engine, request: Request, write: Write, arguments: Namespace
) -> Iterator[Result]:
    with ProgressBar(len(request.inputs)) as bar:
        for result in running.results(engine, request, bar.update):
            with bar.lifted():
                write(_json_line(result) if arguments.json else _lines(result, not arguments.texts))
            yield result


def _lines(result: Result, one_line_each: bool) -> str:
    texts = [" ".join(map(str, h.ids)) if h.text is None else h.text for h in result.hypotheses]
    return "".join(f"{t.translate(_ONE_LINE) if one_line_each else t}\n" for t in texts or [""])


def _json_line(result: Any) -> str:
    return json.dumps(_finite(dataclasses.asdict(result)), ensure_ascii=False) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity, which is the log-probability of a token that the model masks."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
