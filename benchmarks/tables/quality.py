"""The table of each precision's distance from float32, with a column for each model."""

from __future__ import annotations

from benchmarks.engines import ENGINES
from benchmarks.tables.markdown import Results, short, table


def render(models: Results) -> str:
    cells: dict[tuple[str, str], dict[str, str]] = {}
    for model, own in models.items():
        for row in own["rows"]:
            by_model = cells.setdefault((ENGINES[row["engine"]].label, row["isa"]), {})
            by_model[model] = f"{row['change']:+.2%}, {row['same_top']:.1%}"
    # Instruction sets with the same figures share a row.
    kernels: dict[tuple[str, ...], list[str]] = {}
    for (label, isa), by_model in cells.items():
        kernels.setdefault((label, *(by_model.get(model, "") for model in models)), []).append(isa)
    return table(
        ["Precision", "Kernels", *map(short, models)],
        [
            ["Tokens read", "", *(f"{own['tokens']:,}" for own in models.values())],
            ["float32's perplexity", "", *(f"{own['perplexity']:.2f}" for own in models.values())],
            *([label, ", ".join(isas), *figures] for (label, *figures), isas in kernels.items()),
        ],
    )


def long_rows(models: Results) -> str:
    def cells(label: str, own: Results) -> list[str]:
        perplexity = own[label]["perplexity"]
        change = f"{perplexity / own['float32']['perplexity'] - 1:+.2%}"
        return [f"{perplexity:.2f}" if label == "float32" else change, f"{own[label]['load']:.0f}"]

    labels = next(iter(models.values()))
    return table(
        ["Perplexity", *(title for model in models for title in (short(model), "`load`, s"))],
        ([label, *(c for own in models.values() for c in cells(label, own))] for label in labels),
    )
