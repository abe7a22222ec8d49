"""Checkpoints as they come: damaged, mismatched, absurd, sharded or in 16 bits."""

import contextlib
import dataclasses
import json
import math
import pickle
import random

import numpy as np
import pytest
from safetensors.numpy import save

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint, open_state_dict, read_pdparams
from fast_generation.checkpoints.safetensors_file import read_safetensors
from fast_generation.checkpoints.torch_file import read_torch
from fast_generation.models import pack
from tests.models.running import assert_same_weights
from tests.support import tiny_folder as tiny

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 548105171\n"
PRECISIONS = ("float32", "bfloat16", "float16", "int8", "int4")


def packed(folder, precision="float32"):
    return pack(open_checkpoint(folder), precision)


@pytest.mark.parametrize(
    "name",
    [
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "model.safetensors.index.json",
        "model_state.pdparams",
        "pytorch_model.bin",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
    ],
)
def test_a_pointer_a_dead_link_or_an_empty_file_is_named(name, folder):
    if "model" in name:
        (folder / "model.safetensors").unlink()
    for content, cause in ((POINTER, "is a Git LFS pointer"), ("", ""), ("<html>", "")):
        (folder / name).write_text(content)
        with pytest.raises(ValueError, match=f"{name} {cause}"):
            fg.load(folder)
    (folder / name).unlink()
    (folder / name).symlink_to("gone")
    with pytest.raises(ValueError, match=f"{name} is a link to a file that is gone"):
        fg.load(folder)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "tokenizer.json"])
def test_a_huge_settings_file_is_refused_unread(name, folder):
    with (folder / name).open("a") as file:
        file.truncate(10**9)
    with pytest.raises(ValueError, match=f"{name} has 1,000,000,000 bytes; the limit"):
        fg.load(folder)


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_weight_that_is_not_finite_is_named_in_every_tensor(precision, model):
    checkpoint, draw = open_checkpoint(model), random.Random(0)
    for key, values in tiny.weights().items():
        for bad in (np.nan, np.inf, -np.inf):
            spoilt = values.copy()
            spoilt.flat[draw.choice([0, -1, draw.randrange(values.size)])] = bad
            tensors = checkpoint.weights | open_state_dict("", {}, {key: spoilt}).weights
            with pytest.raises(ValueError, match=f"^{key} holds a weight that is NaN or infinite"):
                pack(dataclasses.replace(checkpoint, weights=tensors), precision)


def test_a_weight_too_large_for_the_precision_has_the_checkpoints_name(tmp_path):
    tensors = tiny.weights()
    tensors["h.1.mlp.c_fc.weight"][3, 3] = 1e6
    packed(folder := tiny.save(tmp_path, tensors))
    with pytest.raises(ValueError, match=r"h\.1\.mlp\.c_fc\.weight .* too large for float16"):
        packed(folder, "float16")


@pytest.mark.parametrize(
    ("config", "extra", "cause"),
    [
        ({"n_layer": 1}, None, r"has h\.1\..*gives h a length of 1"),
        ({"n_layer": 3}, None, r"has no h\.2\."),
        ({"vocab_size": 300}, None, r"wte\.weight has shape"),
        ({}, "h.0.attn.q_norm.weight", r"has h\.0\.attn\.q_norm\.weight"),
        ({"tie_word_embeddings": False}, None, r"has no lm_head\.weight"),
        ({"tie_word_embeddings": "false"}, None, "tie_word_embeddings in the model's config"),
        ({"num_attention_heads": 4}, None, "num_attention_heads in the model's config"),
        ({"is_causal": False}, None, "is_causal in the model's config"),
        ({"per_layer_config": {"1": {"n_head": 4}}}, None, "per_layer_config in the model's"),
        ({"pruned_heads": {"0": [1]}}, None, "pruned_heads in the model's config"),
        ({"quantization_config": {"quant_method": "bitnet"}}, None, "quantization_config in"),
        ({"transformers_weights": "b.safetensors"}, None, "transformers_weights in"),
        ({"model_type": ["gpt2"]}, None, "model_type is"),
        ({"model_type": None, "architectures": 3, "init_args": 3}, None, "model_type is"),
    ],
)
def test_a_config_and_weights_that_are_not_one_model(config, extra, cause, tmp_path):
    tensors = tiny.weights() | ({extra: np.ones(8, np.float32)} if extra else {})
    with pytest.raises(ValueError, match=cause):
        fg.load(tiny.save(tmp_path, tensors, **config))


