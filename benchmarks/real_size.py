"""Times long prompts, chat and larger models in int8, and what our prefix cache saves and costs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict
from functools import partial
from subprocess import CalledProcessError
from typing import Any

from benchmarks.engines import REAL_SIZE_ENGINES, ours
from benchmarks.limits import Peak, limit_seconds, probe
from benchmarks.preparation import openvino_version
from benchmarks.processes import Worker, WorkerError, say
from benchmarks.real_size_workloads import RealSizeWorkload, UnseenText, reference
from benchmarks.rounds import (
    Part,
    Reply,
    Run,
    alternate_with_probe,
    back_and_forth,
    best_workers,
    seconds,
    start,
)
from benchmarks.workloads import Batch, Model, Search

_PREFIX_CACHE_WORKLOADS = ("prompt-2k", "chat", "crowd")


def perform(workload: RealSizeWorkload, worker: Worker, text: Batch, stream: bool = False) -> Reply:
    """Makes the workload's calls on `text`. The reply's value has the new ids of every turn's rows.

    With `stream`, its "first_token" has each turn's seconds until the first token.
    """
    stream = stream or workload.steps_only
    search = asdict(Search(workload.new_tokens))
    rows = [row[: workload.length] for row in text]
    total: Reply = {"seconds": 0.0, "value": [], "first_token": []}
    for turn in range(workload.turns):
        begin = workload.length + turn * workload.added
        rows = [row + own[begin : begin + workload.added] for row, own in zip(rows, text)]
        reply = worker.call("stream" if stream else "generate", rows=rows, search=search)
        answers = reply["value"]["ids"] if stream else reply["value"]
        if stream:
            total["first_token"].append(reply["value"]["first_token"])
        total["seconds"] += reply["seconds"]
        total["value"] += answers
        rows = [row + answer for row, answer in zip(rows, answers, strict=True)]
    if workload.steps_only:
        total["seconds"] -= sum(total["first_token"])
    return total


def limit(workload: RealSizeWorkload, peak: Peak) -> float:
    """The limit with one byte for each weight and cached value, and all arithmetic in int8."""

    def call(turn: int, new_tokens: int) -> float:
        lengths = [workload.prompt_length(turn)] * workload.rows
        # The previous turn computed everything but the last token of its answer.
        cached = lengths[0] - workload.added - 1 if turn else 0
        search = Search(new_tokens)
        return limit_seconds(workload.model, search, lengths, peak, 1, value_size=1, cached=cached)

    return sum(
        call(turn, workload.new_tokens) - (call(turn, 1) if workload.steps_only else 0)
        for turn in range(workload.turns)
    )


def parts(run: Run) -> list[Part]:
    models = dict.fromkeys(workload.model for workload in run.real_size)
    return [partial(_measure_model, run, model) for model in models]


def _try(workload: RealSizeWorkload, text: UnseenText, worker: Worker) -> Reply:
    return perform(workload, worker, text.take(workload))


def _warm_up(workloads: Iterable[RealSizeWorkload], text: UnseenText, worker: Worker) -> None:
    for workload in workloads:
        _try(workload.shortened(16), text, worker)


def _measure_model(run: Run, model: Model) -> dict[str, Any]:
    workloads = [workload for workload in run.real_size if workload.model == model]
    workers: dict[str, dict[str, Worker]] = {workload.name: {} for workload in workloads}
    text, chosen = UnseenText(reference(model)), {engine.name for engine in run.engines}
    warm_up = partial(_warm_up, workloads, text)
    with ExitStack() as stack:
        for engine in (engine for engine in REAL_SIZE_ENGINES if engine.name in chosen):
            # The best setting depends on the length, so only a slow engine's trials are shortened.
            divisor = 4 if engine.slow else 1
            trials = {load.name: partial(_try, load.shortened(divisor), text) for load in workloads}
            try:
                best = best_workers(engine, model, run.threads, warm_up, trials, stack)
            except (WorkerError, CalledProcessError) as error:
                run.fail(f"{engine.label} on {model.name}", error)
                continue
            for name, worker in best.items():
                workers[name][engine.name] = worker
        machine = partial(probe, run.threads)
        return {
            load.name: measure_workload(run, load, workers[load.name], text, machine)
            for load in workloads
            if workers[load.name]
        }


def _calls(
    workload: RealSizeWorkload,
    workers: Mapping[str, Worker],
    text: UnseenText,
    stream: bool = False,
) -> dict[str, Callable[[int], Reply]]:
    """Returns each worker's call. In a round, all read the same new text."""
    texts: dict[int, Batch] = {}

    def call(worker: Worker, index: int) -> Reply:
        if index not in texts:
            texts[index] = text.take(workload)
        return perform(workload, worker, texts[index], stream)

    return {name: partial(call, worker) for name, worker in workers.items()}


