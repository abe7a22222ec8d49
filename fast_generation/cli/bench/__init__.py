"""`fast-generation bench`: speed, memory and agreement with float32, per precision."""

from __future__ import annotations

import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from fast_generation.cli.bench.trial import Trial, Workload, run_trial
from fast_generation.engine import rules
from fast_generation.engine.binding import check_draft, machine_peak
from fast_generation.engine.packing import check_precision
from fast_generation.errors import InvalidArgumentError
from fast_generation.exports.manifest import is_export, verify


@dataclass(frozen=True)
class Report:
    """One precision's figures. docs/reference/cli.md defines them."""

    precision: str
    cache_precision: str
    prefix_cache: int
    draft: str | None
    device: str
    isa: str
    threads: int
    tokens: int
    tokens_per_second: float
    first_token_seconds: float
    load_seconds: float
    weight_bytes: int
    memory_bytes: int
    share_of_limit: float
    compared_tokens: int
    same_top_token: float | None
    same_output: float | None


def compare(workload: Workload, precisions: Sequence[str] | None) -> Iterator[Report]:
    """Yields a report per precision as it is measured. float32, the reference, comes first.

    With None, every precision is measured. An export has only its own.
    """
    if is_export(workload.model):
        precisions = [_exported_precision(workload.model, precisions or ())]
    else:
        precisions = list(dict.fromkeys(["float32", *(precisions or rules.precisions())]))
    if "calibration" in workload.load and "int4" not in precisions:
        raise ValueError("--calibration applies only to int4; add that to --precision")
    for precision in precisions:
        check_precision(precision)
        check_draft(workload.load.get("draft", "auto"), precision)
    reference = _in_fresh_process(workload, precisions[0], None)
    peak = machine_peak(reference.info["threads"])
    yield _report(reference, reference, peak)
    for precision in precisions[1:]:
        yield _report(_in_fresh_process(workload, precision, reference.outputs), reference, peak)


def _exported_precision(folder: str, asked: Sequence[str]) -> str:
    own = str(verify(Path(folder).expanduser())["model"]["precision"])
    if set(asked) - {own}:
        raise ValueError(
            f"{folder} is an export, whose weights are in {own} alone; leave out --precision, "
            "or compare precisions on the model that it was made from"
        )
    return own


def _report(trial: Trial, reference: Trial, peak: tuple[float, float]) -> Report:
    bytes_per_second, flops = peak
    limit = sum(max(size / bytes_per_second, work / flops) for size, work in trial.passes)
    same = [ours == theirs for ours, theirs in zip(trial.outputs, reference.outputs, strict=True)]
    agreeing = np.equal(trial.top_tokens, reference.top_tokens)
    compared = reference.info["precision"] == "float32"
    return Report(
        **trial.info,
        tokens=trial.tokens,
        tokens_per_second=trial.tokens / trial.seconds,
        first_token_seconds=trial.first_token_seconds,
        load_seconds=trial.load_seconds,
        memory_bytes=trial.memory_bytes,
        share_of_limit=limit / trial.seconds,
        compared_tokens=len(agreeing) if compared else 0,
        same_top_token=float(np.mean(agreeing)) if compared else None,
        same_output=float(np.mean(same)) if compared else None,
    )


def _in_fresh_process(workload: Workload, precision: str, forced: list[list[int]] | None) -> Trial:
    """Runs a trial in a new process, so that its memory figure includes no other precision."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_child, args=(sender, workload, precision, forced))
    process.start()
    sender.close()
    try:
        outcome = receiver.recv()
    except EOFError:
        process.join()
        raise RuntimeError(
            f"the process that measured {precision} ended with status {process.exitcode}; "
            "the model may not fit in memory"
        ) from None
    finally:
        process.kill()
        process.join()
        receiver.close()
    if isinstance(outcome, Trial):
        return outcome
    raise outcome


def _child(
    sender: Connection, workload: Workload, precision: str, forced: list[list[int]] | None
) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    try:
        sender.send(run_trial(workload, precision, forced))
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        plain = ValueError(str(error) or type(error).__name__)
        sender.send(error if isinstance(error, InvalidArgumentError) else plain)
