"""`load` on PaddleFormers' models and folders, against their own logits and tokens."""

import importlib.util
import json

import paddle
import pytest
from paddleformers.transformers.model_utils import dtype_guard

import fast_generation as fg
from tests.formers.tiny import CLASSES, PROMPT, SWITCHES, assert_same_logits, build, native

pytestmark = pytest.mark.filterwarnings("error::fast_generation.UnverifiedWarning")

UNIFIED = {"save_checkpoint_format": "unified_checkpoint"}
FORMATS = {
    "default": {},
    "unified": UNIFIED,
    "pdparams": UNIFIED | {"save_to_hf": False},
    "safetensors": UNIFIED | {"save_to_hf": False, "safe_serialization": True},
    "shards": UNIFIED | {"save_to_hf": False, "max_shard_size": "20KB"},
}
BEAMS = {"decode_strategy": "beam_search", "num_beams": 3, "max_new_tokens": 6}
each_family = pytest.mark.parametrize("family", CLASSES)
plain_and_switched = pytest.mark.parametrize("switched", [False, True])


def test_this_environment_has_no_paddlenlp():
    assert importlib.util.find_spec("paddlenlp") is None
    assert "accelerate" in dir(fg) and "FasterGPT" not in dir(fg)


@each_family
@plain_and_switched
def test_a_live_model(family, switched):
    model = build(family, **SWITCHES[family] if switched else {})
    generator = fg.load(model)
    assert_same_logits(generator, model)
    assert_same_logits(generator, model, [*PROMPT, 0, *PROMPT])  # long, and with the pad token
    for options in ({"max_new_tokens": 6}, BEAMS):
        assert generator.generate([PROMPT], **options)[0].ids == native(model, **options)


@each_family
@plain_and_switched
@pytest.mark.parametrize("saving", FORMATS)
def test_a_saved_model(family, switched, saving, tmp_path):
    model = build(family, **SWITCHES[family] if switched else {})
    model.save_pretrained(str(tmp_path), **FORMATS[saving])
    generator = fg.load(tmp_path)
    assert_same_logits(generator, model, PROMPT * 2)
    if saving == "default" and family not in ("llama", "qwen2"):
        assert generator.generate([PROMPT], **BEAMS)[0].ids == native(model, **BEAMS)


def test_a_saved_phi3_generates_as_many_tokens_as_its_library(tmp_path):
    model = build("phi3")
    model.save_pretrained(str(tmp_path))
    assert fg.load(tmp_path).generate([PROMPT])[0].ids == native(model)


def test_a_llama_in_hugging_faces_layout_keeps_transformers_defaults(tmp_path):
    build("llama").save_pretrained(str(tmp_path))
    assert fg.load(tmp_path).defaults.library == "transformers"


def test_an_untied_gemma(tmp_path):
    model = build("gemma3_text", vocab_size=32, tie_word_embeddings=False)
    model.save_pretrained(str(tmp_path / "unified"), **UNIFIED)
    assert_same_logits(fg.load(tmp_path / "unified"), model)
    model.save_pretrained(str(tmp_path / "default"))  # which drops its head
    with pytest.raises(ValueError, match="no lm_head.weight"):
        fg.load(tmp_path / "default")


def test_an_export(tmp_path):
    model = build("gemma3_text", **SWITCHES["gemma3_text"])
    fg.export_model(model, tmp_path / "export")
    generator = fg.load(tmp_path / "export")
    assert_same_logits(generator, model)
    assert generator.generate([PROMPT], **BEAMS)[0].ids == native(model, **BEAMS)


@each_family
def test_a_model_in_16_bits_is_checked(family):
    with dtype_guard("bfloat16"):
        model = build(family)
        generator = fg.load(model)
        assert paddle.get_default_dtype() == "bfloat16"
    assert {parameter.dtype for parameter in model.parameters()} == {paddle.bfloat16}
    widened = build(family)  # a CPU cannot run the other one
    widened.set_state_dict({k: v.astype("float32") for k, v in model.state_dict().items()})
    assert_same_logits(generator, widened)


def test_a_changed_model_is_refused():
    model = build("ernie4_5")
    model.model.layers[1].self_attn.scaling = 1.0
    with pytest.raises(ValueError, match=r"layers\.1\.self_attn\.scaling is 1\.0"):
        fg.load(model)


@pytest.mark.parametrize(
    "setting",
    [
        {"apply_rope_fusion": True},
        {"fuse_swiglu": True, "hidden_act": "relu"},
        {"rope_scaling": {"rope_type": "linear", "factor": 2.0}},
        {"quantization_config": {"weight_quantize_algo": "weight_only_int8"}},
        {"model_type": "gpt_oss"},
    ],
)
def test_a_setting_is_refused_by_name(setting, tmp_path):
    build("ernie4_5").save_pretrained(str(tmp_path))
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | setting))
    with pytest.raises(ValueError, match=next(iter(setting))):
        fg.load(tmp_path)


@pytest.mark.parametrize("entry", ["load", "accelerate"])
def test_a_model_on_paddlefleet_is_refused(entry):
    model = build("qwen3")
    model.is_fleet = True  # as Qwen3ForCausalLM marks what it builds
    with pytest.raises(ValueError, match="paddlefleet"):
        getattr(fg, entry)(model)
