"""The prefix cache, the narrow cache and predictions, as `Generator`'s users meet them."""

import dataclasses
import json
import pickle

import pytest

import fast_generation as fg
from fast_generation.results import to_json
from tests.generator.conftest import GPT
from tests.support import tiny_folder

HISTORY = "The lighthouse keeper wrote in his log every night, and on this night he wrote"


def test_a_later_turn_reuses_the_earlier_ones(gpt):
    options = {"max_new_tokens": 8, "return_scores": True, "cache_salt": "turns"}
    (first,) = gpt.generate(HISTORY, **options)
    ids = [*gpt.tokenize(HISTORY), *first.ids, 13]
    (second,) = gpt.generate([ids], **options)
    assert (first.cached_tokens, second.cached_tokens) == (0, len(ids) - 2)
    assert [second] == fg.load(GPT, prefix_cache=0).generate([ids], **options)


def test_cached_tokens_are_no_part_of_a_results_value(t5):
    first, second = (t5.generate("summarize: caches", max_new_tokens=3)[0] for _ in range(2))
    assert (first.cached_tokens, second.cached_tokens) == (0, len(t5.tokenize("summarize: caches")))
    assert first == second and dataclasses.asdict(first) == dataclasses.asdict(second)
    assert "cached_tokens" not in json.loads(to_json(second))
    for copy in (pickle.loads(pickle.dumps(second)), dataclasses.replace(second)):
        assert (copy, copy.cached_tokens) == (second, second.cached_tokens)


def test_scoring_keeps_to_its_salt(gpt):
    tenant = gpt.with_defaults(cache_salt="scored")
    tenant.score("Zebras graze quietly", " here")
    salts = ("other", "scored")
    results = [gpt.generate("Zebras graze", max_new_tokens=1, cache_salt=s)[0] for s in salts]
    assert [result.cached_tokens for result in results] == [
        0,
        len(gpt.tokenize("Zebras graze")) - 1,
    ]


def test_a_predicted_text_saves_passes():
    generator = fg.load(GPT, draft=None)
    (expected,) = generator.generate(HISTORY, max_new_tokens=24)
    before = generator.stats["passes"]
    assert generator.generate(HISTORY, max_new_tokens=24, prediction=expected.text) == [expected]
    assert generator.stats["passes"] - before <= 8
    guesses = [expected.ids, None, "far too long " * 2000]
    assert (
        generator.generate([HISTORY] * 3, max_new_tokens=24, prediction=guesses) == [expected] * 3
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "float32"),
        ({"precision": "int8"}, "int8"),
        ({"precision": "int8", "cache_precision": "float32"}, "float32"),
        ({"cache_precision": "bfloat16"}, "bfloat16"),
    ],
)
def test_info_names_the_caches(tmp_path, arguments, expected):
    info = fg.load(tiny_folder.save(tmp_path / "model"), prefix_cache=5000, **arguments).info
    assert (info["cache_precision"], info["prefix_cache"]) == (expected, 5000)


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("cache_precision", "int4", ValueError),
        ("cache_precision", None, TypeError),
        ("prefix_cache", -1, ValueError),
        ("prefix_cache", "2GB", ValueError),
        ("prefix_cache", True, TypeError),
        ("prefix_cache", 1.5, TypeError),
    ],
)
def test_bad_settings_are_refused_before_the_model_is_read(name, value, error):
    with pytest.raises(error, match=f"{name} is ") as caught:
        fg.load("there/is-no-such-model", **{name: value})
    assert caught.value.option == name
