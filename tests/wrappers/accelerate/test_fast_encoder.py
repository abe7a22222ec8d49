"""The fast encoder gives Paddle's own hidden states."""

import copy

import numpy as np
import paddle
import pytest
from paddle import nn
from paddlenlp import transformers

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.wrappers.accelerate.native import batch

HIDDEN = 24
REAL = np.array([[1] * 7, [1] * 4 + [0] * 3, [0] * 5 + [1] * 2], bool)
SOURCE = paddle.to_tensor(np.random.default_rng(0).standard_normal((3, 7, HIDDEN), np.float32))
KEYS = paddle.to_tensor(REAL[:, None, None])
ADDITIVE = (KEYS.astype("float32") - 1) * 1e4


def build(final_norm=None, layers=2, layer_class=nn.TransformerEncoderLayer, **switches):
    encoder = layer_class(HIDDEN, 3, 40, **switches)
    if layers:
        encoder = nn.TransformerEncoder(encoder, layers, final_norm)
    encoder.eval()
    tiny.randomize(encoder)
    return encoder


def assert_states(actual, expected, real=REAL):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual.numpy()[real], expected.numpy()[real], atol=1e-4)


@pytest.mark.parametrize(
    "switches",
    [
        {},
        {"normalize_before": True, "activation": "gelu", "final_norm": nn.LayerNorm(HIDDEN)},
        {"bias_attr": False, "activation": "silu", "layer_norm_eps": 9e-4},
        {"layers": 0},
    ],
    ids=["post", "pre", "bias-free", "one layer"],
)
def test_states_are_paddles_with_zeros_at_padding(switches, engine_calls):
    encoder = build(**switches)
    expected = encoder(SOURCE, ADDITIVE)
    assert fg.enable_fast_encoder(encoder) is encoder
    states = encoder(SOURCE, ADDITIVE)
    assert_states(states, expected)
    assert not states.numpy()[~REAL].any()
    assert fg.disable_fast_encoder(encoder) is encoder
    np.testing.assert_array_equal(encoder(SOURCE, ADDITIVE).numpy(), expected.numpy())
    assert len(engine_calls) == 1


@pytest.mark.parametrize(
    ("mask", "real"),
    [
        (None, np.ones_like(REAL)),
        (KEYS, REAL),
        (KEYS.astype("int64"), REAL),
        (ADDITIVE.tile([1, 1, 7, 1]), REAL),
        (ADDITIVE + ADDITIVE.transpose([0, 1, 3, 2]), REAL),
        (ADDITIVE[1, 0], REAL[[1, 1, 1]]),
    ],
    ids=["none", "bool", "int", "square", "rows too", "broadcast"],
)
def test_masks_mean_what_they_mean_to_paddle(mask, real):
    assert_states(fg.enable_fast_encoder(build())(SOURCE, mask), build()(SOURCE, mask), real)


@pytest.mark.parametrize(
    ("keywords", "named"),
    [
        ({"src_mask": KEYS.astype("float32")}, "src_mask"),
        ({"src_mask": paddle.ones([7, 7]).tril().astype("bool")}, "mask"),
        ({"cache": []}, "cache"),
        ({"output_attentions": True}, "output_attentions"),
        ({"output_hidden_states": True}, "output_hidden_states"),
    ],
)
def test_what_it_cannot_compute_is_refused(keywords, named):
    encoder = fg.enable_fast_encoder(build())
    with pytest.raises(ValueError, match=named):
        encoder(SOURCE, **keywords)
    assert_states(encoder(SOURCE, KEYS), build()(SOURCE, KEYS))


def test_it_trains_natively_and_then_follows_the_weights(engine_calls):
    encoder = fg.enable_fast_encoder(build(dropout=0.0))
    before = encoder(SOURCE, KEYS)
    encoder.train()
    encoder(SOURCE, KEYS).square().mean().backward()
    paddle.optimizer.SGD(1.0, parameters=encoder.parameters()).step()
    encoder.eval()
    assert len(engine_calls) == 1
    after = encoder(SOURCE, KEYS)
    assert np.abs((after - before).numpy()).max() > 0.01
    assert_states(after, fg.disable_fast_encoder(copy.deepcopy(encoder))(SOURCE, KEYS))
    assert len(engine_calls) == 2


class Doubling(nn.TransformerEncoderLayer):
    def forward(self, *arguments, **keywords):
        return 2 * super().forward(*arguments, **keywords)


@pytest.mark.parametrize(
    ("switches", "cause", "fast_layers"),
    [
        ({"activation": "tanh"}, "activation", 0),
        ({"layer_class": Doubling}, "Doubling has its own forward", 0),
        ({"final_norm": nn.LayerNorm(HIDDEN, 9e-4)}, "differ", 2),
    ],
)
def test_other_arithmetic_stays_native_with_a_warning(switches, cause, fast_layers, engine_calls):
    encoder = build(**switches)
    expected = encoder(SOURCE, KEYS)
    with pytest.warns(UserWarning, match=cause):
        fg.enable_fast_encoder(encoder)
    assert_states(encoder(SOURCE, KEYS), expected)
    assert len(engine_calls) == fast_layers


def test_nothing_is_enabled_in_training_mode(engine_calls):
    encoder = build()
    encoder.train()
    with pytest.warns(UserWarning, match="training mode"):
        fg.enable_fast_encoder(encoder)
    encoder.eval()
    encoder(SOURCE)
    assert not engine_calls


def test_inside_ernie(engine_calls):
    config = transformers.ErnieConfig(
        vocab_size=tiny.VOCAB,
        hidden_size=HIDDEN,
        num_hidden_layers=2,
        num_attention_heads=3,
        intermediate_size=40,
    )
    model, ids = transformers.ErnieModel(config), batch("bart")["input_ids"]
    model.eval()
    tiny.randomize(model)
    states, pooled = model(ids)
    fg.enable_fast_encoder(model)
    assert_states(model(ids)[0], states, ids.numpy() != tiny.PAD)
    assert_states(model(ids, return_dict=True).pooler_output, pooled, ...)
    assert len(engine_calls) == 2


def test_under_native_generate(engine_calls):
    model, inputs = tiny.build("bart"), batch("bart")
    expected = model.generate(**inputs)[0].tolist()
    assert fg.enable_fast_encoder(model).generate(**inputs)[0].tolist() == expected
    assert len(engine_calls) == 1


def test_it_survives_to_static_and_saving(tmp_path):
    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.encoder = build()

        def forward(self, source, mask):
            return self.encoder(source, mask) + 1

    model = Model()
    model.eval()
    expected = model(SOURCE, ADDITIVE)
    shapes = ([None, None, HIDDEN], [None, 1, 1, None])
    spec = [paddle.static.InputSpec(shape, "float32") for shape in shapes]
    graph = paddle.jit.to_static(fg.enable_fast_encoder(model), input_spec=spec, full_graph=True)
    paddle.jit.save(graph, str(tmp_path / "model"))
    for runnable in (graph, paddle.jit.load(str(tmp_path / "model"))):
        states = runnable(SOURCE, ADDITIVE)
        assert_states(states, expected)
        assert (states.numpy()[~REAL] == 1).all()  # the engine's zeros
