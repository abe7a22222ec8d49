"""The tables of CPU contention, of refusals, and of the soak test in one process."""

from __future__ import annotations

from statistics import median

from benchmarks.tables.markdown import Results, mb, paragraphs, table


def contention(cases: Results) -> str:
    rows = []
    for case, times in cases.items():
        medians = [median(own) for own in times.values()]
        ratio = median(times["default"]) / min(medians)
        rows.append([case, *(f"{x:.2f}" for x in (*medians, ratio))])
    times = ["Default threads, s", "1 thread", "2 threads"]
    return table(["", *times, "Default over best"], rows)


def refusals(callers: Results) -> str:
    rows = []
    for caller, calls in callers.items():
        seconds, slowest = max((call["seconds"], name) for name, call in calls.items())
        rows.append([f"`{caller}`", str(len(calls)), slowest, f"{seconds:.3f}"])
    return table(["", "Calls past a limit", "The slowest refusal", "Seconds"], rows)


def soak_checks(result: Results, decimals: int = 3) -> list[tuple[str, str, bool]]:
    """Returns each check's name, its result, and whether the soak test passes it."""
    (early, late), (middle, p99) = result["resident"], result["probe_seconds"]
    growth = f"{late / early - 1:+.1%} ({mb(early)} to {mb(late)} MB)"
    times = f"{p99:.{decimals}f} s and {middle:.{decimals}f} s"
    spread = f"{p99 / middle:.2f} ({times}, of {result['probes']:,})"
    texts = result["probe_texts"]
    return [
        ("Different texts from the probe", str(texts), texts == 1),
        ("Growth of resident memory", growth, late < 1.02 * early),
        ("The probe's 99th percentile over its median", spread, p99 <= 2 * middle),
    ]


def soak(result: Results) -> str:
    calls = result["calls"]
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in sorted(calls.items()))
    return paragraphs(
        f"{sum(calls.values()):,} calls: {kinds}.",
        table(["After the first 500", "Result"], (cells for *cells, _ in soak_checks(result))),
    )
