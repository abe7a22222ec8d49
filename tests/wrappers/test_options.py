"""Every argument is honoured, also those that PaddleNLP's FastGeneration dropped or got wrong."""

import numpy as np
import paddle
import pytest

import fast_generation as fg
from fast_generation.options import definition as options
from tests.support import tiny_paddle as tiny
from tests.support.reference_search import Problem, decode
from tests.support.tiny_paddle import EOS, PAD
from tests.wrappers.harness import (
    BEAM,
    FAMILIES,
    GREEDY,
    KINDS,
    ROWS,
    SAMPLE,
    generate,
    inputs,
    native,
    problem,
    sequences,
    wrap,
    wrapper,
)


@pytest.mark.parametrize("name", FAMILIES)
def test_sampling_options_reach_the_search(name):
    greedy = generate(name, **GREEDY)
    for narrow in ({"top_k": 1}, {"top_p": 1e-8}, {"temperature": 1e-6}, {"temperature": 0}):
        assert generate(name, **SAMPLE | narrow) == greedy
    for wide in ({"top_p": 1.0}, {"top_p": 0.95}, {"top_k": 65}, {"top_k": 9, "top_p": 0.95}):
        assert generate(name, **SAMPLE | wide, seed=0) != greedy


@pytest.mark.parametrize("name", FAMILIES)
def test_min_length_and_the_forced_last_token(name):
    end = generate(name, **GREEDY)[0][0]
    search = GREEDY | {"eos_token_id": end, "min_length": 9, "forced_eos_token_id": 8}
    ids = wrapper(name)(**inputs(tiny.shared(name), ROWS), **search, return_scores=False).numpy()
    assert ids.shape == (10, 4)
    assert end not in ids[:9]
    assert ids[9].tolist() == [8] * 4
    assert (ids[:9, -1] != 8).any()


def test_the_forced_last_token_spares_rows_that_ended():
    end = generate("gpt", **GREEDY)[0][0]
    ids = wrapper("gpt")([ROWS[0]], **GREEDY, eos_token_id=end, forced_eos_token_id=8)
    assert ids[:, 0].tolist() == [end] * 10


def test_top_p_keeps_the_end_token_of_the_longest_row():
    samples = generate("t5", **SAMPLE | {"top_p": 0.9, "max_length": 90}, seed=0)
    assert [sample[-1] for sample in samples] == [EOS] * 4


def test_temperature_divides_the_heads_bias_too():
    search = {"temperature": 0.25, "max_length": 1, "seed": 0}
    ids, scores = wrapper("unimo")(**inputs(tiny.shared("unimo"), ROWS[:1]), **SAMPLE | search)
    rule = Problem(**problem("unimo", ROWS[0], task="sample", temperature=0.25))
    assert float(scores[0]) == pytest.approx(rule.score_of(ids[:, 0].tolist()), abs=1e-4)


def test_the_repetition_penalty_counts_a_token_once():
    search, row = GREEDY | {"repetition_penalty": 1.3}, list(range(5, 67)) + list(range(5, 25))
    assert generate("codegen", [row], **search) == native(tiny.shared("codegen"), row, **search)


def test_position_ids_are_honoured():
    shifted = paddle.to_tensor([[20 + index for index in range(len(ROWS[0]))]])
    for name in ("unimo", "miro", "gpt"):
        expected = native(tiny.shared(name), ROWS[0], **GREEDY, position_ids=shifted)
        assert generate(name, ROWS[:1], **GREEDY, position_ids=shifted) == expected
        assert generate(name, ROWS[:1], **GREEDY) != expected


@pytest.mark.parametrize("name", ["mbart", "pegasus"])
def test_the_forced_first_token_is_an_id_or_a_tensor(name):
    def expected(tokens):
        pairs = zip(ROWS, tokens)
        return [native(tiny.shared(name), r, **GREEDY, forced_bos_token_id=t)[0] for r, t in pairs]

    assert generate(name, **GREEDY, forced_bos_token_id=9) == expected([9] * 4)
    per_row = paddle.to_tensor([[9], [10], [11], [12]], "int32")
    assert generate(name, **GREEDY, forced_bos_token_id=per_row) == expected([9, 10, 11, 12])
    samples = generate(name, **SAMPLE, forced_bos_token_id=per_row, num_return_sequences=2)
    assert [sample[0] for sample in samples] == [9, 9, 10, 10, 11, 11, 12, 12]


