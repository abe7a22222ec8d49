"""`generate(use_fast=True)` returns what PaddleNLP's own `generate` returns."""

import numpy as np
import paddle
import pytest
from paddlenlp.generation import GenerationConfig

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.wrappers.accelerate.native import accelerated, assert_native, assert_same, batch, padded

ALL = [*tiny.DECODERS, *tiny.ENCODER_DECODERS, *tiny.PREFIX_LMS]
FAMILIES = [name for name in ALL if "-" not in name and name != "miro"] + ["unified-roles"]
BEAM = {"decode_strategy": "beam_search", "num_beams": 3}
GROUPS = BEAM | {"num_beams": 4, "num_beam_groups": 2, "diversity_rate": 0.7}
SEARCHES = {
    "greedy": {},
    "beam": BEAM | {"num_return_sequences": 2},
    "groups": GROUPS | {"num_return_sequences": 3},
}


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    "name",
    [name if name in FAMILIES else pytest.param(name, marks=pytest.mark.full) for name in ALL],
)
def test_every_model(name, search, engine_calls):
    assert_native(accelerated(name), engine_calls, **batch(name), **SEARCHES[search], max_length=9)


OPTIONS = [
    {},
    {"max_new_tokens": 5, "max_length": 9},
    {"max_new_tokens": 20, "max_length": 4, "min_length": 3},
    {"min_new_tokens": 6, "min_length": 2, "max_length": 8},
    {"repetition_penalty": 1.7, "no_repeat_ngram_size": 2},
    {"eos_token_id": [tiny.EOS, 9, 30, 41], "pad_token_id": tiny.PAD},
    {"forced_bos_token_id": 11, "forced_eos_token_id": 12, "max_length": 3},
    {"forced_bos_token_id": 11, "forced_eos_token_id": 12, "max_length": 1},
    {"decoder_start_token_id": 7, "trunc_input": False},
    {"num_beams": 0, "top_k": -3, "temperature": 9.0, "use_cache": True, "do_sample": False},
    {"decode_strategy": "sampling", "top_k": 1, "temperature": 0.5, "num_return_sequences": 2},
    {"decode_strategy": "sampling", "top_p": 0.0, "num_beams": 0, "trunc_input": False},
    BEAM | {"length_penalty": 2.5, "early_stopping": "never"},
    BEAM | {"length_penalty": -1.0, "min_length": 4, "repetition_penalty": 1.4},
    BEAM | {"diversity_rate": 0.8, "no_repeat_ngram_size": 2, "num_return_sequences": 3},
    GROUPS | {"num_beams": 6, "num_beam_groups": 3, "early_stopping": True},
    GROUPS | {"diversity_rate": -0.5, "max_length": 5},
]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", ["gpt", "bart"])
def test_options(name, options, engine_calls):
    assert_native(accelerated(name), engine_calls, **batch(name), **options)


def test_rows_that_end_early_hold_the_pad_id(engine_calls):
    inputs = padded(tiny.prompts([4] * 6))
    ids = assert_native(accelerated("gpt"), engine_calls, input_ids=inputs, pad_token_id=tiny.UNK)
    assert (ids[:, -1] == tiny.UNK).any()


def test_without_a_pad_id_the_end_token_pads(engine_calls):
    model = fg.accelerate(tiny.build("gpt", pad_token_id=None))
    ids = assert_native(model, engine_calls, input_ids=padded(tiny.prompts([4] * 6)))
    assert (ids[:, -2:] == tiny.EOS).all(axis=1).any()


@pytest.mark.parametrize("name", ["gpt", "t5"])
def test_no_input_starts_from_the_start_token(name, engine_calls):
    assert_native(accelerated(name), engine_calls, forced_bos_token_id=20, max_length=5)


def test_settings_come_from_where_native_finds_them(engine_calls):
    model, inputs = fg.accelerate(tiny.build("gpt")), batch("gpt")
    results = [assert_native(model, engine_calls, **inputs)]
    model.config.no_repeat_ngram_size = 1
    model.config.eos_token_id = int(results[0][0, 0])
    results.append(assert_native(model, engine_calls, **inputs))
    model.generation_config = GenerationConfig(num_beams=2, max_new_tokens=3)
    results.append(assert_native(model, engine_calls, **inputs))
    given = GenerationConfig(max_new_tokens=2, repetition_penalty=1.5)
    results.append(assert_native(model, engine_calls, **inputs, generation_config=given))
    assert len({str(ids) for ids in results}) == 4


@pytest.mark.parametrize("name", ["unimo", "unified"])
def test_a_prefix_lm_needs_only_its_ids(name, engine_calls):
    rows = tiny.prompts((5, 9, 3))
    inputs = {"input_ids": padded(rows, left=True), "max_length": 6}
    assert_native(accelerated(name), engine_calls, **inputs)
    assert_native(accelerated(name), engine_calls, **inputs, seq_len=paddle.to_tensor([5, 9, 3]))
    mask = (inputs["input_ids"] == tiny.PAD).astype("float32")[:, None, None] * -1e9
    assert_native(accelerated(name), engine_calls, **inputs, attention_mask=mask)


@pytest.mark.parametrize("name", ["gpt", "opt", "llama", "pegasus"])
def test_positions_and_types_count_where_they_count_natively(name, engine_calls):
    ids = padded(tiny.prompts((4, 4)))
    positions = paddle.to_tensor([[3, 4, 9, 10], [0, 0, 1, 5]])
    extra = {"position_ids": positions, "token_type_ids": paddle.ones_like(ids)}
    assert_native(accelerated(name), engine_calls, input_ids=ids, **extra, max_length=6)


