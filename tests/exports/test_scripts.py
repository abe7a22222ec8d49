"""The scripts in export/, each in a process of its own."""

import os

import paddle
import pytest
import yaml
from tokenizers import Tokenizer

import fast_generation as fg
from tests.exports.support import WORDS, output_of, python
from tests.support import tiny_paddle as tiny
from tests.text.vocabularies import write_lines
from tests.wrappers.harness import BEAM, native, pad, sequences

pytestmark = pytest.mark.full

T5 = "google-t5/t5-small"
TEXTS = ["translate English to German: Good morning.", "translate English to French: Thank you."]


def test_t5_translates_as_paddlenlp_does(tmp_path):
    search = BEAM | {"num_beams": 4, "length_penalty": 0.6}
    model, tokenizer = fg.load_paddle(T5), Tokenizer.from_pretrained(T5)
    best = [native(model, row.ids, **search)[0] for row in tokenizer.encode_batch(TEXTS)]
    expected = tokenizer.decode_batch(best)

    output_of("export/save_t5.py", tmp_path / "own")
    assert output_of("export/predict_t5.py", tmp_path / "own", *TEXTS).splitlines() == expected

    flags = ["--num-beams", 4, "--length-penalty", 0.6, "--beam-rule", "paddlenlp"]
    output_of("-m", "fast_generation", "export", T5, tmp_path / "export", *flags)
    assert output_of("export/predict.py", tmp_path / "export", *TEXTS).splitlines() == expected


def test_a_trained_transformer_is_exported_and_predicted(tmp_path):
    state = tiny.shared("transformer").state_dict()
    # Its one encoder layer stands for both of the config's.
    second = {k.replace("layers.0", "layers.1"): v for k, v in state.items() if ".encoder." in k}
    paddle.save(state := {**state, **second}, str(checkpoint := tmp_path / "transformer.pdparams"))
    sizes = {k: tiny.TRANSFORMER_ARGUMENTS[k] for k in ("n_head", "d_model", "d_inner_hid")}
    ids = {"bos_idx": tiny.BOS, "eos_idx": tiny.EOS, "pad_idx": tiny.PAD}
    search = {"beam_size": 3, "max_out_len": 9, "beam_search_version": "v2"}
    config = {"max_length": tiny.POSITIONS - 1, "n_layer": 2, "weight_sharing": False}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | sizes | ids | search))
    vocabulary, folder = write_lines(tmp_path / "vocab.bpe", WORDS), tmp_path / "export"
    files = ["--checkpoint", checkpoint, "--vocabulary", vocabulary]
    output_of("export/save_transformer.py", tmp_path / "config.yaml", folder, *files)

    layer = fg.TransformerGenerator(
        **tiny.TRANSFORMER_ARGUMENTS | {"num_encoder_layers": 2}, **search
    )
    layer.load(state_dict=state)
    rows = tiny.prompts(range(2, 10))
    slots = sequences(layer(paddle.to_tensor(pad([[*row, tiny.EOS] for row in rows]))))
    expected = [" ".join(WORDS[token] for token in one[0] if token > tiny.EOS) for one in slots]
    texts = [" ".join(WORDS[token] for token in row) for row in rows]
    assert any(expected) and output_of("export/predict.py", folder, *texts).splitlines() == expected

    refused = python("export/predict.py", folder, "w9", "--device", "gpu:99")
    assert refused.returncode == 1 and "error: --device is gpu:99" in refused.stderr
    os.truncate(folder / "model.pdiparams", 1000)
    refused = python("export/predict.py", folder, "w9")
    assert refused.returncode == 1 and "model.pdiparams was truncated" in refused.stderr
