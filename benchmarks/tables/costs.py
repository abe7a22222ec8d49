"""The tables of what a draft, a wrapper, a processor, a larger batch and a later position cost."""

from __future__ import annotations

from statistics import median, quantiles

from benchmarks.decoding import WHOLE_SOFTMAX
from benchmarks.engines import SIX
from benchmarks.tables.markdown import Results, mb, met, paragraphs, table

_ADDED = ["Pairs", "Time added", "Quartiles", "At most", "Met"]


def _ratios(own: list[float], baseline: list[float]) -> list[float]:
    return [a / b for a, b in zip(own, baseline, strict=True)]


def added(own: list[float], baseline: list[float], bound: float | None) -> list[str]:
    """Returns the cells of the `_ADDED` columns, from the time ratios of paired calls."""
    changes = [ratio - 1 for ratio in _ratios(own, baseline)]
    low, middle, high = quantiles(changes, method="inclusive")
    verdict = ["", ""] if bound is None else [f"{bound:+.0%}", met(middle <= bound)]
    return [str(len(changes)), f"{middle:+.1%}", f"{low:+.1%} to {high:+.1%}", *verdict]


def overheads(results: Results) -> str:
    def compare(title: str, name: str, baseline: str, bound: float) -> str:
        rows = (
            [workload, str(own["new_tokens"]), *added(own[name], own[baseline], bound)]
            for workload in SIX
            if name in (own := results.get(workload, {}))
        )
        return table([title, "New tokens", *_ADDED], rows)

    return paragraphs(
        compare('`draft="auto"` against `draft=None`', "draft", "float32", 0.03),
        compare("A wrapper against `Generator`", "wrapper", "draft", 0.05),
    )


def processors(results: Results) -> str:
    rows = (
        [
            name,
            own["baseline"],
            f"{1e3 * median(own['with']) / own['steps']:.2f}",
            *added(own["with"], own["without"], None if name == WHOLE_SOFTMAX else 0.03),
        ]
        for name, own in results.items()
    )
    return table(["Option", "Against", "ms a step", *_ADDED], rows)


def growth(results: Results) -> str:
    batches, steps = [], []
    for precision, own in results.items():
        for size, times in own["batches"].items():
            ratio = median(_ratios(times["large"], times["small"]))
            cells = [f"{median(times[name]):.3f}" for name in ("small", "large")]
            rows = f"{size} and {10 * int(size)}"
            batches.append([precision, rows, *cells, f"{ratio:.1f}", "10", met(ratio <= 10)])
        more = median(late - early for late, early in zip(own["late"], own["early"], strict=True))
        bound = 1.5 * own["cache_bytes"] / own["bytes_per_second"]
        cells = [f"{1e3 * s:.2f}" for s in (median(own["early"]), median(own["late"]), more, bound)]
        cache = f"{mb(own['cache_bytes'])} MB at {own['bytes_per_second'] / 1e9:.0f} GB/s"
        steps.append([precision, cache, *cells, met(more <= bound)])
    return paragraphs(
        table(["Batch", "Rows", "Small, s", "Large, s", "Ratio", "At most", "Met"], batches),
        table(["Step", "Larger cache", "At 100, ms", "At 1,000", "Added", "At most", "Met"], steps),
    )


def score(result: Results) -> str:
    ours, theirs = map(median, result["seconds"].values())
    times = [f"{value:.2f}" for value in (ours, theirs, theirs / ours)]
    sizes = [result["growth"], result["all_logits"]]
    header = ["`score`, s", "CTranslate2, s", "Times as fast", "Target", "Met"]
    return table(
        [*header, "Growth, MB", "The batch's logits", "Less"],
        [[*times, "1", met(ours <= theirs), *map(mb, sizes), met(sizes[0] < sizes[1])]],
    )


def ragged(result: Results) -> str:
    together, long, short = (median(result[name]) for name in ("together", "long", "short"))
    ratio = together / (long + short)
    return table(
        ["Together, s", "The long row", "The short rows", "Over their sum", "At most", "Met"],
        [[*(f"{value:.2f}" for value in (together, long, short, ratio)), "1.3", met(ratio <= 1.3)]],
    )
