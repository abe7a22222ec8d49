"""What `bench` runs by default, and its table."""

from __future__ import annotations

from fast_generation.cli.bench import Report

DEFAULT_OPTIONS = {"max_new_tokens": 64}
SEED = 0
TEXTS = (
    "The harbour froze in the second week of January, and the ferry stayed at the pier. By the "
    "time the ice broke up, the people on the island had learned that",
    "To keep bread fresh for longer, let the loaf cool completely before you cut it. Wrap it in a "
    "cloth, keep it out of the fridge, and remember that",
    "A compiler reads a program, checks it for mistakes and translates it into instructions for a "
    "processor. The hardest part of this work is",
    "The council voted on Tuesday to replace the old bridge, which has been closed to lorries "
    "since the spring floods. Asked about the cost, the mayor said",
)

_ROW = "{:<9}  {:<5}  {:>8}  {:>11}  {:>8}  {:>8}  {:>14}  {:>11}\n"


def heading(first: Report) -> str:
    titles = ("tokens/s", "first token", "memory", "of limit", "same top token", "same output")
    return (
        f"{first.device}, {first.isa}, threads: {first.threads}; "
        f"{first.compared_tokens} tokens compared with float32\n"
        + _ROW.format("precision", "draft", *titles)
    )


def line(report: Report) -> str:
    return _ROW.format(
        report.precision,
        report.draft or "none",
        f"{report.tokens_per_second:.1f}",
        f"{report.first_token_seconds * 1e3:.1f} ms",
        f"{report.memory_bytes / 1e6:.0f} MB",
        f"{report.share_of_limit:.0%}",
        "-" if report.same_top_token is None else f"{report.same_top_token:.1%}",
        "-" if report.same_output is None else f"{report.same_output:.0%}",
    )
