"""The screened head gives the whole head's tokens. `return_scores` needs the whole head."""

import numpy as np
import pytest

from fast_generation.engine import Engine
from tests.engine.precision.models import FLOATS, SCREENED_VOCABULARY, Model, forward
from tests.support.reference_checks import random_inputs, run

PROCESSORS = [
    {},
    {"repetition_penalty": 1.7},
    {"repetition_penalty": 0.6},
    {"no_repeat_ngram_size": 1},
    {"bad_words_ids": [[7], [3, 9], *([token] for token in range(100, 700, 2))]},
    {"suppress_tokens": list(range(0, 1100, 3))},
    {"invalid_slices": [[0, 1097]]},
    {"eos_token_id": list(range(0, 1100, 5)), "min_new_tokens": 4},
    {"forced_bos_token_id": 1099, "forced_eos_token_id": 2},
]
SEARCHES = [
    {"task": "greedy"},
    {"task": "sample", "top_k": 2},
    {"task": "sample", "top_k": 10, "top_p": 0.8, "temperature": 0.7, "num_return_sequences": 2},
    {"task": "sample", "top_k": 64, "temperature": 3.0},
]
INPUTS = random_inputs(4)


def near_ties(name, shape):
    """Tokens come in families of 25, far closer together than int8 can tell; some are equal."""
    reference, rng = Model(name, SCREENED_VOCABULARY, 75), np.random.default_rng(1)
    head, bias = reference.weights["head.weight"], reference.weights["head.bias"]
    family = rng.integers(44, size=SCREENED_VOCABULARY)
    apart = rng.choice([0, 1e-6, 1e-4, 3e-3], SCREENED_VOCABULARY)
    head[...] = head[:, family] + apart * rng.normal(size=head.shape)
    bias[...] = bias[family]
    if shape == "offset":
        head += rng.normal(0, 3000, (75, 1))
    elif shape == "cancelling":  # rows sum to 0, and float32's own rounding outweighs int8's
        reference.weights["decoder.final_norm.weight"][...] = 1
        reference.weights["decoder.final_norm.bias"][...] = 0
        head += 2e6
    elif shape == "uneven":
        head *= 10.0 ** rng.uniform(-2, 1, (75, 1)) * 10.0 ** rng.uniform(-3, 0, 44)[family]
    elif shape == "biased":
        bias += 1e4
        bias[::7] = -1e9
    elif shape == "impossible tokens":
        bias[::7] = -np.inf
    return reference


def tokens(engine, **options):
    outputs = run(engine, INPUTS, max_new_tokens=6, **options)
    return [[hypothesis.ids for hypothesis in output.hypotheses] for output in outputs]


def test_rounding_the_head_alone_would_choose_other_tokens():
    reference = near_ties("decoder", "plain")
    exact, rounded = (Engine(reference.pack(precision), 1) for precision in ("float32", "int8"))
    tops = [forward(engine, INPUTS[0]).argmax(axis=1) for engine in (exact, rounded)]
    assert np.mean(tops[0] == tops[1]) < 0.7


@pytest.mark.parametrize("precision", FLOATS)
@pytest.mark.parametrize("name", ["decoder", "transformed", "prefix_lm"])
def test_every_processor_and_search(name, precision):
    engine = Engine(near_ties(name, "plain").pack(precision), 1)
    for options in (search | processor for search in SEARCHES for processor in PROCESSORS):
        assert tokens(engine, **options) == tokens(engine, **options, return_scores=True), options


@pytest.mark.parametrize(
    "shape", ["plain", "offset", "cancelling", "uneven", "biased", "impossible tokens"]
)
def test_heads_that_strain_the_bound(shape, isa):
    reference = near_ties("decoder" if shape == "cancelling" else "relative", shape)
    for precision in FLOATS[:2] if shape == "cancelling" else FLOATS:  # past float16's range
        engine = Engine(reference.pack(precision), 1)
        for options in SEARCHES:
            assert tokens(engine, **options) == tokens(engine, **options, return_scores=True)
