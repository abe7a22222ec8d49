"""Each engine's speed on each workload, as a share of the machine's limit."""

from __future__ import annotations

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from benchmarks.engines import ENGINES
from benchmarks.report import Results, share_of_limit

_COLOURS = {
    "generator": "#0b62c4",
    "ctranslate2": "#e08a1e",
    "transformers": "#7d8590",
    "paddlenlp": "#c3c8cf",
}


def draw(speed: Results, path: Path) -> None:
    workloads = speed["workloads"]
    names = [name for name in _COLOURS if all(name in own for own in workloads.values())]
    figure = Figure(figsize=(9, 3.6), dpi=130, layout="constrained")
    axes = figure.subplots()
    for index, name in enumerate(names):
        width = 0.84 / len(names)
        offset = (index - (len(names) - 1) / 2) * width
        shares = [share_of_limit(own[name]) for own in workloads.values()]
        places = [place + offset for place in range(len(shares))]
        bars = axes.bar(places, shares, width, color=_COLOURS[name], label=ENGINES[name].label)
        axes.bar_label(bars, [f"{share:.0%}" for share in shares], fontsize=8)
    axes.axhline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_xticks(range(len(workloads)), list(workloads))
    axes.set_ylabel("Speed, as a share of the machine's limit")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    figure.savefig(path)
