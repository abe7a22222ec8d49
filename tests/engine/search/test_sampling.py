"""Draws follow the reference's distribution. Seeds are fixed, so no test here is flaky."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Input
from tests.support.reference_checks import beam_options, random_inputs, run, tiny_engine
from tests.support.reference_model import tiny_model
from tests.support.reference_search import Problem, decode

PROMPT = [31, 8, 44]


def assert_small_chi_square(statistic, cells):
    """Four standard deviations, by the Wilson-Hilferty approximation: about 1 in 30,000."""
    spread = 2 / (9 * (cells - 1))
    assert statistic < (cells - 1) * (1 - spread + 4 * spread**0.5) ** 3


def assert_follows(outcomes, probabilities):
    """Pearson's test of integer `outcomes`, with neighbouring rare ones pooled by likelihood."""
    counts = np.bincount(outcomes, minlength=len(probabilities))
    assert not counts[probabilities == 0].any()
    order = np.argsort(probabilities)
    expected = probabilities[order] * len(outcomes)
    _, cell = np.unique(np.cumsum(expected) // 20, return_inverse=True)
    expected, counts = np.bincount(cell, expected), np.bincount(cell, counts[order])
    used = expected > 0
    assert_small_chi_square(((counts - expected)[used] ** 2 / expected[used]).sum(), used.sum())


def draw(options, *, seeds=100, per_seed=60, vocabulary=53):
    inputs = [Input(PROMPT, seed=seed) for seed in range(seeds)]
    engine = tiny_engine("decoder", 1, vocabulary)
    outputs = run(engine, inputs, task="sample", num_return_sequences=per_seed, **options)
    return np.array([sample.ids for output in outputs for sample in output.hypotheses])


def problem(options, vocabulary=53):
    return Problem(**tiny_model("decoder", vocabulary).problem(PROMPT), task="sample", **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6},
        {"temperature": 2.5},
        {"top_k": 4},
        {"top_k": 1000},
        {"top_p": 0.7},
        {"top_p": 1.0, "top_k": 0},
        {"top_k": 8, "top_p": 0.7, "temperature": 1.5},
        {"top_k": 8, "top_p": 0.5, "temperature": 1.5, "top_p_of_whole_mass": True},
        {"min_p": 0.06},
        {"min_p": 0.3, "temperature": 2.5},
        {"min_p": 0.3, "top_k": 8, "temperature": 2.0},
        {"min_p": 0.1, "top_p": 0.6, "temperature": 2.0},
        {"min_p": 0.25, "top_p": 0.9, "temperature": 2.0},
        {"top_k": 6, "repetition_penalty": 0.3, "invalid_slices": [[10, 30]]},
        {"temperature": 1.3, "min_new_tokens": 1, "eos_token_id": [2, 5]},
    ],
    ids=str,
)
def test_first_token(options):
    options = options | {"max_new_tokens": 1}
    assert_follows(draw(options)[:, 0], problem(options).sampling_distribution([]))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"top_p": 0.9},
        {"top_k": 3000, "temperature": 2.0},
        {"top_k": 300, "top_p": 0.8},
        {"min_p": 0.01},
    ],
    ids=str,
)
def test_a_vocabulary_of_many_chunks(options):
    options = options | {"max_new_tokens": 1}
    tokens = draw(options, seeds=40, vocabulary=20011)[:, 0]
    assert_follows(tokens, problem(options, 20011).sampling_distribution([]))


@pytest.mark.parametrize(("seeds", "per_seed"), [(4000, 1), (40, 100)])
def test_steps_and_neighbouring_seeds_are_independent(seeds, per_seed):
    options = {"max_new_tokens": 2, "top_k": 5, "temperature": 2.0}
    following = problem(options).sampling_distribution
    first = following([])
    pairs = np.array([first[token] * following([token]) for token in range(53)])
    ids = draw(options, seeds=seeds, per_seed=per_seed)
    assert_follows(ids[:, 0] * 53 + ids[:, 1], pairs.ravel())
    assert_follows(ids[::2, 0] * 53 + ids[1::2, 0], np.outer(first, first).ravel())


def test_the_statistical_test_sees_a_slightly_wrong_temperature():
    tokens = draw({"max_new_tokens": 1, "temperature": 1.15})[:, 0]
    with pytest.raises(AssertionError):
        assert_follows(tokens, problem({"max_new_tokens": 1}).sampling_distribution([]))


@pytest.mark.parametrize(
    "narrow",
    [{"top_p": 1e-8}, {"top_k": 1}, {"min_p": 1}, {"temperature": 1e-6}, {"temperature": 0}],
    ids=str,
)
def test_the_narrowest_sampling_is_greedy(narrow):
    inputs, limits = random_inputs(8), {"max_new_tokens": 12, "eos_token_id": [2]}
    outputs = run(tiny_engine("rotary"), inputs, task="sample", **limits, **narrow)
    for item, output in zip(inputs, outputs):
        (greedy,) = decode(**tiny_model("rotary").problem(item.tokens), **limits).hypotheses
        assert tuple(output.hypotheses[0].ids) == greedy.ids


@pytest.mark.parametrize(
    "options",
    [{"task": "sample", "max_new_tokens": 12}, beam_options("glm", deterministic=False)],
    ids=["sample", "glm"],
)
def test_a_seed_repeats_and_another_differs(options):
    engine, inputs = tiny_engine("decoder"), random_inputs(4)
    reseeded = [replace(item, seed=item.seed + 2**40) for item in inputs]
    assert run(engine, inputs, **options) == run(engine, inputs, **options)
    assert run(engine, inputs, **options) != run(engine, reseeded, **options)


def test_sampling_with_every_token_banned_fails():
    options = {"invalid_slices": [[0, 51]], "no_repeat_ngram_size": 1, "max_new_tokens": 3}
    with pytest.raises(ValueError, match="every token"):
        run(tiny_engine("decoder"), [Input(PROMPT)], task="sample", top_p=0.9, **options)


@pytest.mark.parametrize("steps", [1, 3])
def test_stochastic_beams(steps):
    """Whole results from the engine and from NumPy's draws without replacement, as two samples."""
    options = beam_options("glm", num_beams=2, max_new_tokens=steps, deterministic=False)
    options |= {"invalid_slices": [[12, 53]]}
    count, rng = 1500, np.random.default_rng(0)
    outputs = run(tiny_engine("decoder"), [Input(PROMPT, seed=i) for i in range(count)], **options)
    arguments = tiny_model("decoder").problem(PROMPT) | options
    results = [decode(**arguments, rng=rng) for _ in range(count)]
    ours, theirs = (
        Counter(tuple(tuple(beam.ids) for beam in each.hypotheses) for each in side)
        for side in (outputs, results)
    )
    cells = [(ours[key], theirs[key]) for key, both in (ours + theirs).items() if both >= 12]
    cells.append((count - sum(a for a, _ in cells), count - sum(b for _, b in cells)))
    assert len(cells) > 4
    assert_small_chi_square(sum((a - b) ** 2 / max(a + b, 1) for a, b in cells), len(cells))
