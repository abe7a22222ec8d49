"""Each beam rule and each option, in the engine, against the NumPy version."""

from dataclasses import replace

import pytest

from fast_generation.engine import Input
from tests.support.reference_checks import (
    RULES,
    RULES_WITH_EARLY_STOPPING,
    assert_matches_reference,
    beam_options,
    random_inputs,
    reference_arguments,
    run,
    tiny_engine,
)
from tests.support.reference_model import SPECS, tiny_model
from tests.support.reference_search import decode

INPUTS = random_inputs(6)
GREEDY = {"task": "greedy", "max_new_tokens": 10, "eos_token_id": [2], "return_scores": True}
SAMPLE = GREEDY | {"task": "sample", "num_return_sequences": 3, "temperature": 0.8, "top_k": 9}
ALTERNATIVES = GREEDY | {"task": "alternatives", "num_return_sequences": 4}
SEARCHES = {"greedy": GREEDY, "sample": SAMPLE, "alternatives": ALTERNATIVES}
SEARCHES |= {rule: beam_options(rule) for rule in RULES}


def reference_answers(options, inputs=INPUTS):
    arguments = (reference_arguments(tiny_model("decoder"), item, options) for item in inputs)
    return [decode(**each).hypotheses for each in arguments]


def assert_refused(message, options):
    with pytest.raises(ValueError, match=message):
        run(tiny_engine("decoder"), INPUTS, **options)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("model", SPECS)
def test_every_search_on_every_kind_of_model(model, search):
    assert_matches_reference(model, INPUTS, **SEARCHES[search])


def test_the_inputs_tell_the_rules_apart():
    searches = (beam_options(rule, repetition_penalty=1.2) for rule in RULES)
    answers = [str(reference_answers(options)) for options in searches]
    assert len(set(answers)) == len(RULES)
    assert len({len(best.ids) for (best,) in reference_answers(GREEDY)}) >= 4


CONSTRAINTS = [
    {"min_new_tokens": 6},
    {"min_new_tokens": 30},
    {"max_new_tokens": 1},
    {"eos_token_id": []},
    {"eos_token_id": [2, 5, 17]},
    {"repetition_penalty": 1.8},
    {"repetition_penalty": 0.5},
    {"no_repeat_ngram_size": 1},
    {"no_repeat_ngram_size": 2, "repetition_penalty": 0.3},
    {"bad_words_ids": [[13, 41], [17], [28, 13, 5]]},
    {"suppress_tokens": [2, 28, 52]},
    {"invalid_slices": [[0, 2], [20, 53]]},
    {"forced_bos_token_id": 9},
    {"forced_eos_token_id": 2, "max_new_tokens": 3},
    {"forced_eos_token_id": 11, "forced_bos_token_id": 9, "max_new_tokens": 1},
]


@pytest.mark.parametrize("constraint", CONSTRAINTS, ids=str)
def test_constraints_in_every_search(constraint):
    assert reference_answers(GREEDY | constraint) != reference_answers(GREEDY)
    for options in SEARCHES.values():
        assert_matches_reference("decoder", INPUTS[:4], **options | constraint)


RANKINGS = [
    {"num_beams": 1},
    {"num_beams": 7},
    {"num_return_sequences": 1},
    {"length_penalty": -1.0},
    {"length_penalty": 0.0, "num_return_sequences": 2},
    {"length_penalty": 3.0},
    {"length_penalty": 2.0, "early_stopping": True},
    {"length_penalty": 2.0, "early_stopping": "never"},
    {"diversity_rate": 0.9},
    {"diversity_rate": -0.9},
    {"num_beam_groups": 2, "diversity_rate": 1.5},
    {"num_beam_groups": 4, "diversity_rate": 0.7, "repetition_penalty": 1.5},
]


@pytest.mark.parametrize("ranking", RANKINGS, ids=str)
@pytest.mark.parametrize("rule", RULES)
def test_beam_options_under_every_rule(rule, ranking):
    options = beam_options(rule, **ranking)
    if "early_stopping" in ranking and rule not in RULES_WITH_EARLY_STOPPING:
        assert_refused("early_stopping is .*stop test of its own", options)
    elif "num_beam_groups" in ranking and rule == "v1":
        assert_refused("num_beam_groups is .*no groups", options)
    else:
        assert_matches_reference("decoder", INPUTS, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (beam_options("v3", num_return_sequences=5), "num_return_sequences is 5.*which is 4"),
        (beam_options("ctranslate2", patience=0.5), "is 4.*num_beams . patience, which is 2"),
        (beam_options("v3", patience=2.0), "patience is 2.*ctranslate2"),
        (beam_options("v3", num_beam_groups=3), "num_beam_groups is 3.*divide"),
        (beam_options("v3", deterministic=False), "deterministic is False.*glm"),
        (beam_options("v2", consider_end=False), "consider_end is False.*glm"),
        (ALTERNATIVES | {"num_return_sequences": 50, "num_beams": 50}, "product.*1024"),
    ],
)
def test_options_that_a_rule_cannot_honour(options, message):
    assert_refused(message, options)


