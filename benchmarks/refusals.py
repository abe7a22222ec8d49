"""Measures how soon a call that exceeds a limit is refused, in a process limited to 4 GB."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import fast_generation as fg
from benchmarks.processes import ROOT, capped

_MODEL = "distilbert/distilgpt2"
_SEARCHES: dict[str, dict[str, Any]] = {
    "a million beams": {"num_beams": 10**6},
    "a billion new tokens": {"max_new_tokens": 10**9},
    "a million samples": {"do_sample": True, "num_return_sequences": 10**6},
    "256 beams of 1,000 tokens": {"num_beams": 256, "max_new_tokens": 1000},
    "a billion banned ids": {"suppress_tokens": range(10**9)},
}
Calls = Iterator[tuple[str, Callable[[], object]]]


def _generator_calls() -> Calls:
    generator = fg.load(_MODEL)
    for name, options in _SEARCHES.items():
        yield name, partial(generator.generate, "Hello", **options)
    text = "word " * 200_000_000
    yield "a 1 GB prompt", partial(generator.generate, text)
    yield "a 1 GB prefix", partial(generator.stream, "Hello", prefix=text)
    yield "a 1 GB message", partial(generator.chat, [{"role": "user", "content": text}])
    yield "a 1 GB stop string", partial(generator.generate, "Hello", stop=text)
    yield "a 10 MB prompt", partial(generator.generate, text[: 10**7])
    del text
    yield "1 GB of ids", partial(generator.generate, np.zeros((1, 250_000_000), np.int32))
    yield "20 GB of logits", partial(generator.forward, [[5] * 1000] * 100)
    generator.generate("Hello", max_new_tokens=2)


def _wrapper_calls() -> Calls:
    import paddle

    def zeros(*shape: int) -> Any:
        array = np.zeros(shape, np.int32)
        return paddle.Tensor(value=array, place=paddle.CPUPlace(), zero_copy=True)

    generate = fg.FasterGPT(fg.load_paddle(_MODEL), take_weights=True).generate
    for name, options in _SEARCHES.items():
        search = {"decode_strategy": "beam_search"} if "num_beams" in options else {}
        yield name, partial(generate, [[5]], **options, **search)
    yield "1 GB of ids in a row", partial(generate, zeros(1, 250_000_000))
    yield "1 GB of ids in 250 rows", partial(generate, zeros(250, 1_000_000))
    yield "250 million rows", partial(generate, zeros(250_000_000, 1))
    yield "4 GB of results", partial(generate, zeros(1_000_000, 1), max_new_tokens=1000)
    generate([[5]], max_new_tokens=2)


_CALLERS = {"Generator": _generator_calls, "FasterGPT": _wrapper_calls}


def _refusal(call: Callable[[], object]) -> dict[str, Any]:
    start = time.perf_counter()
    try:
        call()
    except ValueError as error:
        return {"seconds": time.perf_counter() - start, "message": str(error)}
    raise RuntimeError("the call was not refused")


def _refusals(calls: Calls) -> dict[str, Any]:
    results = {}
    for name, call in calls:
        results[name] = _refusal(call)
        del call  # frees its gigabyte of input before the next call's is made
    return results


def measure_one(caller: str) -> dict[str, Any]:
    command = capped([sys.executable, "-m", __name__, caller], 4)
    return dict(json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1]))


def measure(_run: object) -> dict[str, Any]:
    return {caller: measure_one(caller) for caller in _CALLERS}


if __name__ == "__main__":
    print(json.dumps(_refusals(_CALLERS[sys.argv[1]]())))
