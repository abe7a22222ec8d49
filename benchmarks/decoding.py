"""On gpt2: the cost of each logits processor, scoring, and a batch whose rows end far apart."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from benchmarks.engines import ENGINE, ENGINES
from benchmarks.processes import Worker
from benchmarks.rounds import Reply, Run, alternate, best_workers, repeat, say, seconds, start
from benchmarks.workloads import GPT2, Batch, articles, prompts

_END = 50256
_STEPS = 32
_GREEDY = {"task": "greedy"}
_PROCESSORS: dict[str, dict[str, object]] = {
    "none": {},
    "minimum length": {"eos_token_id": [_END], "min_new_tokens": _STEPS},
    "repetition penalty": {"repetition_penalty": 1.3},
    "n-gram blocking": {"no_repeat_ngram_size": 3},
    "100 bad words": {"bad_words_ids": [[token, token + 1] for token in range(250, 350)]},
    "1,000 suppressed tokens": {"suppress_tokens": list(range(1000, 2000))},
    "an invalid slice": {"invalid_slices": [[20000, 40000]]},
    "temperature": {"task": "sample", "temperature": 0.8},
    "top-k 40": {"task": "sample", "top_k": 40},
    "top-p 0.9": {"task": "sample", "top_p": 0.9},
}


def _time_cases(
    run: Run, cases: dict[str, tuple[Batch, list[int], dict[str, object]]], rounds: int
) -> dict[str, list[float]]:
    """Each case is rows, their lengths and the engine's options."""
    with start(ENGINE, GPT2, run.threads) as worker:
        worker.call("generate", rows=prompts(), limits=[2] * len(prompts()), options=_GREEDY)
        calls = {
            name: repeat(worker, "generate", rows=rows, limits=limits, options=_GREEDY | options)
            for name, (rows, limits, options) in cases.items()
        }
        replies = alternate(calls, rounds)
    for name, own in replies.items():
        for reply in own.values():
            run.check_lengths(name, reply, cases[name][1])
    return {name: seconds(own) for name, own in replies.items()}


def measure_processors(run: Run) -> dict[str, Any]:
    say("timing the logits processors")
    rows = [prompts()[0][:8]]  # short, so that the steps take nearly all the time
    cases = {name: (rows, [_STEPS], options) for name, options in _PROCESSORS.items()}
    return {"steps": _STEPS, "seconds": _time_cases(run, cases, 2 * run.rounds)}


def measure_ragged(run: Run) -> dict[str, list[float]]:
    say("timing one long row with fifteen short ones")
    short = prompts()[:15]
    long = GPT2.encode(articles()[:1])[0][-32:]
    ends: dict[str, object] = {"eos_token_id": [_END], "min_new_tokens": 200}
    ends["forced_eos_token_id"] = _END
    cases = {
        "together": ([long, *short], [200] + [10] * 15, ends),
        "long": ([long], [200], ends),
        "short": (short, [10] * 15, ends),
    }
    return _time_cases(run, cases, min(run.rounds, 3))


def measure_score(run: Run) -> dict[str, Any]:
    (text,) = GPT2.encode([" ".join(articles())])
    rows = [text[begin : begin + 128] for begin in range(0, 8 * 128, 128)]
    growth = []

    def score(worker: Worker) -> Reply:
        reply = worker.call("score", rows=rows)
        if worker.setup in ENGINES["generator"].setups:
            growth.append(reply["peak"] - reply["before"])
        return reply

    with ExitStack() as stack:
        calls: dict[str, Callable[[int], Reply]] = {}
        for name in ("generator", "ctranslate2"):
            best = best_workers(ENGINES[name], GPT2, run.threads, score, {"score": score}, stack)
            calls[name] = repeat(best["score"], "score", rows=rows)
        replies = alternate(calls, run.rounds)
    difference = max(
        abs(ours - theirs)
        for pair in zip(*(own[0]["value"] for own in replies.values()), strict=True)
        for ours, theirs in zip(*pair, strict=True)
    )
    if not difference < 2e-3:
        run.problems.append(f"score differs from CTranslate2's by {difference:.2g}")
    return {
        "seconds": {name: seconds(own) for name, own in replies.items()},
        "growth": growth[0],  # of the first call: later ones reuse its memory
        "all_logits": sum(map(len, rows)) * GPT2.vocab_size * 4,
    }
