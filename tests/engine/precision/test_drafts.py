"""Guesses change the number of passes, and nothing that a caller can see."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import fast_generation as fg
from fast_generation.engine import Engine, Input, rules
from tests.engine.precision.models import (
    PRECISIONS,
    SCREENED_VOCABULARY,
    counting_passes,
    engine,
    model,
)
from tests.support.reference_checks import beam_options, engine_options, random_inputs, run
from tests.support.reference_model import SPECS, VOCABULARY

DRAFTS = [("float32", "int8"), ("float32", "int4"), ("bfloat16", "int4"), ("float16", "int4")]
GREEDY = {"task": "greedy", "max_new_tokens": 60}
_SOMETIMES = {
    "return_scores": [True],
    "eos_token_id": [[2], [2, 5], [9, 30, 41]],
    "min_new_tokens": [3, 16],
    "repetition_penalty": [0.7, 1.4],
    "no_repeat_ngram_size": [2, 3],
    "bad_words_ids": [[[4], [2, 2], [5, 2, 5]]],
    "suppress_tokens": [[5, 11]],
    "forced_bos_token_id": [13],
    "forced_eos_token_id": [2],
}
_SAMPLING = {
    "top_k": [1, 4, 20],
    "top_p": [0.5, 0.95],
    "temperature": [0.3, 1.5],
    "num_return_sequences": [2, 3],
}


def random_case(rng, kind):
    """Lengths fall on and beside the cache's pages of 16."""

    def pick(values):
        return values[rng.integers(len(values))]

    def ids(lengths):
        return rng.integers(pick([4, VOCABULARY]), size=pick(lengths)).tolist()

    options = {"task": pick(["greedy", "sample"])}
    choices = _SOMETIMES | (_SAMPLING if options["task"] == "sample" else {})
    options |= {name: pick(values) for name, values in choices.items() if rng.random() < 0.35}
    options["max_new_tokens"] = pick([1, 2, 3, 8, 15, 16, 17, 31, 32, 33])
    if kind == "decoder" and rng.random() < 0.3:
        options["static_prompt"] = ids([1, 15, 16, 17])
    inputs = [
        Input(
            ids([1, 2, 9, 14, 15, 16, 17, 31]),
            prefix=ids([0, 0, 1, 3])[: options["max_new_tokens"]],
            seed=int(rng.integers(2**32)),
        )
        for _ in range(pick([1, 1, 2, 3, 4, 6]))
    ]
    return inputs, options


def guessed(own, inputs, options, draft):
    """Checks the outputs against plain decoding; returns the passes saved and the tokens wasted."""
    if "static_prompt" in options:
        run(own, inputs, **options)  # only the first run computes it
    plain = counting_passes(own, lambda: run(own, inputs, **options, draft=None))
    drafted = counting_passes(own, lambda: run(own, inputs, **options, draft=draft))
    assert drafted[0] == plain[0], (inputs, options)
    return plain[1] - drafted[1], drafted[2] - plain[2]


@pytest.mark.parametrize(("precision", "draft"), [*DRAFTS, ("int8", "auto"), ("int4", "auto")])
@pytest.mark.parametrize("name", SPECS)
def test_outputs_are_bit_identical_to_plain_decoding(name, precision, draft):
    rng, totals = np.random.default_rng(list(f"{name}{precision}{draft}".encode())), {}
    for vocabulary in [VOCABULARY, SCREENED_VOCABULARY] * 25:
        inputs, options = random_case(rng, SPECS[name].kind)
        counts = guessed(engine(name, precision, vocabulary), inputs, options, draft)
        totals[options["task"]] = np.add(totals.get(options["task"], 0), counts)
    _, wasted = sum(totals.values())
    assert wasted > 0, "no guess was rejected"
    if draft != "auto":  # which only copies repeats in a model this small
        assert all(saved > 20 for saved, _ in totals.values()), "too few guesses were accepted"


@pytest.mark.parametrize("name", ["decoder", "prefix_lm"])
def test_guesses_stop_at_the_end_of_the_position_table(name):
    own = engine(name)
    inputs = [Input(np.random.default_rng(0).integers(VOCABULARY, size=2037).tolist())]
    assert guessed(own, inputs, GREEDY | {"clamp_to_positions": True}, "int8")[0] > 0


@pytest.mark.parametrize("precision", PRECISIONS)
def test_repeats_are_copied_without_a_draft(precision):
    own, options = engine("rotary", precision), GREEDY | {"invalid_slices": [[0, 20], [21, 53]]}
    assert own.info()["automatic_draft"] is None
    saved, wasted = guessed(own, [Input([20] * 9)], options, "auto")
    assert saved > 25
    assert wasted == 0


def test_repeats_are_copied_from_the_source():
    """No pair of tokens comes twice in the output, so only the source can hold the guesses."""
    own = engine("post_norm")
    steps = [[a, b] for a, b in itertools.product(range(53), repeat=2) if b != (a + 1) % 53]
    options = {"task": "greedy", "max_new_tokens": 40, "bad_words_ids": steps}
    options |= {"forced_bos_token_id": 2}
    assert guessed(own, [Input(list(range(50)))], options, "auto")[0] > 20
    assert guessed(own, [Input(list(range(50))[::-1])], options, "auto") == (0, 0)