def test_buffers_and_other_heads_do_not_count(model, tmp_path):
    unused = dict.fromkeys(("h.0.attn.bias", "h.0.attn.masked_bias", "score.weight"), np.ones(2))
    assert_same_weights(packed(tiny.save(tmp_path, tiny.weights() | unused)), packed(model))


def test_a_billion_layers_are_refused_within_4_gb(tmp_path):
    done = tiny.run_limited(["generate", tiny.save(tmp_path, n_layer=10**9), "ab"])
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "n_layer in the model's config is 1000000000" in done.stderr


def test_shards_in_float16_load_as_their_values(tmp_path):
    halves = {key: values.astype(np.float16) for key, values in tiny.weights().items()}
    widened = tiny.save(tmp_path / "a", {k: v.astype(np.float32) for k, v in halves.items()})
    tiny.save_sharded(sharded := tiny.save(tmp_path / "b"), halves)
    assert_same_weights(packed(sharded), packed(widened))


def test_an_index_that_does_not_match_its_shards(folder):
    files = tiny.save_sharded(folder, tiny.weights())
    for weight_map, cause in (
        (files | {"lm_head.weight": "model-1.safetensors"}, "model-1.safetensors has no lm_head"),
        (files | {"wpe.weight": "model-3.safetensors"}, "model-3.safetensors"),
        *((odd, "index.json has no weight_map") for odd in ({}, ["a"], {"a": 1}, None)),
    ):
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
        with pytest.raises(ValueError, match=cause):
            fg.load(folder)


@pytest.mark.parametrize("form", [{}, {"archive": False}, {"parameters": True}])
def test_torch_files_load_whole_or_not_at_all(form, folder, model):
    (folder / "model.safetensors").unlink()
    (path := folder / "pytorch_model.bin").write_bytes(
        whole := tiny.torch_bytes(tiny.weights(), **form)
    )
    assert_same_weights(packed(folder), packed(model))
    for size in (40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"pytorch_model\.bin cannot be read"):
            fg.load(folder)


def test_a_tensor_does_not_reach_into_its_neighbour(tmp_path):
    tensors = {"a": np.ones(77, np.float32), "b": np.ones(500, np.float32)}
    path = tmp_path / "weights"
    for read, content in (
        (read_torch, tiny.torch_bytes(tensors)),
        (read_torch, tiny.torch_bytes(tensors, archive=False)),
        (read_pdparams, pickle.dumps(tensors, 4)),
    ):
        path.write_bytes(content.replace(b"KM\x85", b"KN\x85"))  # the shape (77,) becomes (78,)
        with pytest.raises(ValueError, match=r"weights cannot be read .*data of a"):
            read(path)
    path.write_bytes(tiny.torch_bytes(tensors, byteorder=b"big"))
    with pytest.raises(ValueError, match="big-endian"):
        read_torch(path)


@pytest.mark.parametrize("runs", [400, pytest.param(5000, marks=pytest.mark.full)])
@pytest.mark.parametrize(
    "form", ["safetensors", "pdparams 2", "pdparams 4", "torch zip", "torch stream"]
)
def test_mutated_weight_files(form, runs, tmp_path):
    """A mutated file gives the tensors that it declares, or a ValueError."""
    tensors = {"a.weight": np.ones((2, 3), np.float32), "b": np.arange(4, dtype=np.float32)}
    read, whole = {
        "safetensors": (read_safetensors, save(tensors, {"format": "pt"})),
        "pdparams 2": (read_pdparams, pickle.dumps(tensors, 2)),
        "pdparams 4": (read_pdparams, pickle.dumps(tensors, 4)),
        "torch zip": (read_torch, tiny.torch_bytes(tensors)),
        "torch stream": (read_torch, tiny.torch_bytes(tensors, archive=False)),
    }[form]
    draw, path, refused = random.Random(form), tmp_path / "mutated", 0
    for _ in range(runs):
        content = bytearray(whole)
        for _ in range(draw.randint(1, 3)):
            at, other = draw.randrange(len(content)), draw.randrange(len(whole))
            new = draw.choice([draw.randbytes(1), b"\xff" * 4, b"", whole[other : other + 4]])
            content[at : at + draw.choice([len(new), 1])] = new
        path.unlink(missing_ok=True)  # overwriting makes some file systems wait for the disk
        path.write_bytes(content)
        try:
            found = read(path)
        except ValueError as error:
            refused += 1
            assert str(path) in str(error)  # noqa: PT017
            continue
        for name, tensor in found.items():
            assert isinstance(name, str)
            if tensor.is_float and math.prod(tensor.shape) < 10**6:
                with contextlib.suppress(ValueError):  # packing adds the tensor's name
                    assert tensor.read().shape == tensor.shape
    assert 0 < refused < runs
