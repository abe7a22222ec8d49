"""The table of each precision's distance from float32, with its bounds."""

from __future__ import annotations

from benchmarks.engines import ENGINES
from benchmarks.tables.markdown import Results, met, paragraphs, short, table
from benchmarks.workloads import GPT2, SMOL, T5

# The largest change of perplexity, and the smallest share of the same top tokens.
_BOUNDS = {
    **{
        (name, m.name): (0.003, 0.985) for name in ("bfloat16", "float16") for m in (GPT2, T5, SMOL)
    },
    ("int8", GPT2.name): (0.01, 0.965),
    ("int8", T5.name): (0.01, 0.985),
    ("int8", SMOL.name): (0.01, 0.95),
    ("int4", GPT2.name): (0.12, 0.8),
    ("int4", SMOL.name): (0.3, 0.72),
}


def _row(model: str, own: Results) -> list[str]:
    within = least = verdict = ""
    if bounds := _BOUNDS.get((own["engine"], model)):
        within, least = (f"{bound:.1%}" for bound in bounds)
        verdict = met(abs(own["change"]) <= bounds[0] and own["same_top"] >= bounds[1])
    change, same = f"{own['change']:+.2%}", f"{own['same_top']:.1%}"
    return [ENGINES[own["engine"]].label, own["isa"], change, within, same, least, verdict]


def render(models: Results) -> str:
    header = ["Precision", "Kernels", "Perplexity", "Within", "Same top token", "At least", "Met"]
    return paragraphs(
        *(
            f"**{short(model)}**, {own['tokens']:,} tokens. "
            f"Perplexity in float32: {own['perplexity']:.2f}.\n\n"
            + table(header, (_row(model, row) for row in own["rows"]))
            for model, own in models.items()
        )
    )