@pytest.mark.parametrize(
    ("prefix", "per_row"),
    [
        ([7, 8], [[7, 8], [7, 8]]),
        ([[7, PAD, 8], []], [[7, PAD, 8], []]),
        (paddle.to_tensor([[7, 8], [9, PAD]]), [[7, 8], [9]]),
        (paddle.to_tensor([7, 8]), [[7, 8], [7, 8]]),
        (np.array([[7, -1], [9, 8]]), [[7], [9, 8]]),
    ],
)
def test_prefix(prefix, per_row):
    problems = [problem("gpt", r, prefix=p, max_new_tokens=10) for r, p in zip(ROWS, per_row)]
    expected = [list(decode(**one).hypotheses[0].ids) for one in problems]
    assert generate("gpt", ROWS[:2], **GREEDY, prefix=prefix) == expected


def test_paddle_seed_seeds_sampling_unless_seed_is_given():
    paddle.seed(5)
    first, second = generate("gpt", **SAMPLE), generate("gpt", **SAMPLE)
    paddle.seed(5)
    seeded = generate("gpt", **SAMPLE, seed=2**64 - 1)
    generate("gpt", **GREEDY)
    assert generate("gpt", **SAMPLE) == first != second
    assert generate("gpt", **SAMPLE, seed=[-1, 0, 1, 2]) == seeded
    assert generate("gpt", **SAMPLE, seed=paddle.to_tensor([-1])) == seeded