@pytest.mark.parametrize("name", ["bart", "t5"])
def test_a_given_encoder_output_is_used(name, engine_calls):
    model, ids = accelerated(name), batch(name)["input_ids"]
    other = paddle.where(ids == tiny.PAD, ids, paddle.flip(ids, 0) % 50 + tiny.FIRST_WORD)
    mask = (ids != tiny.PAD).astype("int64")
    states = model.get_encoder()(input_ids=other, attention_mask=mask)
    assert_native(model, engine_calls, input_ids=ids, encoder_output=states, max_length=6)


@pytest.mark.parametrize("name", ["gpt", "codegen", "bart"])
@pytest.mark.parametrize("left", [True, False])
def test_a_padded_row_equals_its_native_run_alone(name, left):
    model, rows = accelerated(name), tiny.prompts((5, 9, 3))
    options = {"max_length": 6, "repetition_penalty": 1.3}
    ids, scores = model.generate(padded(rows, left), use_fast=True, **options)
    for index, row in enumerate(rows):
        alone = model.generate(padded([row]), **options)
        assert_same((ids[index : index + 1, : alone[0].shape[1]], scores[index : index + 1]), alone)


def test_a_limit_past_the_position_table_matters_only_if_it_is_reached(engine_calls):
    model, ids = accelerated("gpt"), padded(tiny.prompts([tiny.POSITIONS - 4]))
    first = model.generate(ids, max_length=1)[0].item()
    assert_native(model, engine_calls, input_ids=ids, max_length=50, eos_token_id=first)
    assert_native(model, engine_calls, input_ids=ids, max_length=5, min_length=5)
    with pytest.raises(ValueError, match="max_length is 50.* limit to 5,"):
        model.generate(ids, max_length=50, min_length=50, use_fast=True)


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 0, "temperature": 2.0},
        {"top_k": 4, "temperature": 0.8, "repetition_penalty": 2.0},
        {"top_k": 6, "top_p": 0.5, "temperature": 3.0},
        {"top_k": 0, "top_p": 0.6, "temperature": 1.5},
    ],
    ids=str,
)
def test_sampling_draws_from_the_native_distribution(options, monkeypatch):
    model, ids, draws = accelerated("gpt"), padded(tiny.prompts([5])), 4000
    options = options | {"decode_strategy": "sampling", "max_length": 1}
    offered = []
    with monkeypatch.context() as context:  # native's score for each token, and its weights
        every_token = paddle.arange(tiny.VOCAB)[:, None]
        context.setattr(paddle, "multinomial", lambda probs: offered.append(probs) or every_token)
        native_scores = model.generate(ids, num_return_sequences=tiny.VOCAB, **options)[1].numpy()
    weights = offered[0].numpy()[0]
    expected = weights / weights.sum() * draws

    paddle.seed(0)
    options |= {"num_return_sequences": draws // 8, "use_fast": True}
    tokens, scores = model.generate(ids.tile([8, 1]), **options)
    counts = np.bincount(tokens.numpy()[:, 0], minlength=tiny.VOCAB)
    assert (expected > 0).sum() > 1
    assert not counts[expected == 0].any()
    assert (np.abs(counts - expected) < 4.5 * np.sqrt(expected) + 1).all()
    np.testing.assert_allclose(scores.numpy(), native_scores[tokens.numpy()[:, 0]], atol=1e-4)


def test_paddle_seed_seeds_sampling():
    def sample(**options):
        options |= {"decode_strategy": "sampling", "temperature": 3.0, "use_fast": True}
        return accelerated("gpt").generate(**batch("gpt"), **options)[0].tolist()

    paddle.seed(5)
    first, second = sample(), sample()
    paddle.seed(5)
    assert sample() == first != second
    assert sample(seed=1) == sample(seed=1) != sample(seed=9)


def test_options_that_native_lacks_are_honoured():
    model, inputs = accelerated("gpt"), batch("gpt")
    banned = model.generate(**inputs, max_length=1)[0].flatten().tolist()
    ids, _ = model.generate(**inputs, use_fast=True, suppress_tokens=banned)
    assert not np.isin(ids.numpy(), banned).any()


def test_results_that_forced_tokens_leave_no_room_for_are_padding():
    model, inputs = accelerated("t5"), batch("t5") | BEAM | {"forced_bos_token_id": tiny.EOS}
    ids, scores = model.generate(**inputs, num_return_sequences=2, use_fast=True)
    assert_same((ids[::2], scores[::2]), model.generate(**inputs))
    assert (ids[1::2] == tiny.PAD).all()
    assert np.isneginf(scores.numpy()[1::2]).all()


@pytest.mark.full
@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize(
    ("checkpoint", "row"),
    [
        ("distilbert/distilgpt2", [464, 3139, 286, 4881, 318]),
        ("google-t5/t5-small", [13959, 1566, 12, 2968, 10, 1804, 1379, 5, 1]),
    ],
)
def test_real_checkpoints(checkpoint, row, search, engine_calls):
    model = fg.accelerate(fg.load_paddle(checkpoint))
    assert_native(model, engine_calls, input_ids=padded([row]), **SEARCHES[search], max_length=12)
