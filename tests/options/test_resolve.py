"""Public keywords to engine options."""

import numpy as np
import pytest

from fast_generation.options.layers import Layer, Settings
from fast_generation.options.resolve import resolve
from fast_generation.options.tokens import Vocabulary


def engine(keywords, defaults=None, lenient=False, **vocabulary):
    merged = Settings().merge(Layer.CHECKPOINT, defaults or {}).merge(Layer.CALL, keywords)
    return resolve(merged, Vocabulary(100, **vocabulary), lenient=lenient).engine


@pytest.mark.parametrize(
    ("keywords", "defaults", "task", "rule"),
    [
        ({}, {}, "greedy", None),
        ({"num_beams": 4}, {"beam_rule": "paddlenlp"}, "beam", "paddlenlp"),
        ({"num_beams": 1, "length_penalty": 2.0}, {"num_beams": 4}, "greedy", None),
        ({"num_beams": 1, "beam_rule": "v2"}, {}, "beam", "v2"),
        ({"do_sample": False}, {"do_sample": True, "top_k": 20}, "greedy", None),
        ({"decode_strategy": "sampling"}, {"num_beams": 4}, "sample", None),
        ({"decode_strategy": "beam_search_v1"}, {"beam_rule": "v3"}, "beam", "v1"),
        ({"beam_rule": "paddlenlp"}, {"decode_strategy": "beam_search_v3"}, "beam", "paddlenlp"),
        ({"num_beams": 3}, {"decode_strategy": "greedy_search"}, "beam", None),
        ({"num_beams": 1}, {"decode_strategy": "beam_search"}, "greedy", None),
        ({"do_sample": True}, {"decode_strategy": "greedy_search"}, "sample", None),
        ({"do_sample": True}, {"num_beams": 4}, "sample", None),
        ({"num_beams": 4}, {"do_sample": True}, "beam", None),
        ({"num_beams": 4}, {"decode_strategy": "sampling"}, "beam", None),
        ({"sampling_temperature": 1, "beam_size": 2}, {}, "beam", None),
        ({"sampling_topk": 10}, {}, "sample", None),
        ({"sampling_topk": 1, "beam_size": 2}, {}, "beam", None),
        ({"beam_rule": "ctranslate2"}, {}, "greedy", "ctranslate2"),
        ({"return_alternatives": True}, {"do_sample": True}, "alternatives", None),
    ],
)
def test_keywords_outrank_the_default_strategy(keywords, defaults, task, rule):
    options = engine(keywords, defaults)
    assert (options["task"], options.get("beam_rule")) == (task, rule)


def test_aliases_and_numpy_values():
    keywords = {"max_length": np.int64(5), "min_gen_length": 2, "end_tokens": np.array([3, 4])}
    assert engine(keywords, {"max_new_tokens": 9, "eos_token_id": 1}) == {
        "task": "greedy",
        "max_new_tokens": 5,
        "min_new_tokens": 2,
        "eos_token_id": [3, 4],
    }


def test_bans_take_the_engines_form():
    keywords = {
        "invalid_slices": [slice(3), slice(-2, None), slice(10, 14, 2), slice(7, 7)],
        "bad_words_ids": [[1], [5, 6]],
        "suppress_sequences": [["a", 8]],
        "suppress_tokens": range(2),
        "disable_unk": True,
    }
    options = engine(keywords, {"eos_token_id": 1}, unk_token_id=9, token_id={"a": 7}.__getitem__)
    assert options["invalid_slices"] == [[0, 3], [98, 100], [10, 11], [12, 13]]
    assert options["bad_words_ids"] == [[5, 6], [7, 8]]
    assert options["suppress_tokens"] == [0, 1, 9]


def test_only_lenient_mode_takes_values_for_another_strategy():
    keywords = {"decode_strategy": "sampling", "num_beams": 0, "length_penalty": "any"}
    assert engine(keywords, lenient=True) == {"task": "sample"}
    with pytest.raises(ValueError, match="num_beams=0 applies only to beam search"):
        engine(keywords)


def test_a_default_that_the_chosen_rule_lacks_is_dropped():
    defaults = {"num_beams": 4, "early_stopping": True}
    assert engine({"beam_rule": "v3"}, defaults)["early_stopping"] is True
    assert "early_stopping" not in engine({"beam_rule": "v2"}, defaults)
