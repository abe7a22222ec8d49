"""Checkpoints that their own library reads, in forms that are easy to refuse or to misread."""

import json
import logging

import numpy as np
import pytest
from safetensors.numpy import save_file

import fast_generation as fg
from tests.models.running import assert_same_weights
from tests.support import tiny_folder as tiny


def assert_is_the_plain_model(folder, tmp_path):
    assert_same_weights(fg.load(folder).model, fg.load(tiny.save(tmp_path / "plain")).model)


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod.transformer."])
def test_keys_from_a_compiled_or_parallel_model(prefix, tmp_path):
    tensors = {prefix + key: values for key, values in tiny.weights().items()}
    assert_is_the_plain_model(tiny.save(tmp_path / "model", tensors), tmp_path)


def test_a_tied_embedding_that_is_stored_as_the_head(tmp_path):
    tensors = tiny.weights()
    tensors["lm_head.weight"] = tensors.pop("wte.weight")
    assert_is_the_plain_model(tiny.save(tmp_path / "model", tensors), tmp_path)
    with pytest.raises(ValueError, match="has no wte.weight"):
        fg.load(tiny.save(tmp_path / "untied", tensors, tie_word_embeddings=False))


def test_the_format_np_does_not_make_a_model_paddles(tmp_path):
    folder = tiny.save(tmp_path / "model")
    save_file(tiny.weights(), folder / "model.safetensors", {"format": "np"})
    assert_is_the_plain_model(folder, tmp_path)


def test_unsigned_shorts_are_bfloat16(tmp_path):
    halves = {k: (v.view(np.uint32) >> 16).astype(np.uint16) for k, v in tiny.weights().items()}
    widened = {k: (v.astype(np.uint32) << 16).view(np.float32) for k, v in halves.items()}
    folders = tiny.save(tmp_path / "halves", halves), tiny.save(tmp_path / "wide", widened)
    assert_same_weights(*(fg.load(folder).model for folder in folders))


@pytest.mark.parametrize("file", ["config.json", "generation_config.json"])
def test_the_older_name_for_a_forced_first_token(file, tmp_path):
    folder, settings = (
        tiny.save(tmp_path),
        {"force_bos_token_to_be_generated": True, "bos_token_id": 9},
    )
    (folder / file).write_text(
        json.dumps(tiny.CONFIG | settings if file == "config.json" else settings)
    )
    assert fg.load(folder).generate([[5]], max_new_tokens=1)[0].ids == [9]


def test_a_checkpoints_own_code_is_refused(tmp_path, caplog):
    folder = tiny.save(tmp_path / "model", auto_map={"AutoModelForCausalLM": "mine.MyModel"})
    with pytest.raises(ValueError, match=r"auto_map .* mine.MyModel.*verify=False"):
        fg.load(folder)
    fg.load(folder, verify=False)
    with caplog.at_level(logging.WARNING, "fast_generation"):
        fg.load(tiny.save(tmp_path / "other", auto_map={"AutoConfig": "mine.MyConfig"}))
    assert not caplog.text


@pytest.mark.parametrize(
    ("config", "design"),
    [
        ({"model_type": "qwen3_moe", "num_experts": 8}, "is a mixture of experts"),
        ({"model_type": "gemma3", "vision_config": {"hidden_size": 8}}, "has a vision tower"),
    ],
)
def test_other_designs_are_refused_by_name(config, design, tmp_path):
    with pytest.raises(ValueError, match=design):
        fg.load(tiny.save(tmp_path, **config))


def test_only_a_hub_name_has_revisions(tmp_path):
    with pytest.raises(ValueError, match="only a hub name has revisions"):
        fg.load(tiny.save(tmp_path), revision="main")