@pytest.mark.parametrize("patience", [0.5, 1.9, 3.0])
def test_patience(patience):
    usual = beam_options("ctranslate2", length_penalty=2.0, num_return_sequences=2)
    assert reference_answers(usual | {"patience": patience}) != reference_answers(usual)
    assert_matches_reference("decoder", INPUTS, **usual, patience=patience)


def test_patience_allows_more_results_than_beams():
    options = beam_options("ctranslate2", num_beams=2, num_return_sequences=4, patience=2.0)
    outputs = assert_matches_reference("decoder", INPUTS, **options | {"max_new_tokens": 30})
    assert max(len(output.hypotheses) for output in outputs) == 4


def test_glm_returns_the_alive_beams_unless_it_considers_the_end():
    outputs = assert_matches_reference("decoder", INPUTS, **beam_options("glm", consider_end=False))
    assert not any(2 in beam.ids for output in outputs for beam in output.hypotheses)


@pytest.mark.parametrize("search", SEARCHES)
def test_each_input_has_its_own_prefix_and_limits(search):
    changes = [
        {"prefix": [4, 8, 15]},
        {"prefix": [2, 6], "min_new_tokens": 5},
        {"max_new_tokens": 3},
        {"prefix": [28, 13, 41], "max_new_tokens": 14},
        {"prefix": [3, 3], "max_new_tokens": 2},
        {},
    ]
    inputs = [replace(item, **change) for item, change in zip(INPUTS, changes)]
    outputs = assert_matches_reference("decoder", inputs, **SEARCHES[search], forced_bos_token_id=9)
    for item, output in zip(inputs, outputs):
        start = list(item.prefix) or [9]
        assert all(hypothesis.ids[: len(start)] == start for hypothesis in output.hypotheses)


@pytest.mark.parametrize(
    "change",
    [
        {"min_alternative_expansion_prob": 0.08},
        {"min_alternative_expansion_prob": 1.0},
        {"length_penalty": 1.0},
        {"return_scores": False},
        {"num_beams": 3, "beam_rule": "transformers", "length_penalty": 1.0},
        {"num_beams": 2, "beam_rule": "ctranslate2", "repetition_penalty": 2.0},
        {"beam_rule": "ctranslate2", "no_repeat_ngram_size": 1},
    ],
    ids=str,
)
@pytest.mark.parametrize("model", ["decoder", "relative"])
def test_alternatives(model, change):
    inputs = [*INPUTS[:4], replace(INPUTS[4], prefix=[7, 30])]
    assert_matches_reference(model, inputs, **ALTERNATIVES | change)


@pytest.mark.parametrize("options", [GREEDY, SAMPLE], ids=["greedy", "sample"])
@pytest.mark.parametrize(
    "change",
    [
        {"score_rule": "paddlenlp", "repetition_penalty": 1.4, "forced_bos_token_id": 9},
        {"return_scores": False},
        {"beam_rule": "ctranslate2", "no_repeat_ngram_size": 1},
    ],
    ids=str,
)
def test_scores_and_histories_outside_beam_search(options, change):
    assert_matches_reference("prefix_lm", INPUTS, **options | change)


@pytest.mark.parametrize("search", [name for name in SEARCHES if name != "sample"])
def test_a_row_with_every_token_banned_fails_alone(search):
    # Ids 10 to 13 are left, and each may occur once: the first prompt has used them all up.
    bans = {"invalid_slices": [[0, 10], [14, 53]], "no_repeat_ngram_size": 1, "max_new_tokens": 3}
    inputs = [Input([10, 11, 12, 13], max_new_tokens=5), Input([20, 21])]
    stuck, healthy = assert_matches_reference("decoder", inputs, **SEARCHES[search] | bans)
    assert stuck is None
    assert len(healthy.hypotheses[0].ids) == 3


@pytest.mark.parametrize("rule", RULES)
def test_more_beams_than_allowed_tokens(rule):
    options = beam_options(rule, num_beams=6, invalid_slices=[[0, 2], [4, 53]], max_new_tokens=4)
    assert_matches_reference("decoder", INPUTS[:3], **options)


@pytest.mark.parametrize("search", SEARCHES)
def test_a_vocabulary_of_many_chunks(search):
    options = SEARCHES[search] | {"max_new_tokens": 4, "repetition_penalty": 1.3}
    assert_matches_reference("decoder", INPUTS[:2], vocabulary=20011, **options)
