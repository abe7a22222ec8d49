"""A wrapper holds a snapshot, and leaves the caller's model alone."""

import copy
import logging
import subprocess
import sys

import numpy as np
import paddle
import pytest

from fast_generation.wrappers import base
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import FAMILIES, GREEDY, ROWS, generate, inputs, native, sequences, wrap


def describe(model):
    weights = {k: (id(v), v.dtype, v.numpy().tobytes()) for k, v in model.state_dict().items()}
    layers = [(id(layer), layer.training, sorted(vars(layer))) for layer in model.sublayers(True)]
    return weights, layers, model.config.to_dict()


@pytest.mark.parametrize("name", FAMILIES)
def test_the_model_is_left_unchanged(name):
    model = tiny.shared(name)
    before = describe(model)
    fast = wrap(name, model)
    fast.train()
    fast(**inputs(model, ROWS), **GREEDY)
    assert describe(model) == before


def test_a_request_for_float16_leaves_the_models_dtype():
    model = tiny.shared("bart")
    before = describe(model)
    assert wrap("bart", model, use_fp16_decoding=True)._fused.precision == "float16"
    assert describe(model) == before


@pytest.mark.full
def test_importing_changes_none_of_paddles_classes():
    script = """
import zlib, paddle, paddlenlp
classes = (paddle.nn.TransformerEncoder, paddle.nn.TransformerEncoderLayer, paddle.nn.Layer)
before = [dict(vars(one)) for one in classes]
import fast_generation as fg
[getattr(fg, name) for name in fg.__all__]
assert [dict(vars(one)) for one in classes] == before
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_refresh_takes_new_weights_and_config():
    model = tiny.build("gpt")
    fast = wrap("gpt", model)
    tiny.randomize(model, seed=1)
    model.config.forced_eos_token_id = 9
    assert sequences(fast(ROWS[:1], **GREEDY)) == generate("gpt", ROWS[:1], **GREEDY)
    fast.refresh()
    assert sequences(fast(ROWS[:1], **GREEDY)) == native(model, ROWS[0], **GREEDY)


def test_take_weights_frees_the_models_own():
    model = tiny.build("t5")
    fast = wrap("t5", model, take_weights=True)
    assert not any(parameter._is_initialized() for parameter in model.parameters())
    with pytest.raises(ValueError, match="take_weights"):
        fast.refresh()
    assert sequences(fast(**inputs(model, ROWS), **GREEDY)) == generate("t5", **GREEDY)


def test_a_copy_outlives_its_original():
    fast = copy.deepcopy(wrap("t5"))
    assert sequences(fast(ROWS[:1], **GREEDY)) == generate("t5", ROWS[:1], **GREEDY)


def test_a_model_in_training_mode_generates_without_dropout():
    model = tiny.build("bart")
    model.train()
    assert sequences(wrap("bart", model)(ROWS[:1], **GREEDY)) == generate(
        "bart", ROWS[:1], **GREEDY
    )


@pytest.mark.parametrize("fast_encoder", [False, True])
def test_enable_fast_encoder_gives_the_same_tokens(fast_encoder):
    fast = wrap("pegasus", enable_fast_encoder=fast_encoder)
    assert sequences(fast(ROWS[:1], **GREEDY)) == native(tiny.shared("pegasus"), ROWS[0], **GREEDY)


def test_the_default_precision_is_the_models_dtype():
    layer = paddle.nn.Linear(2, 2)
    assert base.choose_precision(None, False, layer) == "float32"
    layer.to(dtype="bfloat16")
    assert base.choose_precision(None, False, layer) == "bfloat16"
    assert base.choose_precision("float32", False, layer) == "float32"


def test_decoding_lib_is_logged_once_and_never_loaded(caplog):
    base._log_unused.cache_clear()
    with caplog.at_level(logging.WARNING, "fast_generation"):
        for _ in range(2):
            wrap("gpt", decoding_lib="no/such/library.so")
    assert [message.split()[0] for message in caplog.messages] == ["decoding_lib"]


@pytest.mark.parametrize("name", ["unimo", "miro", "unified"])
def test_the_prefix_lms_helpers(name):
    fast = wrap(name)
    for mask, lowest in ((fast.logits_mask, -1e9), (fast.generate_logits_mask(True), -1e4)):
        expected = np.zeros(tiny.VOCAB, np.float16 if lowest == -1e4 else np.float32)
        expected[[tiny.UNK, tiny.BOS, tiny.PAD]] = lowest
        np.testing.assert_array_equal(mask.numpy(), expected, strict=True)

    batch = inputs(tiny.shared(name), [[7, 8, 9], [5, 6]])
    prepared = fast.prepare_inputs_for_generation(**batch, seq_len=paddle.to_tensor([3, 2]))
    expected = {
        "input_ids": [[7, 8], [0, 5]],
        "token_type_ids": [[0, 0], [0, 0]],
        "decoder_type_ids": [[1], [1]],
        "attention_mask": [[[[1, 1], [1, 1]]], [[[0, 0], [0, 1]]]],
        "seq_len": [2, 1],
    }
    if name == "unified":
        expected |= {"position_ids": [[0, 1], [0, 0]], "decoder_position_ids": [[2], [1]]}
        expected |= {"role_ids": None, "decoder_role_ids": None}
    assert {k: v if v is None else v.tolist() for k, v in prepared.items()} == expected
