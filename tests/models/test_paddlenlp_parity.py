"""Every PaddleNLP family and switch gives the model's own logits and tokens."""

import numpy as np
import paddle
import pytest
from paddlenlp.transformers.t5.modeling import T5Attention

from fast_generation.engine import Input
from fast_generation.models.t5 import relative_buckets
from tests.models.running import assert_close, engine_of, logits
from tests.support import tiny_paddle as tiny

_FIELDS = {"token_type_ids": "types", "position_ids": "positions", "role_ids": "roles"}
NEW_TOKENS = 10


def _inputs(name, model, row):
    """The same row as native keywords, and as the engine's fields."""
    native = tiny.prefix_inputs(model, row) if name in tiny.PREFIX_LMS else {}
    return native, {_FIELDS[key]: native[key].tolist()[0] for key in native if key in _FIELDS}


@pytest.mark.parametrize("name", tiny.names())
def test_logits(name):
    model = tiny.shared(name)
    engine = engine_of(model)
    row, target = tiny.prompts((tiny.POSITIONS, 23))
    target = [tiny.BOS, *target] if engine.model.spec.encoder else None
    found = logits(engine, row, target, **_inputs(name, model, row)[1])
    expected = tiny.logits(model, row, target)
    words = slice(tiny.FIRST_WORD if name in tiny.PREFIX_LMS else 0, None)  # less the banned
    assert_close(found[:, words], expected[:, words])


@pytest.mark.parametrize("name", tiny.DECODERS + tiny.ENCODER_DECODERS + tiny.PREFIX_LMS)
def test_greedy_tokens(name):
    model = tiny.shared(name)
    engine = engine_of(model)
    options = {"task": "greedy", "max_new_tokens": NEW_TOKENS, "eos_token_id": [tiny.EOS]}
    for key in ("decoder_start_token_id", "forced_eos_token_id"):
        options[key] = getattr(model.config, key)
    for row in tiny.prompts((5, 9, 3)):
        native, fields = _inputs(name, model, row)
        expected, _ = model.generate(paddle.to_tensor([row]), max_new_tokens=NEW_TOKENS, **native)
        (output,) = engine.run([Input(row, **fields)], options)
        assert output.hypotheses[0].ids == expected.tolist()[0]


@pytest.mark.parametrize("name", ["unimo", "unified"])
def test_prefix_lms_ban_what_their_own_search_bans(name):
    model = tiny.shared(name)
    adjusted = model.adjust_logits_during_generation(paddle.zeros([1, tiny.VOCAB]))
    banned = np.flatnonzero(adjusted.numpy()[0]).tolist()
    assert list(engine_of(model).model.spec.masked_tokens) == banned


def test_t5_past_its_longest_distance():
    model = tiny.build("t5", relative_attention_max_distance=20)  # which PaddleNLP ignores
    row, target = tiny.prompts((150, 140))
    assert_close(logits(engine_of(model), row, target), tiny.logits(model, row, target))


@pytest.mark.parametrize("bidirectional", [False, True])
def test_t5_buckets(bidirectional):
    offsets = paddle.arange(-128, 129)
    for count in range(4, 100):  # with 100 buckets, Paddle 2 and 3 round a border differently
        expected = T5Attention._relative_position_bucket(offsets, bidirectional, count)
        assert relative_buckets(count, 128, bidirectional).tolist() == expected.tolist(), count


def test_transformer_looks_up_zeros_for_its_pad_but_scores_it_with_the_stored_row():
    model = tiny.shared("transformer-shared")
    assert model.src_word_embedding.word_embedding.weight[tiny.PAD].abs().sum() > 0
    row, target = [7, 8, 9], [tiny.PAD, 10, 11]
    assert_close(logits(engine_of(model), row, target), tiny.logits(model, row, target))


def test_opt_with_a_head_too_wide_to_run_uses_its_embedding():
    reference = tiny.shared("opt-projected")
    model = type(reference)(reference.config)
    model.opt.set_state_dict(reference.opt.state_dict())
    (row,) = tiny.prompts([6])
    assert_close(logits(engine_of(model), row), tiny.logits(reference, row))


@pytest.mark.parametrize("name", tiny.names())
def test_tiny_models_are_seeded(name):
    one, other = tiny.shared(name).state_dict(), tiny.build(name).state_dict()
    assert all(np.array_equal(one[key].numpy(), other[key].numpy()) for key in one)
