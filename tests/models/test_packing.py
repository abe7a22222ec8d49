"""What `pack` stores, frees and refuses."""

import dataclasses
from unittest import mock

import numpy as np
import paddle
import pytest

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint, open_state_dict
from fast_generation.models import describe, pack
from fast_generation.models.config import Config
from tests.models.running import assert_same_weights
from tests.support import tiny_paddle as tiny

EMBEDDINGS = ("encoder.embedding", "decoder.embedding", "head.weight")


def _arrays(model):
    return {key: tensor.numpy().copy() for key, tensor in model.state_dict().items()}


def _stored_embeddings(model):
    tensors = pack(open_checkpoint(model)).tensors
    return len({tensors[name] for name in EMBEDDINGS if name in tensors})


@pytest.mark.parametrize(
    ("name", "count"),
    [("gpt", 1), ("unimo", 1), ("t5", 1), ("t5-gated", 2), ("bart", 2), ("transformer", 3)],
)
def test_tied_weights_are_stored_once(name, count):
    assert _stored_embeddings(tiny.shared(name)) == count


def test_separate_parameters_are_tied_only_while_every_value_is_equal():
    model = tiny.build("bart", vocab_size=700)
    values = model.bart.shared.weight.numpy().copy()
    model.lm_head_weight.set_value(values)
    assert _stored_embeddings(model) == 1
    values[-1, -1] += 1
    model.lm_head_weight.set_value(values)
    assert _stored_embeddings(model) == 2


@pytest.mark.parametrize("name", ["gpt-fused", "codegen", "t5-gated", "transformer-shared"])
def test_packing_is_a_snapshot_that_leaves_the_model_alone(name):
    model = tiny.build(name)
    before = _arrays(model)
    packed = pack(open_checkpoint(model))
    np.testing.assert_equal(_arrays(model), before)
    tiny.randomize(model, seed=1)
    assert_same_weights(packed, pack(open_checkpoint(tiny.shared(name))))


@pytest.mark.parametrize("name", ["gpt", "bart", "t5", "unimo", "transformer-shared"])
def test_take_weights_frees_every_parameter(name):
    model = tiny.build(name)
    packed = pack(open_checkpoint(model), take_weights=True)
    assert_same_weights(packed, pack(open_checkpoint(tiny.shared(name))))
    assert not any(parameter._is_initialized() for parameter in model.parameters())
    with pytest.raises(ValueError, match="holds no data, as after take_weights=True"):
        open_checkpoint(model)


def test_a_refused_model_keeps_its_weights():
    model = tiny.build("gpt")
    with pytest.raises(ValueError, match="precision"):
        pack(open_checkpoint(model), "int3", take_weights=True)
    model.config.num_hidden_layers += 1
    with pytest.raises(ValueError, match=r"no gpt\.decoder\.layers\.2\.norm1\.weight"):
        pack(open_checkpoint(model), take_weights=True)
    assert all(parameter._is_initialized() for parameter in model.parameters())


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_other_float_types_are_widened(dtype):
    model = tiny.shared("bart")
    config = model.config.to_dict()
    cast = {key: tensor.astype(dtype) for key, tensor in model.state_dict().items()}
    widened = {key: tensor.astype("float32") for key, tensor in cast.items()}
    assert_same_weights(*(pack(open_state_dict("bart", config, s)) for s in (cast, widened)))


def test_transformer_from_its_arguments_and_a_state_dict():
    model = tiny.shared("transformer")
    checkpoint = open_state_dict("transformer", tiny.TRANSFORMER_ARGUMENTS, _arrays(model))
    assert_same_weights(pack(checkpoint), pack(open_checkpoint(model)))


@pytest.mark.parametrize("name", ["gpt-fused", "opt", "gptj", "llama", "mbart", "t5", "unified"])
def test_each_missing_or_misshapen_weight_is_named(name):
    checkpoint = open_checkpoint(tiny.shared(name))
    names = [tensor.identity for tensor in checkpoint.weights.values()]
    for key, tensor in checkpoint.weights.items():
        is_buffer = key.endswith(("attn.bias", "masked_bias", "final_logits_bias"))
        if is_buffer or names.count(tensor.identity) > 1:
            continue
        others = {other: value for other, value in checkpoint.weights.items() if other != key}
        with pytest.raises(ValueError, match=f"has no {key}"):
            pack(dataclasses.replace(checkpoint, weights=others))
        others[key] = dataclasses.replace(tensor, shape=(*tensor.shape[:-1], 3))
        with pytest.raises(ValueError, match=rf"{key} has shape \[.*3\]; .* must be \["):
            pack(dataclasses.replace(checkpoint, weights=others))


