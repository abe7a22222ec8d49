"""`precision` and `draft` reach the op from every Paddle entry point."""

import json

import numpy as np
import paddle
import pytest
from paddle.base import core

import fast_generation as fg
from tests.engine.precision.models import PRECISIONS
from tests.support import tiny_paddle as tiny
from tests.wrappers.accelerate.conftest import patch  # noqa: F401
from tests.wrappers.accelerate.test_fast_encoder import SOURCE, build
from tests.wrappers.harness import FAMILIES, GREEDY, ROWS, SAMPLE, inputs, sequences, wrap

ROW = paddle.to_tensor(ROWS[:1])


@pytest.fixture
def sent(monkeypatch):
    """The precision and the draft of each run of the op."""
    calls, run = [], core.eager._run_custom_op

    def recording(*arguments):
        spec, options = map(json.loads, arguments[-5:-3])
        calls.append((spec["precision"], options["draft"]))
        return run(*arguments)

    monkeypatch.setattr(core.eager, "_run_custom_op", recording)
    return calls


@pytest.mark.parametrize("name", FAMILIES)
def test_every_layer_takes_a_draft_and_gives_the_same_ids(name, sent):
    batch = inputs(tiny.shared(name), ROWS[:2])
    layers = [wrap(name, draft=None), wrap(name, draft="int4"), wrap(name)]
    plain, *others = [str(layer(**batch, **SAMPLE, seed=3)) for layer in layers]
    assert others == [plain, plain]
    wrap(name, use_fp16_decoding=True)(**batch, **GREEDY)
    drafts = [("float32", draft) for draft in (None, "int4", "auto")]
    assert sent == [*drafts, ("float16", "auto")]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_layer_gives_the_generators_ids(precision, sent):
    generator = fg.load(tiny.shared("gpt"), precision=precision)
    expected = [result.ids for result in generator.generate(ROWS[:1], **GREEDY)]
    assert sequences(wrap("gpt", precision=precision)(ROW, **GREEDY)) == expected
    assert sent == [(precision, "auto")]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_16_bit_model_keeps_its_precision(dtype, sent):
    model = tiny.build("bart")
    model.to(dtype=dtype)
    ids = sequences(wrap("bart", model)(ROW, **GREEDY))
    assert fg.accelerate(model).generate(ROW, use_fast=True, **GREEDY)[0].tolist() == ids
    assert sent == [(dtype, "auto")] * 2


def test_the_transformer_layers(sent):
    arguments = tiny.TRANSFORMER_ARGUMENTS | {"max_out_len": 3}
    halves = {"enable_fast_encoder": True, "use_fp16_encoder": True}
    fg.FasterTransformer(**arguments, precision="int8", draft=None)(ROW)
    fg.FasterTransformer(**arguments, **halves, use_fp16_decoding=True)(ROW)
    fg.FasterTransformer(**arguments, **halves, precision="float16")(ROW)
    fg.TransformerGenerator(**arguments, precision="bfloat16", draft="int4")(ROW)
    assert sent == [("int8", None), *[("float16", "auto")] * 2, ("bfloat16", "int4")]


def test_accelerate_outranks_the_patch_whose_latest_call_holds(sent, patch):  # noqa: F811
    model = tiny.build("gpt")
    for step in (
        lambda: patch(precision="int8", draft=None),
        lambda: patch(draft="int8"),
        lambda: patch(draft="int4"),
        lambda: fg.accelerate(model, precision="bfloat16", draft=None),
        lambda: fg.accelerate(model),
    ):
        step()
        model.generate(ROW, use_fast=True, **GREEDY)
    model.generate(ROW, use_fast=True, use_fp16_decoding=True, **GREEDY)
    patched = [("int8", None), ("float32", "int8"), ("float32", "int4")]
    assert sent == [*patched, ("bfloat16", None), ("float32", "auto"), ("float16", "auto")]


def test_the_fast_encoder_in_float16(sent):
    encoder = build()
    expected = encoder(SOURCE).numpy()
    actual = fg.enable_fast_encoder(encoder, use_fp16=True)(SOURCE).numpy()
    np.testing.assert_allclose(actual, expected, atol=0.02)
    assert [precision for precision, _ in sent] == ["float16"]


def test_an_unsuitable_draft_is_refused_before_anything_is_taken(patch):  # noqa: F811
    model = tiny.build("gpt")
    for call in (
        lambda **keywords: wrap("gpt", model, take_weights=True, **keywords),
        lambda **keywords: fg.accelerate(model, **keywords),
        patch,
    ):
        with pytest.raises(ValueError, match="draft is 'int8'; for a model in float16"):
            call(precision="float16", draft="int8")
        with pytest.raises(ValueError, match="int3.*int4"):
            call(precision="int3")
    assert all(weight._is_initialized() for weight in model.parameters())
