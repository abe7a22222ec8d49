"""Draws the chart of tokens a second, with a panel for each workload and a bar for each engine."""

from __future__ import annotations

import math
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.engines import ENGINES, SIX
from benchmarks.tables.markdown import Results
from benchmarks.tables.speed import time

_OURS, _CTRANSLATE2, _LLAMA_CPP, _OTHER = "#0b62c4", "#e08a1e", "#3a9a5c", "#9aa1ab"
# The bars are ordered by precision, so that ours stands next to the peers of the same precision.
_COLOURS = {
    "int4": _OURS,
    "llama.cpp-q4_0": _LLAMA_CPP,
    "int8": _OURS,
    "llama.cpp-q8_0": _LLAMA_CPP,
    "ctranslate2-int8": _CTRANSLATE2,
    "bfloat16": _OURS,
    "draft": _OURS,
    "float32": _OURS,
    "ctranslate2": _CTRANSLATE2,
    "transformers": _OTHER,
    "paddlenlp": _OTHER,
}


def draw(speed: Results, path: Path) -> None:
    workloads = [name for name in SIX if name in speed]
    rows = math.ceil(len(workloads) / 3)
    figure = Figure(figsize=(11, 3 * rows), dpi=120, layout="constrained")
    for index, workload in enumerate(workloads):
        axes, own = figure.add_subplot(rows, 3, index + 1), speed[workload]
        names = [name for name in reversed(_COLOURS) if name in own["engines"]]
        bars = axes.barh(
            [ENGINES[name].label for name in names],
            [own["tokens"] / time(own["engines"][name]) for name in names],
            color=[_COLOURS[name] for name in names],
        )
        axes.bar_label(bars, fmt="{:,.0f}", padding=2, fontsize=8)
        axes.set_title(workload, loc="left", fontsize=10, fontweight="bold")
        axes.set_xticks([])
        axes.margins(x=0.15)
        axes.tick_params(labelsize=8, length=0)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("New tokens a second. Blue is fast_generation.", fontsize=11)
    figure.savefig(path)
