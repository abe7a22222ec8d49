"""A narrow cache stays close to the NumPy model, and its bits depend on nothing but the tokens."""

from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from tests.engine.cache.support import CACHE_PRECISIONS, new_engine, tokens
from tests.engine.precision.models import Model, forward, model
from tests.support.reference_checks import beam_options, run

# The mean error of logits that it may add, as a share of their spread.
BOUNDS = {"float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3, "int8": 2e-2}


def error(engine, reference, prompt):
    next_logits = reference.problem(prompt)["next_logits"]
    start = reference.problem(prompt)["prompt"]
    expected = next_logits(list(start))
    actual = forward(engine, Input(prompt, prefix=[9]))[0]
    return np.abs(actual - expected).mean() / expected.std()


@pytest.mark.parametrize("cache_precision", CACHE_PRECISIONS)
@pytest.mark.parametrize("name", ["decoder", "rotary", "relative", "prefix_lm"])
def test_it_is_close_to_the_reference(name, cache_precision, isa):
    engine = new_engine(name, cache_precision=cache_precision)
    errors = [error(engine, model(name), tokens(count)) for count in (5, 70, 530)]
    assert max(errors) < BOUNDS[cache_precision]
    assert cache_precision == "float32" or max(errors) > BOUNDS["float32"]


@pytest.mark.parametrize("cache_precision", CACHE_PRECISIONS)
@pytest.mark.parametrize("name", ["rotary", "relative"])
def test_bits_do_not_depend_on_chunks_neighbours_or_threads(name, cache_precision, isa):
    """With three threads, the steps of these long rows are shared by segments."""
    settings = {"cache_precision": cache_precision, "prefix_cache": 0}
    alone, crowd = new_engine(name, **settings), new_engine(name, threads=3, **settings)
    item, others = Input(tokens(760)), [Input(tokens(count, 1)) for count in (101, 3)]
    greedy = {"task": "greedy", "max_new_tokens": 12, "return_scores": True}
    for options in (beam_options("transformers", max_new_tokens=12, eos_token_id=[]), greedy):
        (expected,) = run(alone, [item], **options)
        assert run(crowd, [item], **options) == [expected]
        assert run(crowd, [*others, item], **options)[-1] == expected

    (steps,) = expected.hypotheses
    at_once = forward(crowd, replace(item, prefix=steps.ids), log_probs=True)
    assert at_once[np.arange(12), steps.ids].tolist() == steps.log_probs


@pytest.mark.parametrize("cache_precision", ["float16", "bfloat16", "int8"])
def test_huge_keys_and_values_do_not_overflow(cache_precision, isa):
    """The same function as the model's, with keys and values a million times as large."""
    huge = Model("relative")
    for name, weight in huge.weights.items():
        if ".qkv." in name:
            weight[..., :21] /= 2**20
            weight[..., 21:] *= 2**20
        elif name.endswith(".attention.out.weight"):
            weight /= 2**20
    engine = Engine(replace(huge.pack("float32"), cache_precision=cache_precision), 1)
    assert error(engine, model("relative"), tokens(30)) < BOUNDS[cache_precision]


@pytest.mark.parametrize(
    ("name", "precision", "chosen"),
    [
        ("decoder", "float32", "float32"),
        ("decoder", "bfloat16", "float16"),
        ("decoder", "int8", "int8"),
        ("relative", "int4", "int8"),
    ],
)
def test_auto_follows_the_weights(name, precision, chosen):
    assert new_engine(name, precision, cache_precision="auto").info()["cache_precision"] == chosen
    assert new_engine(name, precision).info()["cache_precision"] == "float32"
