"""The tables of the workloads' times and of their targets. Every ratio is a ratio of medians."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from statistics import geometric_mean, median

from benchmarks.engines import DECODERS_GREEDY, ENGINES, FIVE, SIX
from benchmarks.tables.markdown import Results, met, paragraphs, table

_REACHABLE = 0.8  # the share of the hardware's limit that an engine can reach


@dataclass(frozen=True)
class Target:
    """A goal: `engine` is `ratio` times as fast as `peer`, in geometric mean over `workloads`."""

    engine: str
    peer: str | None
    """The engine to compare with, or None for the hardware's limit."""
    workloads: tuple[str, ...]
    ratio: float
    capped: bool = False
    """Whether the target is lowered to 80% of the hardware's limit if it would exceed that."""


def _each(
    engine: str, peer: str, workloads: tuple[str, ...], ratio: float, capped: bool = False
) -> list[Target]:
    return [Target(engine, peer, (name,), ratio, capped) for name in workloads]


TARGETS = (
    Target("float32", "ctranslate2", FIVE, 1.3),
    *_each("float32", "ctranslate2", FIVE, 1),
    Target("float32", None, FIVE, 0.7),
    Target("float32-avx2", "ctranslate2-avx2", FIVE, 1),
    Target("draft", "ctranslate2", ("gpt-greedy",), 2),
    Target("draft", "ctranslate2", ("t5-greedy",), 1.5),
    Target("bfloat16", "float32", ("gpt-greedy",), 1.5, capped=True),
    Target("int8", "ctranslate2-int8", FIVE, 2.5, capped=True),
    *_each("int8", "ctranslate2-int8", FIVE, 1.5, capped=True),
    *_each("int8", "llama.cpp-q8_0", DECODERS_GREEDY, 2, capped=True),
    *_each("int4", "llama.cpp-q4_0", DECODERS_GREEDY, 1.5, capped=True),
    Target("accelerate", "paddlenlp", ("gpt-greedy",), 2.5),
    Target("accelerate", "paddlenlp", ("gpt-sample",), 8),
)


def time(result: Results) -> float:
    return float(median(result["seconds"]))


def _target_row(target: Target, speed: Results) -> list[str] | None:
    names = {target.engine, target.peer or target.engine}
    if not all(name in speed and names <= set(speed[name]["engines"]) for name in target.workloads):
        return None
    results = [speed[name]["engines"] for name in target.workloads]
    own = geometric_mean(time(result[target.engine]) for result in results)
    limit = geometric_mean(result[target.engine]["limit"] for result in results)
    peer = geometric_mean(time(r[target.peer]) for r in results) if target.peer else limit
    ratio, text = target.ratio, f"{target.ratio:g}"
    if target.capped and (reachable := _REACHABLE * peer / limit) < ratio:
        ratio, text = reachable, f"{reachable:.2f} ({_REACHABLE:.0%} of the limit; else {text})"
    against = ENGINES[target.peer].label if target.peer else "the limit"
    return [
        f"{ENGINES[target.engine].label} against {against}",
        "mean of five" if target.workloads == FIVE else target.workloads[0],
        f"{peer / own:.2f}",
        text,
        met(peer / own >= ratio),
    ]


def render(speed: Results) -> str:
    speed = {name: speed[name] for name in SIX if name in speed}

    def by_engine(title: str, figure: Callable[[Results], float], form: str) -> str:
        rows = []
        for engine in ENGINES.values():
            values = {
                name: figure(own["engines"][engine.name])
                for name, own in speed.items()
                if engine.name in own["engines"]
            }
            if values:
                cells = [form.format(values[name]) if name in values else "" for name in speed]
                whole = set(FIVE) <= set(values)
                mean = form.format(geometric_mean(values[name] for name in FIVE)) if whole else ""
                rows.append([engine.label, *cells, mean])
        return table([title, *speed, "Mean of five"], rows)

    return paragraphs(
        by_engine("Seconds", time, "{:.3f}"),
        table(
            ["Times as fast", "Workload", "Result", "Target", "Met"],
            filter(None, (_target_row(target, speed) for target in TARGETS)),
        ),
        by_engine("Share of its precision's limit", lambda own: own["limit"] / time(own), "{:.0%}"),
        _machine(speed),
        _settings(speed),
        _agreement(speed),
    )


def _machine(speed: Results) -> str:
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


def _settings(speed: Results) -> str:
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
