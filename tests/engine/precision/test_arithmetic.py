"""Each precision is near the NumPy model, and has one path from weights to tokens."""

from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from fast_generation.engine.packing import Packer
from tests.engine.precision.models import (
    PRECISIONS,
    SCREENED_VOCABULARY,
    SWITCHES,
    Model,
    forward,
    model,
)
from tests.support.reference_checks import random_inputs, run
from tests.support.reference_model import SPECS, START_TOKEN

# Root mean square error over the logits' own deviation. One rounding of a normal weight gives
# 0.0017 in bfloat16, 0.0002 in float16, 0.007 in int8 and 0.1 in int4.
ERRORS = {"float32": 1e-5, "bfloat16": 0.02, "float16": 0.002, "int8": 0.06, "int4": 0.4}
SOURCE, TARGET = [9, 41, 3, 17, 50, 8, 22], [11, 30, 4, 4, 52, 19, 6, 33, 21]
ODD = {"vocabulary": 131, "hidden": 75, "ffn": 147}


def error(reference, engine):
    if reference.spec.encoder:
        expected = reference.logits([START_TOKEN, *TARGET[:-1]], reference.encode(SOURCE))
    else:
        shared = len(SOURCE) - 1 if reference.spec.kind == "prefix_lm" else 0
        expected = reference.logits(SOURCE + TARGET[:-1], None, shared)[len(SOURCE) - 1 :]
    actual = forward(engine, Input(SOURCE, prefix=TARGET))
    return np.sqrt(np.mean((actual - expected) ** 2)) / expected.std()


@pytest.mark.parametrize("name", [*SPECS, *SWITCHES])
def test_logits_are_near_the_numpy_models(name, isa):
    for reference in (model(name), model(name, **ODD)):
        errors = {}
        for precision in PRECISIONS:
            engine = Engine(reference.pack(precision), 1)
            assert engine.info()["isa"].startswith(isa)
            errors[precision] = error(reference, engine)
        assert all(errors[precision] < ERRORS[precision] for precision in PRECISIONS), errors
        assert sorted(errors, key=errors.get) == sorted(ERRORS, key=ERRORS.get)


@pytest.mark.parametrize("precision", PRECISIONS[1:])
def test_a_head_with_loud_inputs_and_a_common_offset_keeps_its_differences(precision):
    """GPT-2's trouble: rounded as they stand, these would drown what tells tokens apart."""
    reference = Model("decoder", **ODD)
    reference.weights["decoder.final_norm.weight"][[3, 40, 70]] *= 30
    reference.weights["head.weight"] += np.random.default_rng(0).normal(0, 20, (75, 1))
    for name, values in reference.weights.items():
        if name.endswith(("out.weight", "down.weight")):
            values[...] = 0  # so that only the embedding and the head are rounded
    expected = reference.logits(TARGET)
    actual = forward(Engine(reference.pack(precision), 1), Input(TARGET))
    actual, expected = (x - x.mean(axis=1, keepdims=True) for x in (actual, expected))
    assert np.std(actual - expected) < 0.02 * expected.std()


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("name", ["tied", "relative", "prefix_lm"])
def test_each_greedy_token_is_the_top_token_of_forward(name, precision, isa):
    engine = Engine(model(name, SCREENED_VOCABULARY).pack(precision), 1, "auto")
    inputs = random_inputs(3)
    for item, output in zip(inputs, run(engine, inputs, task="greedy", max_new_tokens=20)):
        ids = output.hypotheses[0].ids
        logits = forward(engine, replace(item, prefix=ids))
        logits[:, list(engine.model.spec.masked_tokens)] = -np.inf
        assert logits.argmax(axis=1).tolist() == ids


@pytest.mark.parametrize("precision", PRECISIONS[1:])
@pytest.mark.parametrize("name", ["rotary", "post_norm"])
def test_rows_have_the_same_bits_in_any_batch_and_thread_count(name, precision, isa):
    packed = model(name, 1031, 137, 203).pack(precision)
    inputs = [*random_inputs(9), Input(list(range(50)) * 3)]
    options = {"task": "sample", "top_k": 8, "max_new_tokens": 3, "return_scores": True}
    single = Engine(packed, 1)
    expected = [run(single, [item], **options)[0] for item in inputs]
    assert run(single, inputs[::-1], **options) == expected[::-1]
    assert run(Engine(packed, 3), inputs, **options) == expected


def test_activations_past_float16s_range_do_not_overflow():
    """As in T5, whose feed-forward outputs and residual stream pass 65504."""
    reference = Model("relative")
    for name, values in reference.weights.items():
        if name.endswith(("gate.weight", "up.weight")):
            values *= 1000
    gate = reference._linear("decoder.layers.0.ffn.gate", np.ones(27))
    assert np.max(gate * reference._linear("decoder.layers.0.ffn.up", np.ones(27))) > 65504
    assert error(reference, Engine(reference.pack("float16"), 1)) < 0.01


def test_an_unknown_precision_is_refused_with_the_list():
    with pytest.raises(ValueError, match="int3.*" + ".*".join(PRECISIONS)):
        Packer("int3")


def test_a_weight_too_large_for_float16_is_named_and_fits_bfloat16():
    reference = Model("decoder")
    reference.weights["decoder.layers.1.ffn.down.weight"][44, 26] = 7e4
    with pytest.raises(ValueError, match=r"layers\.1\.ffn\.down\.weight.*too large for float16"):
        reference.pack("float16")
    assert error(reference, Engine(reference.pack("bfloat16"), 1)) < ERRORS["bfloat16"]


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["head.weight", "decoder.layers.0.attention.qkv.weight"])
def test_weights_that_are_not_finite_are_refused(name, value):
    reference = Model("decoder", SCREENED_VOCABULARY)
    reference.weights[name][5, 60] = value
    for precision in PRECISIONS:
        with pytest.raises(ValueError, match=f"{name} holds a weight that is NaN, infinite"):
            reference.pack(precision)
    # Weights may also arrive packed. Neither the screen nor a draft may hide what they give.
    reference.weights[name][5, 60] = 123
    packed = reference.pack("float32")
    stored = packed.buffers[packed.tensors[name]].view(np.float32)
    stored[stored == 123] = value
    engine = Engine(packed, 1, "int8")
    with pytest.raises(ValueError, match="logits are NaN or infinite"):
        run(engine, [Input(SOURCE)], task="greedy", max_new_tokens=30)
