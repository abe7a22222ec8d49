"""Times an edit: the caller predicts the output, with every tenth token wrong."""

from __future__ import annotations

from dataclasses import asdict
from functools import partial
from typing import Any

from benchmarks.engines import ours
from benchmarks.processes import say
from benchmarks.real_size_workloads import reference
from benchmarks.rounds import Reply, Run, seconds, start
from benchmarks.workloads import SMOL_360M, Search

_PROMPT_TOKENS, _NEW_TOKENS = 32, 300
FAULTS = ("changed", "inserted", "missing")


def spoiled(ids: list[int], fault: str) -> list[int]:
    """Returns the ids with that fault at every tenth."""
    result: list[int] = []
    for count, token in enumerate(ids, 1):
        other = token - 1 if token else 1
        faulty = {"changed": [other], "inserted": [other, token], "missing": []}[fault]
        result += [token] if count % 10 else faulty
    return result


def measure(run: Run) -> dict[str, Any]:
    say("timing predictions")
    text = reference(SMOL_360M)
    replies: dict[str, dict[int, Reply]] = {name: {} for name in ("none", *FAULTS)}
    with start(ours(), SMOL_360M, run.threads) as worker:
        worker.call("generate", rows=[text[:8]], search=asdict(Search(8)))
        for index in range(run.rounds):
            prompt = text[index * len(text) // run.rounds :][:_PROMPT_TOKENS]
            call = partial(
                worker.call, "generate", rows=[prompt], search=asdict(Search(_NEW_TOKENS))
            )
            plain = replies["none"][index] = call()
            run.check_lengths("float32 without a prediction", plain, [_NEW_TOKENS])
            for fault in FAULTS:
                own = replies[fault][index] = call(prediction=spoiled(plain["value"][0], fault))
                if own["value"] != plain["value"]:
                    run.problems.append(f"a prediction with {fault} tokens changed the output")
    return {name: seconds(own) for name, own in replies.items()}
