"""`truncate` keeps the same tokens in `Generator`, in a layer and in an export's graph."""

import numpy as np
import paddle
import pytest
from tokenizers import Tokenizer, processors

import fast_generation as fg
from fast_generation.exports import read_export
from tests.exports.fresh_process import predictor_of
from tests.exports.support import T5_EXPORT, write_word_tokenizer
from tests.exports.test_versions import edited
from tests.generator.conftest import GPT, T5, with_settings
from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import EOS, MASK
from tests.wrappers import harness
from tests.wrappers.harness import GREEDY

LONG, SHORT = tiny.prompts((12, 3), seed=1)
SCORED = GREEDY | {"return_scores": True}


def assert_both_keep(folder, rows, kept, reference, side="right"):
    """The graph and `load` get whole rows, and must answer as `reference` does for `kept`.

    Scores are compared too, because they change with any token of the input.
    """
    expected = reference.generate(kept, return_scores=True)
    assert fg.load(folder).generate(rows, return_scores=True) == expected
    export = read_export(folder)
    padded = harness.pad(rows, side, export.manifest["graph"]["pad_token_id"])
    ids, scores = predictor_of(folder / "model")({"input_ids": padded.astype(np.int32)})
    assert export.sequences(ids) == [[result.ids] for result in expected]
    assert scores == pytest.approx([result.score for result in expected], abs=1e-6)


@pytest.mark.parametrize("side", ["left", "right"])
def test_without_a_tokenizer_a_source_keeps_the_models_end_token(side, tmp_path):
    model = tiny.shared("t5")
    rows = [[*LONG, EOS], LONG, [*SHORT, EOS], [*LONG[:5], EOS]]
    kept = [[*LONG[:4], EOS], LONG[:5], [*SHORT, EOS], [*LONG[:4], EOS]]
    for source in (model, harness.wrapper("t5")):
        fg.export_model(source, tmp_path, truncate=5, **GREEDY)
        assert_both_keep(tmp_path, rows, kept, fg.load(model).with_defaults(**GREEDY), side)

    layer = harness.wrapper("t5")
    ids, scores = layer(paddle.to_tensor(harness.pad(rows, side)), truncate=5, **SCORED)
    assert harness.sequences(ids) == [harness.native(model, row, **GREEDY)[0] for row in kept]
    assert scores.tolist() == layer(paddle.to_tensor(harness.pad(kept)), **SCORED)[1].tolist()


def test_a_source_keeps_all_of_its_tokenizers_closing_tokens(tmp_path):
    """mBART closes a source with its end token and a language's tag."""
    path = str(write_word_tokenizer(tmp_path) / "tokenizer.json")
    tokenizer, marks = Tokenizer.from_file(path), [("</s>", EOS), ("<mask>", MASK)]
    tokenizer.post_processor = processors.TemplateProcessing("$A </s> <mask>", None, marks)
    tokenizer.save(path)
    model = tiny.shared("mbart")
    rows, kept = [[*LONG, EOS, MASK], [*LONG, EOS]], [[*LONG[:3], EOS, MASK], LONG[:5]]
    reference = fg.load(model, tokenizer=tmp_path).with_defaults(**GREEDY)
    for source in (model, harness.wrapper("mbart")):
        folder = fg.export_model(
            source, tmp_path / "export", tokenizer=tmp_path, truncate=5, **GREEDY
        )
        assert_both_keep(folder, rows, kept, reference)


def test_format_1_without_a_tokenizer_still_cuts_the_end_token_off(tmp_path):
    def as_released(manifest):
        manifest["tokenizer"], manifest["defaults"]["options"]["truncate"] = None, 5

    generator = fg.load(edited(T5_EXPORT, tmp_path, as_released))
    assert generator.generate([[*LONG, EOS]]) == generator.generate([LONG[:5]])
    assert generator.generate([[*LONG, EOS]]) != generator.generate([[*LONG[:4], EOS]])


def test_t5_is_cut_at_its_tokenizers_model_max_length(tmp_path):
    reference = fg.load(T5, precision="int8").with_defaults(max_new_tokens=3)
    fg.export_model(T5, tmp_path, precision="int8", truncate=True, max_new_tokens=3)
    ids = Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a b " * 400).ids
    assert len(ids) > 512 and ids[-1] == 1
    assert_both_keep(tmp_path, [ids], [[*ids[:511], 1]], reference)


@pytest.mark.full
def test_a_checkpoints_max_length_takes_half_of_the_positions(tmp_path):
    (tmp_path / "source").mkdir()
    source = with_settings(GPT, tmp_path / "source", {"max_length": 1024})
    folder = fg.export_model(source, tmp_path / "export", precision="int8", truncate=True)
    ids = np.random.default_rng(0).integers(1000, 2000, 1024).tolist()
    (expected,) = fg.load(source, precision="int8").generate([ids[-512:]], return_scores=True)
    assert fg.load(folder).generate([ids], return_scores=True) == [expected]

    # A graph's limit does not count the prompt, so it has room for a 513th new token.
    predict = predictor_of(folder / "model")
    whole, kept = (predict({"input_ids": np.array([row], np.int32)}) for row in (ids, ids[-512:]))
    np.testing.assert_equal(whole, kept)
    assert whole[0][:512, 0].tolist() == expected.ids
