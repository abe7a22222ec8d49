"""Times logits processors, scoring, and a batch with very unequal output lengths, on gpt2."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from benchmarks.engines import ENGINES, bare
from benchmarks.processes import Worker, say
from benchmarks.rounds import (
    Reply,
    Run,
    alternate,
    back_and_forth,
    best_workers,
    repeat,
    seconds,
    start,
)
from benchmarks.workloads import GPT2, Batch, articles, prompts

Case = tuple[Batch, list[int], dict[str, object]]
"""A call to time: its prompts, the number of new tokens for each, and the engine's options."""

_END = GPT2.end
_STEPS = 8
WHOLE_SOFTMAX = "plain sampling"
_GREEDY = {"task": "greedy"}
_PROCESSORS: dict[str, dict[str, object]] = {
    "minimum length": {"eos_token_id": [_END], "min_new_tokens": _STEPS},
    "repetition penalty": {"repetition_penalty": 1.3},
    "n-gram blocking": {"no_repeat_ngram_size": 3},
    "100 bad words": {"bad_words_ids": [[token, token + 1] for token in range(250, 350)]},
    "1,000 suppressed tokens": {"suppress_tokens": list(range(1000, 2000))},
    "an invalid slice": {"invalid_slices": [[20000, 40000]]},
    "top-k 40": {"task": "sample", "top_k": 40},
    WHOLE_SOFTMAX: {"task": "sample"},
    "temperature": {"task": "sample", "temperature": 0.8},
    "top-p 0.9": {"task": "sample", "top_p": 0.9},
}
_NEED_WHOLE_HEAD = ("temperature", "top-p 0.9")


def time_cases(
    run: Run, worker: Worker, cases: dict[str, Case], rounds: int
) -> dict[str, list[float]]:
    calls = {
        name: repeat(worker, "generate", rows=rows, limits=limits, options=_GREEDY | options)
        for name, (rows, limits, options) in cases.items()
    }
    replies = back_and_forth(calls, rounds)
    for name, own in replies.items():
        for reply in own.values():
            run.check_lengths(name, reply, cases[name][1])
    return {name: seconds(own) for name, own in replies.items()}


def warm_engine(run: Run, precision: str = "float32") -> Worker:
    worker = start(bare(precision), GPT2, run.threads)
    worker.call("generate", rows=prompts()[:4], limits=[2] * 4, options=_GREEDY)
    return worker


def measure_processors(run: Run) -> dict[str, Any]:
    say("timing the logits processors")
    rows, results = [prompts()[0][:4]], {}  # so short that the prompt costs one step
    with warm_engine(run) as worker:
        for name, options in _PROCESSORS.items():
            baseline = WHOLE_SOFTMAX if name in _NEED_WHOLE_HEAD else "greedy"
            cases = {
                "without": (rows, [_STEPS], _PROCESSORS.get(baseline, {})),
                "with": (rows, [_STEPS], options),
            }
            times = time_cases(run, worker, cases, 4 * run.rounds)
            results[name] = {"baseline": baseline, "steps": _STEPS} | times
    return results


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
    with warm_engine(run) as worker:
        return time_cases(run, worker, cases, 2)


def measure_score(run: Run) -> dict[str, Any]:
    (text,) = GPT2.encode([" ".join(articles())])
    rows = [text[begin : begin + 128] for begin in range(0, 8 * 128, 128)]

    def trial(worker: Worker) -> Reply:
        return worker.call("score", rows=rows[:1])

    with ExitStack() as stack:
        calls: dict[str, Callable[[int], Reply]] = {}
        for name in ("float32", "ctranslate2"):
            best = best_workers(ENGINES[name], GPT2, run.threads, trial, {"score": trial}, stack)
            calls[name] = repeat(best["score"], "score", rows=rows)
        replies = alternate(calls, min(run.rounds, 3))
    first = replies["float32"][0]  # only the first call shows growth, as later ones reuse memory
    difference = max(
        abs(ours - theirs)
        for pair in zip(*(own[0]["value"] for own in replies.values()), strict=True)
        for ours, theirs in zip(*pair, strict=True)
    )
    if not difference < 2e-3:
        run.problems.append(f"score differs from CTranslate2's by {difference:.2g}")
    return {
        "seconds": {name: seconds(own) for name, own in replies.items()},
        "growth": first["peak"] - first["before"],
        "all_logits": sum(map(len, rows)) * GPT2.vocab_size * 4,
    }