def _check_lengths(
    run: Run, who: str, workload: RealSizeWorkload, replies: Iterable[Reply]
) -> None:
    expected = [workload.new_tokens] * workload.rows * workload.turns
    for reply in replies:
        run.check_lengths(f"{who} on {workload.name}", reply, expected)


def measure_workload(
    run: Run,
    workload: RealSizeWorkload,
    workers: Mapping[str, Worker],
    text: UnseenText,
    machine: Callable[[int], Reply],
) -> dict[str, Any]:
    say(f"timing {workload.name}")
    engines = [engine for engine in REAL_SIZE_ENGINES if engine.name in workers]
    slow = [engine.name for engine in engines if engine.slow]
    calls = _calls(workload, workers, text)
    replies, readings = alternate_with_probe(calls, machine, run.rounds, slow)
    peak, results = Peak.of(readings), {}
    for engine in engines:
        own = replies[engine.name]
        _check_lengths(run, engine.label, workload, own.values())
        results[engine.name] = result = {
            "seconds": seconds(own),
            "limit": limit(workload, peak),
            "setting": workers[engine.name].setup.label,
        }
        if engine.name != "int8" and "int8" in replies:
            result["same_first_tokens"] = _same_first_tokens(workload, replies["int8"], own)
        if engine.name == "openvino-int8":
            result["version"] = openvino_version()
    return {"peak": asdict(peak), "readings": [r["value"] for r in readings], "engines": results}


def _same_first_tokens(
    workload: RealSizeWorkload, expected: Mapping[int, Reply], own: Mapping[int, Reply]
) -> list[int]:
    """Returns the counts of first turns that begin with our token, and of all first turns.

    Each engine rounds its weights in its own way, so a few differ, and that fails no check.
    """
    same = [
        row[:1] == theirs[:1]
        for index, reply in own.items()
        for row, theirs in zip(expected[index]["value"][: workload.rows], reply["value"])
    ]
    return [sum(same), len(same)]


def prefix_cache_parts(run: Run) -> list[Part]:
    chosen = (load for load in run.real_size if load.name in _PREFIX_CACHE_WORKLOADS)
    return [partial(_measure_prefix_cache, run, workload) for workload in chosen]


def _measure_prefix_cache(run: Run, workload: RealSizeWorkload) -> dict[str, Any]:
    text = UnseenText(reference(workload.model))
    setups = {"on": REAL_SIZE_ENGINES[0].setups[0], "off": ours("int8")}
    with ExitStack() as stack:
        workers = {
            name: stack.enter_context(start(setup, workload.model, run.threads))
            for name, setup in setups.items()
        }
        for worker in workers.values():
            _warm_up([workload], text, worker)
        return {workload.name: compare_prefix_cache(run, workload, workers, text)}


def compare_prefix_cache(
    run: Run, workload: RealSizeWorkload, workers: Mapping[str, Worker], text: UnseenText
) -> dict[str, Any]:
    """Times the workers "on" and "off" in pairs, and checks that they give the same tokens."""
    say(f"timing {workload.name} with and without the prefix cache")
    chat = workload.turns > 1
    # A chat's gain is large, so two pairs show it. The cost is small, and needs many.
    pairs = 2 if chat else 2 * run.rounds
    replies = back_and_forth(_calls(workload, workers, text, stream=chat), pairs)
    ids = {name: [reply["value"] for reply in own.values()] for name, own in replies.items()}
    if ids["on"] != ids["off"]:
        run.problems.append(f"the prefix cache changed the tokens of {workload.name}")
    for name, own in replies.items():
        _check_lengths(run, f"int8 with the prefix cache {name}", workload, own.values())
    return {
        name: {"seconds": seconds(own), "first_token": [r["first_token"] for r in own.values()]}
        for name, own in replies.items()
    }
