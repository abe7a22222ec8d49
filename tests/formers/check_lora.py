"""PaddleFormers' LoRA adapters, live and saved, against its own tuned model."""

import pytest
from paddleformers.peft import LoRAConfig, LoRAModel

import fast_generation as fg
from tests.formers.check_load import FORMATS, UNIFIED
from tests.formers.tiny import CLASSES, SWITCHES, assert_same_logits, build, native, randomise

pytestmark = pytest.mark.filterwarnings("error::fast_generation.UnverifiedWarning")


def tune(model, **settings):
    tuned = LoRAModel(model, LoRAConfig(target_modules=[".*_proj"], r=2, lora_alpha=3, **settings))
    randomise([p for p in tuned.parameters() if not p.stop_gradient], seed=1)
    tuned.eval()
    return tuned


@pytest.mark.parametrize("family", CLASSES)
def test_a_live_adapter(family):
    model = build(family, **SWITCHES[family])
    before, tuned = native(model, max_new_tokens=6), tune(model, rslora=True)
    expected = native(tuned, max_new_tokens=6)
    assert expected != before
    fg.accelerate(tuned)
    for change in (lambda: None, tuned.merge, tuned.unmerge):
        change()
        assert_same_logits(fg.load(tuned), tuned)
        assert native(tuned, max_new_tokens=6, use_fast=True) == expected


@pytest.mark.parametrize("family", CLASSES)
def test_a_saved_adapter_on_each_base(family, tmp_path):
    model = build(family, **SWITCHES[family])
    for name, saving in FORMATS.items():
        model.save_pretrained(str(tmp_path / name), **saving)
    tuned = tune(model, trainable_modules=[".*norm.*", ".*embed_tokens.*", ".*lm_head.*"])
    for saving in ({}, UNIFIED, {"save_model_config": False}):
        adapter = tmp_path / f"adapter {list(saving)}"
        tuned.save_pretrained(str(adapter), **saving)
        for base in [*(tmp_path / name for name in FORMATS), build(family, **SWITCHES[family])]:
            assert_same_logits(fg.load(base, adapter=adapter), tuned)


@pytest.mark.parametrize("family", ["qwen3", "ernie4_5", "gemma3_text"])
def test_a_base_of_transformers_is_read_as_paddleformers_reads_it(family, tmp_path):
    model = build(family, **SWITCHES[family] | {"num_hidden_layers": 1, "layer_types": None})
    model.save_pretrained(str(tmp_path / "base"))
    path = tmp_path / "base/config.json"
    path.write_text(path.read_text().replace("paddleformers_version", "transformers_version"))
    tuned = tune(model)
    tuned.save_pretrained(str(tmp_path / "adapter"))
    assert_same_logits(fg.load(tmp_path / "base", adapter=tmp_path / "adapter"), tuned)
