"""`patch_paddlenlp` gives an old script its imports and its fast `generate`."""

import importlib

import paddle
import pytest
from paddlenlp import transformers
from paddlenlp.generation import GenerationMixin

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.wrappers.accelerate.native import assert_native, assert_same, batch

OLD = "paddlenlp.ops.fast_transformer.transformer"
CLASSES = """FasterBART FasterCodeGen FasterGPT FasterGPTJ FasterMBART FasterMIRO FasterOPT FasterT5
FasterPegasus FasterTransformer FasterUNIMOText FasterUnifiedTransformer TransformerGenerator"""
HOMES = {
    f"{OLD}.fast_transformer": CLASSES.split(),
    f"{OLD}.encoder": ["enable_fast_encoder", "disable_fast_encoder"],
    f"{OLD}.decoding": ["enable_ft_para", "get_ft_para_conf"],
}


def test_old_imports_give_these_classes(patch):
    patch()
    for home, names in HOMES.items():
        for module in map(importlib.import_module, (home, "paddlenlp.ops")):
            assert all(getattr(module, name) is getattr(fg, name) for name in names)
    import paddlenlp.ops.fast_transformer.transformer.fast_transformer as by_statement

    assert by_statement.FasterGPT is fg.FasterGPT


@pytest.mark.parametrize("name", ["FastGeneration", "FasterTransformer"])
def test_the_old_loader_registers_the_op(name, patch):
    patch()
    from paddlenlp.ops.ext_utils import load

    assert load(name, verbose=True) == fg.load_op()


@pytest.mark.parametrize("name", ["gpt", "t5", "unimo"])
def test_any_model_takes_either_keyword(name, patch, engine_calls):
    model, inputs = tiny.build(name), batch(name) | {"max_length": 6}
    expected = model.generate(**inputs)
    patch()
    assert_native(model, engine_calls, **inputs)
    assert_same(model.generate(**inputs, use_faster=True), expected)
    assert len(engine_calls) == 2
    tiny.randomize(model, seed=3)
    assert assert_native(model, engine_calls, **inputs).tolist() != expected[0].tolist()


def test_patching_twice_and_accelerating_too_is_harmless(patch, engine_calls):
    model = fg.accelerate(tiny.build("gpt"))
    patch()
    generate = GenerationMixin.generate
    patch()
    assert GenerationMixin.generate is generate
    assert_native(model, engine_calls, **batch("gpt"), max_length=3)


def test_a_model_is_still_saved_and_loaded(patch, engine_calls, tmp_path):
    patch()
    model, inputs = tiny.build("gpt"), batch("gpt") | {"max_length": 4}
    expected = model.generate(**inputs, use_fast=True)
    model.save_pretrained(str(tmp_path))
    loaded = type(model).from_pretrained(str(tmp_path))
    loaded.eval()
    assert assert_native(loaded, engine_calls, **inputs).tolist() == expected[0].tolist()


def test_an_unsupported_family_is_refused_and_still_runs_natively(patch):
    patch()
    config = transformers.BloomConfig(vocab_size=20, hidden_size=8, n_layer=1, n_head=2)
    model, ids = transformers.BloomForCausalLM(config), paddle.to_tensor([[5, 6]])
    with pytest.raises(ValueError, match="bloom"):
        model.generate(ids, use_fast=True)
    assert model.generate(ids, max_length=1)[0].shape == [1, 1]
