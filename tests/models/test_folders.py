"""Checkpoint folders as PaddleNLP and Paddle write them, and damaged or hostile ones."""

import json
import os
import pickle
import subprocess
import sys

import numpy as np
import paddle
import pytest
from paddlenlp.generation import GenerationConfig

from fast_generation.checkpoints import open_checkpoint, read_pdparams
from fast_generation.models import pack
from tests.models.running import assert_same_weights
from tests.support import tiny_paddle as tiny

PRETRAINED = tiny.DECODERS + tiny.ENCODER_DECODERS + tiny.PREFIX_LMS
FORMATS = {
    "model_state.pdparams": {},
    "model_state.pdparams.index.json": {"max_shard_size": "20KB"},
    "model.safetensors": {"safe_serialization": True},
    "model.safetensors.index.json": {"safe_serialization": True, "max_shard_size": "20KB"},
}


def _save(name, folder, entry="model_state.pdparams"):
    """Returns the packed live model. Saving writes to the config, so the model is a new one."""
    model = tiny.build(name)
    model.save_pretrained(str(folder), **FORMATS[entry])
    assert (folder / entry).is_file()
    return pack(open_checkpoint(model))


@pytest.mark.parametrize(
    ("name", "entry"),
    [(name, "model_state.pdparams") for name in PRETRAINED if name != "llama-3"]
    + [(name, entry) for name in ("gpt", "llama-tied", "bart", "t5") for entry in [*FORMATS][1:]],
)
def test_a_saved_model_packs_like_the_live_one(name, entry, tmp_path):
    live = _save(name, tmp_path, entry)
    checkpoint = open_checkpoint(tmp_path)
    assert (checkpoint.library, checkpoint.folder) == ("paddlenlp", tmp_path)
    assert_same_weights(pack(checkpoint), live)
    assert_same_weights(pack(checkpoint, take_weights=True), live)


def test_a_folder_is_read_without_paddle(tmp_path):
    size = _save("unimo", tmp_path).weight_bytes
    script = (
        "import sys; sys.modules['paddle'] = sys.modules['paddlenlp'] = None\n"
        "from fast_generation import checkpoints, models\n"
        "print(models.pack(checkpoints.open_checkpoint(sys.argv[1])).weight_bytes)"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script, tmp_path])) == size


