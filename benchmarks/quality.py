"""Compares each precision with float32, teacher-forced on prose from Python's reference."""

from __future__ import annotations

import math
import re
from functools import partial
from pydoc_data.topics import topics
from statistics import fmean
from subprocess import CalledProcessError
from typing import Any

from benchmarks.engines import ENGINES, NARROW, ours
from benchmarks.engines.adapter import Verdicts
from benchmarks.processes import Worker, WorkerError, say
from benchmarks.rounds import Part, Run, start
from benchmarks.workloads import BART, Batch, Model

TOKENS = 5000
_WINDOW = 250
_LLAMA_CPP = ("llama.cpp-q8_0", "llama.cpp-q4_0")
_PROSE = re.compile(r"[A-Z][\w\s,.;:()’“”\"-]{200,}\.")


def paragraphs() -> list[str]:
    """Returns the reference's distinct paragraphs of prose, without code, lists or tables."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (block for block in blocks if _PROSE.fullmatch(block) and "__" not in block)
    return list(dict.fromkeys(" ".join(block.split()) for block in prose))


def windows(model: Model, tokens: int) -> tuple[Batch, Batch]:
    """Cuts the prose into windows, and returns their first tokens and their remaining tokens."""
    (text,) = model.encode(["\n\n".join(paragraphs())])
    if len(text) <= tokens:
        raise ValueError(f"this Python's reference has {len(text)} tokens of prose, not {tokens}")
    begins = range(0, tokens, _WINDOW)
    return [[text[at]] for at in begins], [text[at + 1 : at + 1 + _WINDOW] for at in begins]


def _translations(model: Model, float32: Worker, tokens: int) -> tuple[Batch, Batch]:
    sentences = [part for text in paragraphs() for part in re.split(r"(?<=\.) (?=[A-Z])", text)]
    rows = model.encode([f"translate English to German: {text}" for text in sentences])
    targets: Batch = []
    while sum(map(len, targets)) < tokens:
        if not (batch := rows[len(targets) : len(targets) + 32]):
            raise ValueError(f"this Python's reference has too little prose for {tokens} tokens")
        targets += float32.call("complete", rows=batch, limit=96)["value"]
    return rows[: len(targets)], targets


def compare(reference: Verdicts, own: Verdicts) -> dict[str, float]:
    return {
        "change": math.exp(fmean(reference["log_probs"]) - fmean(own["log_probs"])) - 1,
        "same_top": fmean(a == b for a, b in zip(reference["top"], own["top"], strict=True)),
    }


def parts(run: Run) -> list[Part]:
    return [partial(measure, run, model) for model in run.models if model != BART]


def measure(run: Run, model: Model, tokens: int = TOKENS) -> dict[str, Any]:
    say(f"judging {model.name} in float32")
    with start(ours(), model, run.threads) as worker:
        encoder = model.encoder_layers
        rows, targets = _translations(model, worker, tokens) if encoder else windows(model, tokens)
        reference = worker.call("judge", rows=rows, targets=targets)["value"]
    setups = {
        (name, isa): ours(name, isa=isa)
        for name in NARROW
        for isa in run.isas
        if ENGINES[name] in run.engines
    }
    setups |= {
        (name, "native"): ENGINES[name].setups[0]
        for name in _LLAMA_CPP
        if ENGINES[name] in run.engines and not encoder
    }
    results = []
    for (name, isa), setup in setups.items():
        say(f"judging {model.name} in {name}, {isa}")
        try:
            with start(setup, model, run.threads) as worker:
                own = worker.call("judge", rows=rows, targets=targets)["value"]
            results.append({"engine": name, "isa": isa} | compare(reference, own))
        except (WorkerError, CalledProcessError) as error:
            run.fail(f"the quality of {name} on {model.name}, {isa}", error)
    perplexity = math.exp(-fmean(reference["log_probs"]))
    return {
        model.name: {"tokens": len(reference["top"]), "perplexity": perplexity, "rows": results}
    }
