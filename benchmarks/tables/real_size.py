"""The tables of the real-size workloads, and of what the prefix cache saves and costs."""

from __future__ import annotations

from collections.abc import Callable
from statistics import geometric_mean, median

from benchmarks.engines import REAL_SIZE_ENGINES
from benchmarks.real_size_workloads import REAL_SIZE
from benchmarks.tables.costs import added
from benchmarks.tables.markdown import Results, paragraphs, table
from benchmarks.tables.speed import machine, settings, time

_OURS, *_PEERS = REAL_SIZE_ENGINES


def _in_order(results: Results) -> Results:
    return {load.name: results[load.name] for load in REAL_SIZE if load.name in results}


def render(results: Results) -> str:
    results = _in_order(results)
    columns: dict[str, tuple[dict[str, float], str]] = {}

    def add(title: str, form: str, figure: Callable[..., float], *engines: str) -> None:
        """Adds a column of `figure`, which gets the results of `engines` on each workload."""
        figures = {
            name: figure(*(own["engines"][engine] for engine in engines))
            for name, own in results.items()
            if set(engines) <= set(own["engines"])
        }
        if figures:
            if len(figures) == len(results) > 1:
                figures[mean] = geometric_mean(figures.values())
            columns[title] = figures, form

    mean = f"Geometric mean of {len(results)}"
    for engine in REAL_SIZE_ENGINES:
        add(f"{engine.label}, s", "{:.2f}", time, engine.name)
    for peer in _PEERS:
        title = f"Times as fast as {peer.label.split()[0]}"
        add(title, "{:.2f}", lambda own, other: time(other) / time(own), _OURS.name, peer.name)
    add("Our share of the limit", "{:.0%}", lambda own: own["limit"] / time(own), _OURS.name)
    rows = (
        [name, *(form.format(own[name]) if name in own else "" for own, form in columns.values())]
        for name in (*results, mean)
        if any(name in own for own, _ in columns.values())
    )
    return paragraphs(
        table(["Workload", *columns], rows),
        machine(results),
        settings(results),
        _agreement(results),
    )


def _agreement(results: Results) -> str:
    sentences = []
    for peer in _PEERS:
        found = [own["engines"].get(peer.name, {}) for own in results.values()]
        if counts := [own["same_first_tokens"] for own in found if "same_first_tokens" in own]:
            same, compared = map(sum, zip(*counts))
            versions = ", ".join(sorted({own["version"] for own in found if "version" in own}))
            who = f"{peer.label} ({versions})" if versions else peer.label
            sentences.append(f"{who} began with our token in {same} of {compared} rows.")
    return " ".join(sentences)


def prefix_cache(results: Results) -> str:
    costs = (
        [name, f"{time(own['off']):.2f}", *added(own["on"]["seconds"], own["off"]["seconds"])]
        for name, own in _in_order(results).items()
        if name != "chat"
    )
    return paragraphs(
        _first_tokens(results["chat"]) if "chat" in results else "",
        table(["Nothing to reuse", "Cache off, s", "Pairs", "Time added", "Quartiles"], costs),
    )


def _first_tokens(chat: Results) -> str:
    on, off = (list(map(median, zip(*chat[name]["first_token"]))) for name in ("on", "off"))
    turns = [f"Turn {turn}" for turn in range(1, len(on) + 1)]
    for times in (on, off):
        times.append(sum(times[1:]) / len(times[1:]))
    return table(
        ["chat, first token", *turns, f"Mean of 2 to {len(turns)}"],
        [
            ["Cache on, s", *(f"{seconds:.3f}" for seconds in on)],
            ["Cache off, s", *(f"{seconds:.3f}" for seconds in off)],
            ["Times as fast", *(f"{slow / fast:.1f}" for fast, slow in zip(on, off))],
        ],
    )


def prediction(results: Results) -> str:
    plain = median(results["none"])
    return table(
        ["Every tenth token is", "No prediction, s", "With it, s", "Times as fast"],
        (
            [fault, f"{plain:.2f}", f"{median(own):.2f}", f"{plain / median(own):.2f}"]
            for fault, own in results.items()
            if fault != "none"
        ),
    )
