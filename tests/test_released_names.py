"""Every public name of the first release can still be imported and called.

The lists here only grow: a program that was written against a release keeps working.
"""

import importlib
import inspect
import subprocess
import sys

import paddle
import pytest
from paddle import nn
from starlette.testclient import TestClient

import fast_generation as fg
from fast_generation.options.definition import FIRST_NAMES
from tests.support import tiny_folder, tiny_paddle
from tests.wrappers import harness
from tests.wrappers.accelerate.conftest import patch  # noqa: F401
from tests.wrappers.test_transformer import ARGUMENTS, MODEL, SOURCE, greedy

PATHS = {
    "": """load Generator Result Hypothesis load_paddle export_model load_op accelerate FasterGPT
        FasterOPT FasterGPTJ FasterCodeGen FasterBART FasterMBART FasterPegasus FasterT5
        enable_fast_encoder disable_fast_encoder enable_ft_para get_ft_para_conf patch_paddlenlp
        FasterUnifiedTransformer FasterUNIMOText FasterMIRO FasterTransformer
        TransformerGenerator""",
    ".checkpoints": "open_checkpoint read_pdparams",
    ".cli": "main",
    ".exports": "Export is_export read_export",
    ".models.assembly": "check",
    ".models.blueprint": "Blueprint make_stack",
    ".models.config": "Config",
    ".results": "Hypothesis Result Scored Step",
    ".serving.http": "bind check_settings create_app run",
    ".serving.install_paddle_serving": "main",
    ".serving.ray": "deployment generate",
    ".spec": "Spec",
}
KEYWORDS = """max_new_tokens max_length min_new_tokens min_length min_gen_length decode_strategy
    num_return_sequences num_hypotheses return_scores do_sample temperature sampling_temperature
    top_k sampling_topk top_p sampling_topp seed num_beams beam_size beam_rule length_penalty
    early_stopping num_beam_groups diversity_rate diversity_penalty patience consider_end
    deterministic return_alternatives min_alternative_expansion_prob repetition_penalty
    no_repeat_ngram_size bad_words_ids suppress_sequences suppress_tokens invalid_slices disable_unk
    eos_token_id end_token end_tokens forced_bos_token_id forced_eos_token_id decoder_start_token_id
    prefix static_prompt stop truncate max_input_length title position_style
    include_prompt_in_result return_end_token callback"""
ARGUMENT_NAMES = {
    "load": "source tokenizer precision device threads draft",
    "export_model": "source folder tokenizer precision threads draft inputs",
}
ROW = harness.ROWS[0]


@pytest.fixture(scope="module")
def native():
    """The tiny GPT's own continuation of ROW."""
    return harness.native(tiny_paddle.shared("gpt"), ROW, 6)[0]


@pytest.mark.parametrize("path", PATHS)
def test_import_paths(path):
    module = importlib.import_module(f"fast_generation{path}")
    assert [name for name in PATHS[path].split() if not callable(getattr(module, name))] == []


def test_paddle_servings_names():
    """Its classes import Paddle Serving, so the tests in serving/pipelines/isolated call them."""
    script = "import fast_generation.serving.paddle_serving as p; print(*p.__all__)"
    names = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert set(names.split()) >= {"serve", "GenerationOp", "Service"}


def test_keywords():
    assert set(KEYWORDS.split()) == FIRST_NAMES
    for name, arguments in ARGUMENT_NAMES.items():
        assert set(inspect.signature(getattr(fg, name)).parameters) >= set(arguments.split())


def test_generator(native):
    generator = fg.load(tiny_paddle.shared("gpt"))
    (result,) = generator.generate(inputs=[ROW], max_new_tokens=6)
    assert isinstance(generator, fg.Generator) and isinstance(result, fg.Result)
    assert result.hypotheses == [fg.Hypothesis(None, native, None, result.finish_reason)]
    (logits,) = generator.forward(inputs=[ROW], targets=None, log_probs=True)
    (scored,) = generator.score(inputs=[ROW], targets=[native[:1]])
    assert logits[-1].argmax() == native[0]
    assert scored.score == pytest.approx(logits[-1].max(), abs=1e-5)
    assert generator.info.keys() >= {"device", "isa", "precision", "threads", "draft"}


