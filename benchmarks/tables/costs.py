"""The tables of what a draft, a wrapper, a processor, a larger batch and a later position cost."""

from __future__ import annotations

from statistics import median, quantiles

from benchmarks.engines import SIX
from benchmarks.tables.markdown import Results, mb, paragraphs, table

_ADDED = ["Pairs", "Time added", "Quartiles"]


def _ratios(own: list[float], baseline: list[float]) -> list[float]:
    return [a / b for a, b in zip(own, baseline, strict=True)]


def added(own: list[float], baseline: list[float]) -> list[str]:
    """Returns the cells of the `_ADDED` columns, from the time ratios of paired calls."""
    changes = [ratio - 1 for ratio in _ratios(own, baseline)]
    low, middle, high = quantiles(changes, method="inclusive")
    return [str(len(changes)), f"{middle:+.1%}", f"{low:+.1%} to {high:+.1%}"]


def overheads(results: Results) -> str:
    def compare(title: str, name: str, baseline: str) -> str:
        rows = (
            [workload, str(own["new_tokens"]), *added(own[name], own[baseline])]
            for workload in SIX
            if name in (own := results.get(workload, {}))
        )
        return table([title, "New tokens", *_ADDED], rows)

    return paragraphs(
        compare('`draft="auto"` against `draft=None`', "draft", "float32"),
        compare("A wrapper against `Generator`", "wrapper", "draft"),
    )


def processors(results: Results) -> str:
    rows = (
        [
            name,
            own["baseline"],
            f"{1e3 * median(own['with']) / own['steps']:.2f}",
            *added(own["with"], own["without"]),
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
            batches.append([precision, rows, *cells, f"{ratio:.1f}"])
        more = median(late - early for late, early in zip(own["late"], own["early"], strict=True))
        read = own["cache_bytes"] / own["bytes_per_second"]
        cells = [f"{1e3 * s:.2f}" for s in (median(own["early"]), median(own["late"]), more, read)]
        cache = f"{mb(own['cache_bytes'])} MB at {own['bytes_per_second'] / 1e9:.0f} GB/s"
        steps.append([precision, cache, *cells])
    return paragraphs(
        table(["Batch", "Rows", "Small, s", "Large, s", "Ratio"], batches),
        table(
            ["Step", "Larger cache", "At 100, ms", "At 1,000", "Added", "To read the cache"], steps
        ),
    )


def score(result: Results) -> str:
    ours, theirs = map(median, result["seconds"].values())
    times = [f"{value:.2f}" for value in (ours, theirs, theirs / ours)]
    sizes = [result["growth"], result["all_logits"]]
    header = ["`score`, s", "CTranslate2, s", "Times as fast", "Growth, MB", "The batch's logits"]
    return table(header, [[*times, *map(mb, sizes)]])


def ragged(result: Results) -> str:
    together, long, short = (median(result[name]) for name in ("together", "long", "short"))
    ratio = together / (long + short)
    return table(
        ["Together, s", "The long row", "The short rows", "Over their sum"],
        [[f"{value:.2f}" for value in (together, long, short, ratio)]],
    )
