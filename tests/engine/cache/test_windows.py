"""Sliding windows, LongRoPE and tuned prefixes: which keys a token sees, and which are kept."""

from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Input
from tests.engine.cache.support import CACHE_PRECISIONS, new_engine, tokens
from tests.engine.precision.models import forward, model
from tests.support import reference_checks
from tests.support.reference_checks import beam_options, engine_options, run

ENDLESS = {"task": "greedy", "eos_token_id": [], "return_scores": True}


@pytest.mark.parametrize("name", ["windowed", "sliding", "long_rope", "prefixed"])
def test_logits_of_a_long_prompt(name):
    row = tokens(1400)
    found = forward(new_engine(name, threads=2), Input(row))
    np.testing.assert_allclose(found, model(name).logits(row), atol=2e-3)


@pytest.mark.parametrize("cache_precision", CACHE_PRECISIONS)
@pytest.mark.parametrize("name", ["windowed", "sliding", "prefixed"])
def test_steps_have_the_bits_of_a_prompt(name, cache_precision):
    """The steps cross blocks and segments of keys, and three threads share each row."""
    settings = {"cache_precision": cache_precision, "prefix_cache": 0}
    engine, prompt = new_engine(name, threads=3, **settings), tokens(740)
    (output,) = run(engine, [Input(prompt)], **ENDLESS, max_new_tokens=140)
    steps, scorer = output.hypotheses[0], new_engine(name, **settings)
    with scorer.submit([Input(prompt, prefix=steps.ids)], {"task": "score"}) as job:
        job.wait()
        assert job.take_values(0).tolist() == steps.log_probs


@pytest.mark.parametrize("name", ["long_rope", "prefixed"])
@pytest.mark.parametrize("options", [{"task": "greedy"}, beam_options("transformers", num_beams=3)])
def test_searches(name, options):
    """With LongRoPE, the rows cross its 12 positions at different steps, or start past them."""
    inputs = [Input(tokens(length, length)) for length in (3, 11, 12, 13)]
    limits = {"min_new_tokens": 11, "max_new_tokens": 14}
    reference_checks.assert_matches_reference(name, inputs, **options | limits)


def test_a_guess_does_not_cross_to_the_long_frequencies():
    engine, row = new_engine("long_rope", prefix_cache=0), Input(tokens(4))
    (plain,) = run(engine, [row], **ENDLESS, max_new_tokens=20)
    guessed = replace(row, prediction=plain.hypotheses[0].ids)
    assert run(engine, [guessed], **ENDLESS, max_new_tokens=20) == [plain]


def test_memory_stops_growing_past_the_window():
    engine, sizes = new_engine("sliding"), []
    options = engine_options(engine, ENDLESS | {"max_new_tokens": 1900})
    with engine.submit([Input(tokens(8))], options) as job:
        while not job.advance(each_step=True):
            sizes.append(engine.info()["cache_bytes"])
    assert max(sizes[:300]) < max(sizes[:800]) == max(sizes) < 2.4 * max(sizes[:300])


@pytest.mark.parametrize(
    ("kept", "cached"),
    [(300, 499), (297, 497), (30, 192), (0, 192)],
    ids=["all", "all but its end", "its start", "none"],
)
def test_a_chat_longer_than_the_window_hits_the_prefix_cache(kept, cached):
    """The next turn has `kept` tokens of the reply, whose early windowed pages are gone."""
    engine, plain = new_engine("windowed"), new_engine("windowed", prefix_cache=0)
    prompt = tokens(200)
    (first,) = run(engine, [Input(prompt)], **ENDLESS, max_new_tokens=300)
    turn = [Input([*prompt, *first.hypotheses[0].ids[:kept], 0, *tokens(9)])]
    (second,) = run(engine, turn, **ENDLESS, max_new_tokens=5)
    assert [second] == run(plain, turn, **ENDLESS, max_new_tokens=5)
    assert second.cached_tokens == cached
    (again,) = run(engine, turn, **ENDLESS, max_new_tokens=5)
    assert (again, again.cached_tokens) == (second, len(turn[0].tokens) - 1)
