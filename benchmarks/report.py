"""Results as Markdown tables. Every ratio is a ratio of medians."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from statistics import geometric_mean, median
from typing import Any

from benchmarks.engines import COMPARISONS, ENGINES

Results = Mapping[str, Any]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _mb(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def share_of_limit(result: Results) -> float:
    return float(median(result["limits"]) / median(result["seconds"]))


def _speed(speed: Results) -> str:
    workloads = speed["workloads"]
    names = [name for name in ENGINES if any(name in own for own in workloads.values())]

    def row(label: str, figure: Callable[..., float], form: str, *engines: str) -> list[str]:
        """`figure` of the engines' results in each workload, then its geometric mean."""
        values = {
            workload: figure(*(own[name] for name in engines))
            for workload, own in workloads.items()
            if all(name in own for name in engines)
        }
        cells = [form.format(values[name]) if name in values else "" for name in workloads]
        whole = len(values) == len(workloads)
        return [label, *cells, form.format(geometric_mean(values.values())) if whole else ""]

    def time(result: Results) -> float:
        return float(median(result["seconds"]))

    times = [row(ENGINES[name].label, time, "{:.3f}", name) for name in names]
    times.append(row("Limit", lambda own: median(own["limits"]), "{:.3f}", names[0]))
    ratios = [
        row(
            f"{ENGINES[a].label} against {ENGINES[b].label}",
            lambda x, y: time(y) / time(x),
            "{:.2f}",
            a,
            b,
        )
        for a, b in COMPARISONS
        if a in names and b in names
    ]
    shares = [row(ENGINES[name].label, share_of_limit, "{:.0%}", name) for name in names]
    columns, peak = [*workloads, "Geometric mean"], speed["peak"]
    parts = [
        f"The machine reads {peak['bytes_per_second'] / 1e9:.0f} GB/s and computes "
        f"{peak['flops'] / 1e9:.0f} GFLOP/s.",
        _table(["Seconds", *columns], times),
        _table(["Times as fast", *columns], ratios) if ratios else "",
        _table(["Share of the limit", *columns], shares),
        _settings(workloads),
        _agreement(workloads),
    ]
    return "\n\n".join(filter(None, parts))


def _settings(workloads: Results) -> str:
    chosen = [
        f"{name} `{' '.join(map('='.join, own['ctranslate2']['setting'].items())) or 'default'}`"
        for name, own in workloads.items()
        if "ctranslate2" in own
    ]
    return f"CTranslate2's best setting: {', '.join(chosen)}." if chosen else ""


def _agreement(workloads: Results) -> str:
    counts = [
        r["same_rows"] for own in workloads.values() for r in own.values() if "same_rows" in r
    ]
    if not counts:
        return ""
    same, compared = map(sum, zip(*counts))
    return f"The other engines gave `Generator`'s tokens in {same} of the {compared} rows compared."


def _loading(models: Results) -> str:
    rows = []
    for name, loads in models.items():
        ours, theirs = (median(load["seconds"] for load in own) for own in loads.values())
        weights, resident, peak = (
            max(load[key] for load in loads["generator"])
            for key in ("weight_bytes", "resident", "peak")
        )
        memory = (weights, resident, 1.15 * weights + 150e6, peak, 2.2 * weights)
        rows.append(
            [name, f"{ours:.2f}", f"{theirs:.2f}", f"{ours / theirs:.2f}", *map(_mb, memory)]
        )
    times = ["`load`, s", "CTranslate2, s", "Ratio"]
    return _table(["Model", *times, "Weights, MB", "Resident", "Bound", "Peak", "Bound"], rows)


def _cache(cases: list[Results]) -> str:
    return _table(
        ["Length limit", "Tokens", "Their keys and values, MB", "Cache", "Growth of the process"],
        (
            [str(case["limit"]), f"{case['tokens']:,}"]
            + [_mb(case[key]) for key in ("needed", "cache", "growth")]
            for case in cases
        ),
    )


def _processors(result: Results) -> str:
    steps = {name: median(own) / result["steps"] for name, own in result["seconds"].items()}
    return _table(
        ["Processor", "ms a step", "Added"],
        ([name, f"{1e3 * s:.2f}", f"{s / steps['none'] - 1:+.1%}"] for name, s in steps.items()),
    )


def _score(result: Results) -> str:
    ours, theirs = map(median, result["seconds"].values())
    return _table(
        ["`score`, s", "CTranslate2, s", "Times as fast", "Growth, MB", "The batch's logits, MB"],
        [
            [f"{value:.2f}" for value in (ours, theirs, theirs / ours)]
            + [_mb(result["growth"]), _mb(result["all_logits"])]
        ],
    )


def _ragged(result: Results) -> str:
    together, long, short = (median(result[name]) for name in ("together", "long", "short"))
    return _table(
        ["Together, s", "The long row, s", "The short rows, s", "Together over the sum"],
        [[f"{value:.2f}" for value in (together, long, short, together / (long + short))]],
    )


def _machine(machine: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return (
        f"{machine['cpu']} with {machine['vectors']}, {machine['threads']} threads, "
        f"{machine['rounds']} rounds. {versions}."
    )


_RENDERERS: dict[str, Callable[[Any], str]] = {
    "machine": _machine,
    "speed": _speed,
    "loading": _loading,
    "cache": _cache,
    "processors": _processors,
    "score": _score,
    "ragged": _ragged,
}


def tables(results: Results) -> dict[str, str]:
    return {name: render(results[name]) for name, render in _RENDERERS.items() if name in results}


def fill(page: str, regions: Mapping[str, str]) -> str:
    """`page`, with each text between `<!-- name -->` and `<!-- /name -->`."""
    for name, text in regions.items():
        found = re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not found:
            raise ValueError(f"the page has no region <!-- {name} --> ... <!-- /{name} -->")
        page = f"{page[: found.start(1)]}\n{text}\n{page[found.end(1) :]}"
    return page
