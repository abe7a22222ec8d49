"""Real checkpoints from the hub: what loading costs, and `load_paddle`."""

import json
import subprocess
import sys

import numpy as np
import paddle
import pytest
from sentencepiece import SentencePieceProcessor

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint
from tests.support import peers, tiny_paddle

T5, BART = "google-t5/t5-small", "facebook/bart-large-cnn"
REAL = ["openai-community/gpt2", "distilbert/distilgpt2", T5, "google/flan-t5-small", BART]
MB = 2**20


def test_a_cached_model_opens_without_the_client():
    open_checkpoint(T5)
    script = (
        "import sys; sys.modules['huggingface_hub.file_download'] = None\n"
        "from fast_generation.checkpoints import open_checkpoint\n"
        "print(open_checkpoint(sys.argv[1]).family)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, T5]).split() == [b"t5"]


def test_load_paddle_translates():
    model = fg.load_paddle(T5)
    assert not any(layer.training for layer in model.sublayers(include_self=True))
    pieces = SentencePieceProcessor(str(open_checkpoint(T5).folder / "spiece.model"))
    source = pieces.encode("translate English to German: Good morning.", add_eos=True)
    ids, _ = model.generate(paddle.to_tensor([source]))
    assert pieces.decode(ids.tolist()) == ["Guten Morgen."]


def test_load_paddle_refuses_a_paddlenlp_model():
    with pytest.raises(ValueError, match="source is a PaddleNLP model already"):
        fg.load_paddle(tiny_paddle.shared("gpt"))


_MEASURE = """
import json, pathlib, re, sys
from fast_generation import checkpoints
from fast_generation import models
checkpoint = checkpoints.open_checkpoint(sys.argv[1])
packed = models.pack(checkpoint)
sizes = re.findall(r"(VmRSS|VmHWM):\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())
print(json.dumps({"weights": packed.weight_bytes} | {key: 1024 * int(kb) for key, kb in sizes}))
"""


def _assert_lean(source, weight_bytes):
    sizes = json.loads(subprocess.check_output([sys.executable, "-c", _MEASURE, source]))
    assert sizes["weights"] <= 1.01 * weight_bytes
    assert sizes["VmRSS"] <= 1.15 * weight_bytes + 150 * MB
    assert sizes["VmHWM"] <= 2.2 * weight_bytes


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        (T5, 60_506_624),
        pytest.param("openai-community/gpt2", 124_439_808, marks=pytest.mark.full),
        pytest.param("google/flan-t5-small", 76_961_152, marks=pytest.mark.full),
        pytest.param(BART, 406_290_432, marks=pytest.mark.full),
    ],
)
def test_loading_is_lean(name, parameters):
    _assert_lean(name, 4 * parameters)


@pytest.mark.full
@pytest.mark.parametrize("protocol", [2, 4])
def test_loading_pdparams_is_lean_though_it_repeats_tied_weights(protocol, tmp_path):
    model = fg.load_paddle(T5)
    model.config.save_pretrained(tmp_path)
    paddle.save(model.state_dict(), str(tmp_path / "model_state.pdparams"), protocol=protocol)
    _assert_lean(tmp_path, 4 * sum(int(parameter.size) for parameter in model.parameters()))


_REFERENCE = """
    import torch, transformers
    response = {}
    for name in request["names"]:
        seq2seq = "gpt2" not in name
        auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
        model, ids = auto.from_pretrained(name), torch.tensor([request["row"]])
        logits = model(ids, **({"decoder_input_ids": ids} if seq2seq else {})).logits
        response[name] = logits[0, :, ::50].tolist()
"""
ROW = [464, 2068, 7586, 21831, 18045, 625, 262, 16931, 3290, 13]


@pytest.fixture(scope="module")
def reference():
    return peers.run(_REFERENCE, {"names": REAL, "row": ROW})


@pytest.mark.full
@pytest.mark.parametrize("name", REAL)
def test_load_paddle_gives_the_logits_of_transformers(name, reference):
    model = fg.load_paddle(name)
    found = tiny_paddle.logits(model, ROW, None if "gpt2" in name else ROW)
    np.testing.assert_allclose(found[:, ::50], reference[name], atol=1e-3)
    settings = model.generation_config
    if name == BART:  # its 142 and 56 count the start token, and PaddleNLP's lengths do not
        assert (settings.max_length, settings.min_length, settings.num_beams) == (141, 55, 4)
        assert (settings.decode_strategy, settings.forced_bos_token_id) == ("beam_search", 0)
    if "gpt2" in name:
        assert model.config.eos_token_id == model.config.pad_token_id == 50256
