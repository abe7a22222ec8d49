"""One precision's measurement, in the calling process."""

from __future__ import annotations

import dataclasses
import mmap
import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fast_generation.cli.bench.limit import Cost, least_passes
from fast_generation.engine import Engine, Input, Output
from fast_generation.loading import load
from fast_generation.runtime.windows import numbered_from


@dataclass(frozen=True)
class Workload:
    model: str
    load: dict[str, Any]
    """The arguments of `load`, but for the precision."""
    inputs: list[Any]
    options: dict[str, Any]
    batch_size: int
    rounds: int


@dataclass(frozen=True)
class Trial:
    info: dict[str, Any]
    load_seconds: float
    memory_bytes: int
    tokens: int
    seconds: float
    first_token_seconds: float
    passes: list[Cost]
    outputs: list[list[int]]
    """Each input's first hypothesis."""
    top_tokens: list[int]


class _Timed(NamedTuple):
    outputs: list[Output]
    seconds: float
    first_token_seconds: float


def run_trial(workload: Workload, precision: str, forced: list[list[int]] | None) -> Trial:
    """Top tokens are taken along `forced`, or without it along this precision's own outputs."""
    begin = time.perf_counter()
    generator = load(workload.model, **workload.load, precision=precision)
    load_seconds = time.perf_counter() - begin

    engine, request = generator._engine, generator._request(workload.inputs, workload.options)
    rows, size = [request.row(index) for index in range(len(request.inputs))], workload.batch_size
    batches = {start: rows[start : start + size] for start in range(0, len(rows), size)}
    engine.run(batches[0], request.options)  # builds the draft and the screen
    rounds = [
        [_time(engine, start, batch, request.options) for start, batch in batches.items()]
        for _ in range(workload.rounds)
    ]
    memory_bytes = int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    hypotheses = [output.hypotheses for timed in rounds[0] for output in timed.outputs]
    tokens = sum(len(hypothesis.ids) for own in hypotheses for hypothesis in own)
    if not tokens:
        raise ValueError("these options generate no token, so there is nothing to measure")
    outputs = [own[0].ids if own else [] for own in hypotheses]
    return Trial(
        info=generator.info,
        load_seconds=load_seconds,
        memory_bytes=memory_bytes,
        tokens=tokens,
        seconds=statistics.median(sum(timed.seconds for timed in own) for own in rounds),
        first_token_seconds=statistics.median(t.first_token_seconds for own in rounds for t in own),
        passes=[
            cost
            for batch, timed in zip(batches.values(), rounds[0], strict=True)
            for cost in least_passes(engine.model, batch, timed.outputs, request.options)
        ],
        outputs=outputs,
        top_tokens=[
            token
            for row, ids in zip(rows, forced or outputs, strict=True)
            if ids
            for token in _top_tokens(engine, row, ids, request.options)
        ],
    )


def _time(engine: Engine, start: int, batch: Sequence[Input], options: Mapping[str, Any]) -> _Timed:
    begin = time.perf_counter()
    with numbered_from(start), engine.submit(batch, options) as job:
        while not job.advance(each_step=True):
            output = job.read(0)
            if output.done or any(len(h.ids) > len(batch[0].prefix) for h in output.hypotheses):
                break
        first = time.perf_counter()
        job.wait()
        outputs = [job.read(index) for index in range(job.size)]
    return _Timed(outputs, time.perf_counter() - begin, first - begin)


def _top_tokens(
    engine: Engine, row: Input, ids: list[int], options: Mapping[str, Any]
) -> list[int]:
    """The likeliest token at each place of the output, and of a decoder-only model's prompt."""
    spec = engine.model.spec
    row = dataclasses.replace(row, prefix=ids, max_new_tokens=None, min_new_tokens=None)
    if spec.kind == "decoder":
        row = Input([*row.tokens, *ids[:-1]])
    context = {name: options.get(name) for name in ("decoder_start_token_id", "static_prompt")}
    with engine.submit([row], {"task": "forward", **context}) as job:
        job.wait()
        logits = job.take_values(0).reshape(len(row.prefix or row.tokens), -1)
    return list(logits.argmax(axis=1).tolist())
