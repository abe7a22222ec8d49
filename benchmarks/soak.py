"""Makes many mixed calls, including errors and cancelled streams. It fails if resident memory
grows by 2% after the first 500, or if a probe call's 99th percentile is twice its median."""

from __future__ import annotations

import argparse
import contextlib
import json
import random
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import median, quantiles
from typing import Any

import fast_generation as fg
from benchmarks.engines.adapter import timed
from benchmarks.tables import trust
from benchmarks.workloads import articles

PREFIX_CACHE_BYTES = 16 << 20  # small enough to be full when the warm-up ends
_WARM_UP, _CALLS_A_PROBE = 500, 20
_WORDS = " ".join(articles()).split()
_PROBE = {"inputs": " ".join(_WORDS[:20]), "max_new_tokens": 16, "min_new_tokens": 16}
_STREAMED: tuple[dict[str, Any], ...] = (
    {},
    {"repetition_penalty": 1.3, "no_repeat_ngram_size": 2, "return_scores": True},
    {"do_sample": True, "top_k": 0, "top_p": 0.9, "seed": 1, "stop": [".", "\n"]},
    {"prefix": "The", "callback": lambda step: step.step == 3},
)
_GOOD = (
    *_STREAMED,
    {"do_sample": True, "temperature": 0.7, "seed": 2, "num_return_sequences": 3},
    {"num_beams": 4, "num_return_sequences": 2},
    {"num_beams": 2, "beam_rule": "v2", "bad_words_ids": [[13], [5, 6]]},
    {"return_alternatives": True, "num_return_sequences": 2},
)
_BAD: tuple[dict[str, Any], ...] = (
    {"num_beams": 10**6},
    {"max_new_tokens": 10**9},
    {"colour": "red"},
    {"inputs": [[1], [10**8]]},
    {"invalid_slices": [slice(None)]},  # fails only once it is in the batch
    {"callback": lambda step: int("the caller's own error")},
)


def resident_bytes() -> int:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("Rss"))


def _call(generator: fg.Generator, draw: random.Random) -> str:
    """Makes one random call, and returns its kind."""

    def text() -> str:
        start = draw.randrange(len(_WORDS) - 40)
        return " ".join(_WORDS[start : start + draw.randint(1, draw.choice((8, 40)))])

    texts = [text() for _ in range(draw.choice((1, 1, 1, 2, 4)))]
    length = {"max_new_tokens": draw.randint(2, 8)}
    kind = draw.choices(("generated", "streamed", "cancelled", "scored", "bad"), (5, 1, 2, 1, 1))[0]
    if kind == "generated":
        generator.generate(texts, **draw.choice(_GOOD), **length)
    elif kind == "streamed":
        list(generator.stream(texts[0], **draw.choice(_STREAMED), **length))
    elif kind == "cancelled":
        stream = generator.stream(texts[0], **draw.choice(_STREAMED), max_new_tokens=200)
        for _ in range(draw.randint(0, 2)):
            next(stream, None)
        if draw.random() < 0.5:  # otherwise the garbage collector closes it
            stream.close()
    elif kind == "scored":
        draw.choice((generator.score, generator.forward))(texts, ["of the"] * len(texts))
    else:
        with contextlib.suppress(ValueError, TypeError):
            generator.generate(**{"inputs": texts} | draw.choice(_BAD))
            raise RuntimeError("a bad call was not refused")
    return kind


def measure(generators: Sequence[fg.Generator], calls: int) -> dict[str, Any]:
    draw, kinds = random.Random(0), Counter[str]()
    sizes, probes, texts = [], [], set()
    for index in range(1, calls + 1):
        kinds[_call(draw.choice(generators), draw)] += 1
        if index >= _WARM_UP and index % _CALLS_A_PROBE == 0:
            seconds, (result,) = timed(generators[0].generate, **_PROBE)
            probes.append(seconds)
            texts.add(result.text)
            sizes.append(resident_bytes())
    return {
        "calls": dict(kinds),
        "resident": [sizes[0], sizes[-1]],
        "most_resident": max(sizes),
        "probes": len(probes),
        "probe_texts": len(texts),
        "probe_seconds": [median(probes), quantiles(probes, n=100, method="inclusive")[98]],
    }


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=20_000)
    parser.add_argument(
        "--models", nargs="+", default=["distilbert/distilgpt2", "google-t5/t5-small"]
    )
    parser.add_argument("--results", type=Path, help="a file of `benchmarks run`, to add this to")
    arguments = parser.parse_args()
    if arguments.calls < (least := _WARM_UP + _CALLS_A_PROBE):
        parser.error(f"--calls must be {least} or more, since the first {_WARM_UP} only warm up")
    saved = json.loads(arguments.results.read_text()) if arguments.results else {}
    generators = [fg.load(name, prefix_cache=PREFIX_CACHE_BYTES) for name in arguments.models]
    result = measure(generators, arguments.calls)
    print(trust.soak(result))
    if arguments.results:
        arguments.results.write_text(json.dumps(saved | {"soak": result}) + "\n")
    sys.exit(not all(met for *_, met in trust.soak_checks(result)))


if __name__ == "__main__":
    main()
