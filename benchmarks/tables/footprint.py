"""The tables of memory and load time."""

from __future__ import annotations

from statistics import median

from benchmarks.tables.markdown import Results, mb, short, table


def memory(models: Results) -> str:
    rows = (
        [short(model), precision, f"{own['seconds']:.1f}"]
        + [mb(own[key]) for key in ("resident", "peak", "in_use")]
        for model, precisions in models.items()
        for precision, own in precisions.items()
    )
    return table(["Model", "Precision", "`load`, s", "After it, MB", "Peak", "After a call"], rows)


def loading(models: Results) -> str:
    rows = []
    for name, loads in models.items():
        ours, theirs = map(median, loads.values())
        rows.append([short(name), *(f"{x:.2f}" for x in (ours, theirs, ours / theirs))])
    return table(["Model", "`load`, s", "CTranslate2, s", "Ratio"], rows)


def cache(result: Results) -> str:
    return table(
        ["Length limit", "Tokens", "Their keys and values, MB", "Cache", "Growth of the process"],
        (
            [str(case["limit"]), f"{case['tokens']:,}"]
            + [mb(case[key]) for key in ("needed", "cache", "growth")]
            for case in result["cases"]
        ),
    )