@pytest.mark.parametrize(
    ("child", "dtype", "message"),
    [
        ("weight", "int8", "q_proj.weight has dtype int8"),
        ("lora_A", "float32", "has .*q_proj.lora_A, for which"),
        ("lora_A.weight", "float32", "has .*q_proj.lora_A.weight, for which"),
        ("bias", "float32", "has .*q_proj.bias, for which"),
    ],
)
def test_weights_that_would_change_the_answer_are_not_ignored(child, dtype, message):
    model = tiny.shared("llama")
    extra = {f"llama.layers.1.self_attn.q_proj.{child}": np.ones([tiny.HIDDEN] * 2, dtype)}
    with pytest.raises(ValueError, match=message):
        pack(open_state_dict("llama", model.config.to_dict(), model.state_dict() | extra))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("gpt", "hidden_activation", "relu"),
        ("gpt", "num_attention_heads", 5),
        ("gpt", "hidden_size", None),
        ("gpt", "num_hidden_layers", "2"),
        ("opt", "hidden_act", "mish"),
        ("gptj", "rotary_dim", 3),
        ("codegen", "n_head", 2),
        ("llama", "alibi", True),
        ("llama", "use_long_sequence_strategies", True),
        ("llama", "rope_scaling_type", "yarn"),
        ("llama", "num_key_value_heads", 3),
        ("llama", "num_attention_heads", 64),
        ("llama", "rope_scaling", {"full_attention": {"rope_theta": 5}}),
        ("llama", "quantization_config", {"quant_type": "a8w8"}),
        ("bart", "activation_function", "tanh"),
        ("t5", "feed_forward_proj", "gated-mish"),
        ("t5", "relative_attention_num_buckets", 2),
        ("t5", "layer_norm_epsilon", float("nan")),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_by_key(name, key, value):
    checkpoint = open_checkpoint(tiny.shared(name))
    found = "missing" if value is None else repr(value)
    with pytest.raises(ValueError, match=f"{key} in the model's config is {found}; it must be"):
        pack(dataclasses.replace(checkpoint, config=checkpoint.config | {key: value}))


@pytest.mark.parametrize("name", tiny.names())
def test_any_odd_value_in_a_config_is_refused_before_it_sizes_anything(name):
    checkpoint = open_checkpoint(tiny.shared(name))
    spec = describe(checkpoint).spec
    with mock.patch.object(Config, "get", autospec=True, side_effect=Config.get) as get:
        describe(checkpoint)
    for key in {call.args[1] for call in get.call_args_list}:
        for value in (10**9, 10**400, -1, 0, 1.5, float("nan"), True, "x", [1], {"a": {}}):
            try:
                odd = describe(
                    dataclasses.replace(checkpoint, config=checkpoint.config | {key: value})
                )
            except ValueError as error:
                assert "in the model's config is" in str(error), (key, value)  # noqa: PT017
            else:
                sizes = [n for stored in odd.stored.values() for n in stored.shape]
                assert max(sizes) <= 2**24 and len(odd.stored) < 100 * spec.decoder.layers, key


@pytest.mark.parametrize(
    "key", ["bart.decoder.decoder.layers.1.linear2.weight", "final_logits_bias"]
)
def test_a_model_with_a_nan_is_refused_and_keeps_its_weights(key):
    model = tiny.build("bart")
    tensor = model.state_dict()[key]
    tensor.set_value(np.full(tensor.shape, np.nan, np.float32))
    with pytest.raises(ValueError, match=f"{key} holds a weight that is NaN"):
        pack(open_checkpoint(model), take_weights=True)
    assert all(parameter._is_initialized() for parameter in model.parameters())


def test_minus_infinity_in_the_heads_bias_bans_a_token():
    model, prompts = tiny.build("bart"), tiny.prompts()
    banned = fg.load(model).generate(prompts)[0].ids[0]
    expected = fg.load(model).generate(prompts, suppress_tokens=[banned])
    bias = model.final_logits_bias.numpy()
    bias[0, banned] = -np.inf
    model.final_logits_bias.set_value(bias)
    assert fg.load(model).generate(prompts) == expected


def test_an_unknown_model_type_lists_the_known_ones():
    with pytest.raises(ValueError, match=r"model_type is 'bert'.*bart, codegen, gpt, .*unimo"):
        pack(open_state_dict("bert", {}, {}))


@pytest.mark.parametrize("source", [None, 3, paddle.nn.Linear(2, 2)])
def test_other_objects_are_refused(source):
    with pytest.raises(TypeError, match=f"source is of type {type(source).__name__}; it must be"):
        open_checkpoint(source)