def test_text_and_the_server(tmp_path):
    from fast_generation.serving.http import create_app

    folder = tiny_folder.save(tmp_path / "model")
    template = '{"chat_template": "{{ messages[0].content }}"}'
    (folder / "tokenizer_config.json").write_text(template)
    generator = fg.load(folder)
    text = generator.generate("Hi", max_new_tokens=4)[0].text
    messages = [{"role": "user", "content": "Hi"}]
    assert generator.chat(messages=messages, max_new_tokens=4).text == text
    assert "".join(generator.stream(input="Hi", max_new_tokens=4)) == text
    with TestClient(create_app(generator, name="tiny")) as client:
        body = {"prompt": "Hi", "max_tokens": 4, "temperature": 0}
        assert client.post("/v1/completions", json=body).json()["choices"][0]["text"] == text


@pytest.mark.parametrize("family", harness.FAMILIES)
def test_wrappers(family):
    expected = harness.native(tiny_paddle.shared(family), ROW, 10, decode_strategy="greedy_search")
    assert harness.generate(family, [ROW], **harness.GREEDY) == expected


def test_the_translation_transformer():
    fast = fg.FasterTransformer(**ARGUMENTS, decoding_strategy="greedy_search", max_out_len=7)
    fast.set_state_dict(MODEL.state_dict())
    assert harness.sequences(fast(SOURCE)) == greedy(MODEL)
    generator = fg.TransformerGenerator(**ARGUMENTS, beam_size=2, output_time_major=True)
    assert generator(SOURCE).shape[1:] == [len(harness.ROWS), 2]


def test_exports(tmp_path, native):
    from fast_generation.checkpoints import open_checkpoint, read_pdparams
    from fast_generation.exports import is_export, read_export

    tiny_paddle.shared("gpt").save_pretrained(str(source := tmp_path / "source"))
    weights = read_pdparams(source / "model_state.pdparams")
    assert open_checkpoint(source).weights.keys() == weights.keys()

    folder = fg.export_model(source, tmp_path / "export", max_new_tokens=6)
    export = read_export(folder)
    assert is_export(folder) and export.graph_file.is_file() and export.weights_file.is_file()
    assert export.feed([ROW])["input_ids"].tolist() == [ROW]
    assert fg.load(folder).generate([ROW])[0].ids == native
    assert fg.load_op().is_file()


def test_load_paddle(tmp_path):
    folder = tiny_folder.save(tmp_path / "model")
    logits = tiny_paddle.logits(fg.load_paddle(folder), ROW)
    assert fg.load(folder).forward([ROW])[0] == pytest.approx(logits, abs=1e-4)


def test_paddlenlps_own_entry_points(patch, native):  # noqa: F811
    keywords = {"max_new_tokens": 6, "decode_strategy": "greedy_search"}
    ids, _ = fg.accelerate(tiny_paddle.build("gpt")).generate(paddle.to_tensor([ROW]), **keywords)
    assert ids.tolist() == [native]
    patch()
    ids, _ = tiny_paddle.build("gpt").generate(paddle.to_tensor([ROW]), use_fast=True, **keywords)
    assert ids.tolist() == [native]

    fg.enable_ft_para(tensor_para_size=1, layer_para_size=1)
    assert fg.get_ft_para_conf().world_size == 1

    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16), 1)
    encoder.eval()
    expected = encoder(source := paddle.linspace(-1, 1, 24).reshape([1, 3, 8]))
    assert paddle.allclose(fg.enable_fast_encoder(encoder)(source), expected, atol=1e-4)
    assert paddle.equal_all(fg.disable_fast_encoder(encoder)(source), expected)