@pytest.mark.parametrize("draft", ["int8", "int4"])
@pytest.mark.parametrize("name", SPECS)
def test_beams_are_bit_identical_to_plain_beam_search(name, draft):
    rng, totals = np.random.default_rng(list(f"{name}{draft}".encode())), np.zeros(2)
    for rule in [*rules.beam_rules()] * 10:
        inputs, options = random_case(rng, SPECS[name].kind)
        shared = {key: value for key, value in options.items() if key not in (*_SAMPLING, "task")}
        options = beam_options(rule, num_beams=int(rng.integers(2, 7)), **shared)
        totals += guessed(engine(name), inputs[:2], options, draft)
    saved, wasted = totals
    assert saved > 50, "too few steps were guessed right"
    assert wasted > 0, "no guess was rejected"


def test_drafted_beams_leave_only_real_keys_in_the_prefix_cache():
    caching = Engine(replace(model("rotary").pack("float32"), prefix_cache=1 << 24), 1)
    options = beam_options("transformers", num_beams=3, max_new_tokens=21, eos_token_id=[])
    for item in random_inputs(6):
        (output,) = run(caching, [item], **options, draft="int4")
        longer = [Input([*item.tokens, *beam.ids]) for beam in output.hypotheses]
        found = run(caching, longer, **GREEDY, return_scores=True)
        assert found == run(engine("rotary"), longer, **GREEDY, return_scores=True)
        assert all(own.cached_tokens > len(item.tokens) for own in found)


def test_large_batches_and_grouped_or_random_beams_do_not_guess():
    own, one = engine("decoder"), random_inputs(1)
    assert guessed(own, random_inputs(5), GREEDY, "int8") == (0, 0)
    assert guessed(own, random_inputs(4), GREEDY, "int8")[0] > 0
    for options in (
        beam_options("transformers", num_beams=7, eos_token_id=[]),
        beam_options("transformers", num_beam_groups=2, diversity_rate=0.5),
        beam_options("glm", deterministic=False),
    ):
        assert guessed(own, one, options, "int8") == (0, 0)


@pytest.mark.parametrize("name", SPECS)
def test_jobs_with_other_drafts_share_steps_and_free_the_cache(name):
    own, inputs = Engine(model(name).pack("float32"), 1), random_inputs(4)
    options = engine_options(own, GREEDY | {"task": "sample", "return_scores": True})
    jobs = []
    for item, draft in zip(inputs, ["int8", "int4", None, "int8"]):
        jobs.append(own.submit([item], options | {"draft": draft}))
        jobs[-1].advance(each_step=True)
    assert own.info()["cache_bytes"] > 0
    jobs.pop().close()
    for job in jobs:
        job.wait()
    assert own.info()["cache_bytes"] == 0
    assert [job.read(0) for job in jobs] == own.run(inputs[:3], options)


def test_each_input_keeps_its_own_limits():
    inputs = [replace(item, max_new_tokens=n) for item, n in zip(random_inputs(3), (1, 5, 18))]
    assert guessed(engine("decoder"), inputs, GREEDY, "int8")[0] > 0


@pytest.mark.parametrize(
    ("precision", "draft"),
    [("float32", "bfloat16"), ("float16", "int8"), ("int8", "int4"), ("float32", "small")],
)
def test_an_unsuitable_draft_is_refused(precision, draft):
    with pytest.raises(ValueError, match=f"draft is '{draft}'; for a model in {precision}.*'auto'"):
        fg.load("never/read", precision=precision, draft=draft)
    with pytest.raises(ValueError, match=f"draft is .{draft}."):
        run(engine("decoder", precision), [Input([1])], **GREEDY, draft=draft)


@pytest.fixture(scope="module")
def generators():

    plain = fg.load("google-t5/t5-small", draft=None)
    return plain, fg.load("google-t5/t5-small", draft="int8")


PROMPT = "translate English to German: The old house by the river was sold to a young family."


def test_a_stream_with_a_draft_joins_to_the_plain_text(generators):
    plain, drafted = generators
    expected = plain.generate(PROMPT)[0]
    pieces, passes, _ = counting_passes(drafted._engine, lambda: list(drafted.stream(PROMPT)))
    assert "".join(pieces) == expected.text
    assert len(pieces) > 1
    assert passes < len(expected.ids) / 2


def test_stop_strings_and_callbacks_cut_accepted_guesses_short(generators):
    plain, drafted = generators
    for word in plain.generate(PROMPT)[0].text.split()[1:5]:
        options = {"stop": word, "return_scores": True}
        expected = plain.generate(PROMPT, **options)[0]
        assert word not in expected.text
        assert drafted.generate(PROMPT, **options) == [expected]
        assert "".join(drafted.stream(PROMPT, stop=word)) == expected.text

    def until(generator, last):
        steps = []

        def callback(step):
            steps.append(step)
            return step.step == last

        return generator.generate(PROMPT, callback=callback, return_scores=True), steps

    for last in (2, 3, 99):
        assert until(drafted, last) == until(plain, last)
    assert drafted._engine.info()["cache_bytes"] == 0
