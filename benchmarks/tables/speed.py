"""The tables of the workloads' times and of their ratios. Every ratio is a ratio of medians."""

from __future__ import annotations

from collections.abc import Callable
from statistics import geometric_mean, median

from benchmarks.engines import ENGINES, FIVE, SIX
from benchmarks.tables.markdown import Results, paragraphs, table

# Each engine of ours, with the one that it is compared with.
_COMPARISONS = (
    ("float32", "ctranslate2"),
    ("float32-avx2", "ctranslate2-avx2"),
    ("draft", "ctranslate2"),
    ("draft", "float32"),
    ("bfloat16", "float32"),
    ("int8", "ctranslate2-int8"),
    ("int8", "llama.cpp-q8_0"),
    ("int4", "llama.cpp-q4_0"),
    ("accelerate", "paddlenlp"),
)

Figures = dict[str, float]
"""A figure for each workload that has one."""


def time(result: Results) -> float:
    return float(median(result["seconds"]))


def render(speed: Results) -> str:
    speed = {name: speed[name] for name in SIX if name in speed}

    def by_engine(figure: Callable[[Results], float]) -> dict[str, Figures]:
        return {
            engine.label: {
                workload: figure(own["engines"][name])
                for workload, own in speed.items()
                if name in own["engines"]
            }
            for name, engine in ENGINES.items()
        }

    def by_workload(title: str, rows: dict[str, Figures], form: str) -> str:
        def cells(own: Figures) -> list[str]:
            mean = geometric_mean(own[name] for name in FIVE) if set(FIVE) <= set(own) else None
            return ["" if x is None else form.format(x) for x in (*map(own.get, speed), mean)]

        body = ([label, *cells(own)] for label, own in rows.items() if own)
        return table([title, *speed, "Mean of five"], body)

    seconds, ratios = by_engine(time), {}
    for ours, peer in ((ENGINES[a].label, ENGINES[b].label) for a, b in _COMPARISONS):
        both = seconds[ours].keys() & seconds[peer].keys()
        ratios[f"{ours} against {peer}"] = {w: seconds[peer][w] / seconds[ours][w] for w in both}
    shares = by_engine(lambda own: own["limit"] / time(own))
    return paragraphs(
        by_workload("Times as fast", ratios, "{:.2f}"),
        by_workload("Seconds", seconds, "{:.3f}"),
        by_workload("Share of its precision's limit", shares, "{:.0%}"),
        machine(speed),
        settings(speed),
        _agreement(speed),
    )


def machine(speed: Results) -> str:
    labels = {
        "bytes_per_second": "Memory, GB/s",
        "best_bytes_per_second": "Its best single reading",
        "flops": "float32, GFLOP/s",
        "int8_operations": "int8, GOP/s",
    }
    rows = [
        [label, *(f"{own['peak'][key] / 1e9:.0f}" for own in speed.values())]
        for key, label in labels.items()
    ]
    rounds = (max(len(r["seconds"]) for r in own["engines"].values()) for own in speed.values())
    return table(["The machine meanwhile", *speed], [*rows, ["Rounds", *map(str, rounds)]])


def settings(speed: Results) -> str:
    chosen: dict[tuple[str, str], list[str]] = {}
    for workload, own in speed.items():
        for name, result in own["engines"].items():
            if result["setting"]:
                chosen.setdefault((ENGINES[name].label, result["setting"]), []).append(workload)
    return table(
        ["Peer", "Best setting", "On"],
        ([peer, f"`{setting}`", ", ".join(on)] for (peer, setting), on in sorted(chosen.items())),
    )


def _agreement(speed: Results) -> str:
    results = [result for own in speed.values() for result in own["engines"].values()]
    if not (counts := [result["same_rows"] for result in results if "same_rows" in result]):
        return ""
    same, compared = map(sum, zip(*counts))
    return f"The other float32 engines gave our tokens in {same} of the {compared} rows compared."