GENERATOR_OPTIONS = [
    {"do_sample": True, "top_k": 5, "top_p": 0.9, "temperature": 0.8, "seed": 3},
    {"do_sample": False, "min_new_tokens": 4, "repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
    {"do_sample": False, "bad_words_ids": [[9], [20, 21]], "suppress_tokens": list(range(30, 50))},
    {"do_sample": False, "invalid_slices": [slice(5, 40)], "suppress_sequences": [[50]]},
    {"do_sample": False, "static_prompt": [11, 12, 13], "eos_token_id": [EOS, 9]},
    {"return_alternatives": True, "num_return_sequences": 2, "min_alternative_expansion_prob": 0},
    {**BEAM, "num_beams": 4, "beam_rule": "paddlenlp", "num_beam_groups": 2, "diversity_rate": 1.0},
    {**BEAM, "beam_rule": "transformers", "early_stopping": "never"},
    {**BEAM, "beam_rule": "ctranslate2", "patience": 2},
    {**BEAM, "beam_rule": "glm", "consider_end": True, "deterministic": False, "seed": 4},
]


@pytest.mark.parametrize("keywords", GENERATOR_OPTIONS)
def test_the_options_of_generator_mean_the_same(keywords):
    keywords = {"max_new_tokens": 8} | {k: v for k, v in keywords.items() if k != "max_length"}
    if "num_beams" in keywords:
        keywords["length_penalty"] = 0.8
    results = fg.load(tiny.shared("gpt")).generate(ROWS, **keywords)
    ids = wrapper("gpt")(**inputs(tiny.shared("gpt"), ROWS), **keywords).numpy()
    found = (ids[:, :, 0] if ids.ndim == 3 else ids).T.tolist()
    expected = [hypothesis.ids for result in results for hypothesis in result.hypotheses]
    assert found == [one + [EOS] * (len(ids) - len(one)) for one in expected]


@pytest.mark.parametrize("name", ["gptj", "codegen"])
def test_a_configs_end_token_outside_the_vocabulary_never_comes(name):
    model = tiny.build(name, eos_token_id=50256)  # the default of both config classes
    (expected,) = native(model, ROWS[0], **GREEDY)
    assert wrap(name, model)([ROWS[0]], **GREEDY)[:, 0].tolist() == expected
    assert fg.load(model).generate([ROWS[0]], **GREEDY)[0].ids == expected
    ids, _ = fg.accelerate(model).generate(paddle.to_tensor([ROWS[0]]), use_fast=True, **GREEDY)
    assert ids.tolist() == [expected]


@pytest.mark.parametrize("strategy", [{}, {"decode_strategy": "greedy_search"}])
def test_alternatives_are_completed_greedily_outside_beam_search(strategy):
    model, row = tiny.shared("gpt"), ROWS[1]
    search = {"return_alternatives": True, "num_return_sequences": 8, "max_length": 10}
    for first, *rest in generate("gpt", [row], **search, **strategy):
        assert rest == native(model, [*row, first], **GREEDY | {"max_length": 9})[0]


@pytest.mark.parametrize("beams", [3, 4])  # 4 is also the signature's default
def test_num_beams_without_sampling_is_beam_search(beams):
    search = {"num_beams": beams, "length_penalty": 0.6, "max_length": 10}
    found = generate("t5", do_sample=False, beam_rule="paddlenlp", **search)
    expected = [native(tiny.shared("t5"), row, **BEAM | search)[0] for row in ROWS]
    assert [slots[0] for slots in found] == expected


@pytest.mark.parametrize(
    ("name", "truncate", "kept"),
    [
        ("gpt", 4, slice(-4, None)),
        ("gpt", True, slice(10 - tiny.POSITIONS, None)),
        ("bart", 4, slice(4)),
        ("bart", True, slice(tiny.POSITIONS)),
    ],
)
def test_truncate_keeps_a_prompts_end_and_a_sources_start(name, truncate, kept):
    rows = tiny.prompts((120, 2, 7))
    expected = [native(tiny.shared(name), row[kept], **GREEDY)[0] for row in rows]
    assert generate(name, rows, truncate=truncate, **GREEDY) == expected
    with pytest.raises(ValueError, match=f"truncate={truncate}.*max_seq_len"):
        generate("unimo", truncate=truncate)


def test_patience_may_leave_slots_empty():
    search = {"num_beams": 4, "beam_rule": "ctranslate2", "patience": 0.5, "length_penalty": 1.0}
    for row, slots in zip(ROWS, generate("t5", **BEAM | search), strict=True):
        best = decode(**problem("t5", row, task="beam", max_new_tokens=10, **search)).hypotheses[0]
        assert slots[0] == list(best.ids)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_mask_may_have_the_dtype_of_a_narrow_model(dtype):
    model = tiny.shared("unimo")
    mask = inputs(model, ROWS)["attention_mask"].clip(-1e4).astype(dtype)
    expected = [native(model, row, **GREEDY)[0] for row in ROWS]
    assert generate("unimo", attention_mask=mask, **GREEDY) == expected


@pytest.mark.parametrize("keyword", ["max_length", "max_new_tokens", "min_length"])
def test_a_refusal_names_the_keyword_that_was_typed(keyword):
    with pytest.raises(ValueError, match=f"{keyword} is -1"):
        generate("t5", **{keyword: -1})


def test_every_option_is_a_keyword():
    unset = dict.fromkeys(options.NAMES.keys() - GREEDY.keys())
    for name in KINDS:
        assert generate(name, **GREEDY, **unset) == generate(name, **GREEDY)


def test_disable_unk_uses_the_configs_id():
    unknown = generate("gpt", **GREEDY)[0][0]
    fast = wrap("gpt", tiny.build("gpt", unk_token_id=unknown))
    assert unknown not in sequences(fast([ROWS[0]], **GREEDY, disable_unk=True))[0]


def test_a_strategy_that_is_not_in_use_takes_any_value():
    junk = {"num_beams": 0, "diversity_rate": -5, "length_penalty": float("nan")}
    assert generate("t5", **SAMPLE, **junk, seed=1) == generate("t5", **SAMPLE, seed=1)
    assert generate("t5", **BEAM, top_k=-1, top_p=7, temperature=-1) == generate("t5", **BEAM)


def test_any_head_size_runs():
    model = tiny.build("gpt", hidden_size=21, num_attention_heads=3)
    assert sequences(wrap("gpt", model)([ROWS[0]], **GREEDY)) == native(model, ROWS[0], **GREEDY)


@pytest.mark.parametrize("name", ["gpt", "t5"])
def test_min_p_of_one_leaves_only_the_likeliest_token(name):
    greedy = generate(name, **GREEDY)
    assert generate(name, **SAMPLE, seed=1, min_p=1) == greedy != generate(name, **SAMPLE, seed=1)