@pytest.mark.parametrize(
    ("name", "outer", "renamed"),
    [
        ("unified", "UnifiedTransformerLMHeadModel", {}),
        ("mbart", "MBartForConditionalGeneration", {"encoder_layers": "num_encoder_layers"}),
    ],
)
def test_the_old_model_config(name, outer, renamed, tmp_path):
    live = _save(name, tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").unlink()
    inner = {renamed.get(key, key): config[key] for key in config if key != "model_type"}
    old = {"init_args": [inner | {"init_class": "Model"}], "init_class": outer}
    (tmp_path / "model_config.json").write_text(json.dumps(old))
    assert_same_weights(pack(open_checkpoint(tmp_path)), live)


@pytest.mark.parametrize("protocol", [2, 3, 4])
@pytest.mark.parametrize("plain", [False, True], ids=["state_dict", "tensors_among_other_things"])
def test_pdparams_of_every_protocol(protocol, plain, tmp_path):
    random = np.random.default_rng(0)
    tensors = {
        f"{dtype} {rows} 中": paddle.to_tensor(random.standard_normal((rows, 50))).astype(dtype)
        for dtype in ("float32", "float16", "bfloat16")
        for rows in (1, 30, 1000)
    }
    paddle.save(tensors | ({"step": [3]} if plain else {}), str(tmp_path / "a"), protocol=protocol)
    weights = read_pdparams(tmp_path / "a")
    assert weights.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert np.array_equal(weights[name].read(), tensor.astype("float32").numpy())


def test_pdparams_with_sliced_and_column_major_arrays(tmp_path):
    values = np.arange(6000, dtype=np.float32).reshape(2, -1)
    slices = {"big@@.0": values[0], "big@@.1": values[1]}
    table = {"big": {"OriginShape": values.shape, "slices": list(slices)}}
    saved = slices | {"UnpackBigParamInfor@@": table, "turned": values.T}
    (tmp_path / "a").write_bytes(pickle.dumps(saved, 2))
    found = {name: tensor.read() for name, tensor in read_pdparams(tmp_path / "a").items()}
    np.testing.assert_equal(found, paddle.load(str(tmp_path / "a"), return_numpy=True))


class _Call:
    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("file", ["model_state.pdparams", "pytorch_model.bin"])
@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_cannot_run_code(file, protocol, tmp_path):
    marker = tmp_path / "marker"
    (tmp_path / "config.json").write_text('{"model_type": "gpt"}')
    for call in (_Call(os.mkdir, str(marker)), _Call(eval, f"open({str(marker)!r}, 'w').close()")):
        (tmp_path / file).write_bytes(pickle.dumps({"weight": call}, protocol))
        with pytest.raises(ValueError, match=rf"{file} .* asks to run \w+\.(mkdir|eval)"):
            open_checkpoint(tmp_path)
        assert not marker.exists()


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
@pytest.mark.parametrize("file", ["config.json", *FORMATS])
def test_a_truncated_file_is_named(file, share, tmp_path):
    _save("gpt", tmp_path, file if file in FORMATS else "model.safetensors")
    content = (tmp_path / file).read_bytes().rstrip()
    (tmp_path / file).write_bytes(content[: int(share * len(content))])
    with pytest.raises(ValueError, match=file):
        open_checkpoint(tmp_path)


def test_missing_files_are_named(tmp_path):
    _save("gpt", tmp_path, "model.safetensors.index.json")
    shard = min(tmp_path.glob("*.safetensors"))
    for path in (shard, tmp_path / "model.safetensors.index.json", tmp_path / "config.json"):
        path.unlink()
        with pytest.raises(ValueError, match=f"not a whole checkpoint: .*{path.name}"):
            open_checkpoint(tmp_path)


def test_a_source_that_is_no_folder(tmp_path):
    with pytest.raises(
        ValueError, match=r"source is the file .*; it must be a checkpoint's folder"
    ):
        open_checkpoint(__file__)
    for source in (tmp_path / "absent", str(tmp_path / "absent"), ""):
        with pytest.raises(ValueError, match=r"source is '.*(no such|neither a) folder"):
            open_checkpoint(source)


@pytest.mark.parametrize(
    ("config", "own", "expected"),
    [
        ({}, None, {}),
        ({"num_beams": 3, "max_length": 7}, None, {"num_beams": 3, "max_length": 7}),
        ({"do_sample": True}, None, {}),  # PaddleNLP does not pass it on from a model's config
        ({"num_beams": 3}, {"max_length": 7, "max_new_tokens": 9}, {"max_new_tokens": 9}),
        ({}, {"do_sample": True, "top_k": 5}, {"decode_strategy": "sampling", "top_k": 5}),
        ({"no_repeat_ngram_size": 2}, {"eos_token_id": 9}, {"no_repeat_ngram_size": 2}),
    ],
)
def test_generation_settings(config, own, expected, tmp_path):
    model = tiny.build("gpt", **config)
    ids = {"pad_token_id": tiny.PAD, "bos_token_id": tiny.BOS, "eos_token_id": tiny.EOS}
    if own:
        model.generation_config = GenerationConfig(**own)
        ids["eos_token_id"] = own.get("eos_token_id", tiny.EOS)
    model.save_pretrained(str(tmp_path))
    for source in (model, tmp_path):
        found = dict(open_checkpoint(source).generation_config)
        if found.get("decode_strategy") == "greedy_search":
            del found["decode_strategy"]
        assert found == ids | expected
