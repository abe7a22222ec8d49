"""What `export_model` takes, and that the graph and `load` then do what it was told."""

import json

import numpy as np
import paddle
import pytest
from paddlenlp.data import Vocab
from paddlenlp.transformers import BertTokenizer

import fast_generation as fg
from fast_generation import cli
from fast_generation.exports import read_export
from tests.exports.fresh_process import predictor_of
from tests.exports.support import T5_EXPORT, WORDS, write_word_tokenizer
from tests.generator.conftest import GPT, with_settings
from tests.support import tiny_paddle as tiny
from tests.text.vocabularies import TEXTS, paddle_tokenizer, write_lines
from tests.wrappers import harness
from tests.wrappers.harness import ROWS


def predicted(folder, inputs, **more):
    export = read_export(folder)
    ids, scores = predictor_of(folder / "model")(export.feed(inputs) | more)
    return export.sequences(ids), scores


def ids_of(results):
    return [[hypothesis.ids for hypothesis in result.hypotheses] for result in results]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("gpt", {}),
        ("gpt", {"num_beams": 3, "num_return_sequences": 2, "length_penalty": 2}),
        ("gpt", {"do_sample": True, "top_p": 0.7, "top_k": 9, "seed": 5, "num_hypotheses": 3}),
        ("gpt", {"forced_bos_token_id": 9, "static_prompt": [7, 8], "truncate": 4}),
        ("gpt", {"return_alternatives": True, "num_return_sequences": 3}),
        ("llama", {"invalid_slices": [slice(5, 40)], "eos_token_id": [2, 50], "prefix": (8, 9)}),
        ("bart", {"beam_size": 4, "beam_rule": "ctranslate2", "patience": 2, "min_length": 3}),
        ("bart", {"sampling_topk": 5, "seed": np.int64(3), "bad_words_ids": [[13], [5, 6]]}),
        ("t5", {"decode_strategy": "beam_search_v1", "num_beams": 2, "max_length": 5}),
        ("transformer", {"num_beams": 2, "no_repeat_ngram_size": 2}),
        ("unimo", {"num_beams": 4, "num_beam_groups": 2, "diversity_rate": 0.5}),
        ("unified", {"repetition_penalty": 1.5}),
    ],
)
def test_options_hold_in_the_graph_and_in_load(name, options, tmp_path):
    model = tiny.shared(name)
    expected = fg.load(model).generate(ROWS, **options)
    folder = fg.export_model(model, tmp_path / "export", **options)
    assert fg.load(folder).generate(ROWS) == expected
    assert predicted(folder, ROWS)[0] == ids_of(expected)


def test_a_call_may_choose_another_search(tmp_path):
    model = tiny.shared("t5")
    original = fg.load(model)
    exported = fg.load(
        fg.export_model(model, tmp_path, num_beams=3, length_penalty=2, max_length=6)
    )
    for options in ({"num_beams": 1}, {"do_sample": True, "seed": 1}):
        assert exported.generate(ROWS, **options) == original.generate(
            ROWS, max_length=6, **options
        )
    expected = original.generate(ROWS, num_beams=3, length_penalty=2, max_length=9)
    assert exported.generate(ROWS, max_new_tokens=9) == expected


@pytest.mark.parametrize(
    ("exported", "called"),
    [
        ({"forced_bos_token_id": 9}, {"forced_bos_token_id": 11}),
        ({"forced_bos_token_id": 9}, {"prefix": "w20"}),
        ({"disable_unk": True}, {"suppress_tokens": [40]}),
        ({"disable_unk": True}, {"disable_unk": False}),
        ({"suppress_sequences": [["w5"]]}, {"bad_words_ids": [[40]]}),
    ],
)
def test_a_call_replaces_only_the_options_that_it_names(exported, called, tmp_path):
    model, words = tiny.shared("gpt"), write_word_tokenizer(tmp_path, unk_token="<unk>")
    few = {"invalid_slices": [slice(3), slice(7, None)], "do_sample": True, "temperature": 9}
    exported = exported | few | {"seed": 1}
    original = fg.load(model, tokenizer=words)
    expected = original.generate(ROWS, **exported | called)
    folder = fg.export_model(model, tmp_path / "export", tokenizer=words, **exported)
    assert fg.load(folder).generate(ROWS, **called) == expected
    assert fg.load(folder).generate(ROWS) == original.generate(ROWS, **exported)


@pytest.mark.parametrize("name", ["gpt", "unimo", "bart"])
def test_a_layers_forced_first_token_holds_in_load(name, tmp_path):
    fg.export_model(harness.wrapper(name), tmp_path, forced_bos_token_id=11, **harness.GREEDY)
    assert [result.ids[0] for result in fg.load(tmp_path).generate(ROWS)] == [11] * len(ROWS)


@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16", "int8", "int4"])
def test_every_precision_exports_its_weights_once(precision, tmp_path):
    model = tiny.shared("t5")
    original = fg.load(model, precision=precision)
    expected = original.generate(ROWS, return_scores=True)
    exported = fg.load(fg.export_model(model, tmp_path, precision=precision))
    assert exported.info == original.info
    assert exported.generate(ROWS, return_scores=True) == expected
    ids, scores = predicted(tmp_path, ROWS)
    assert ids == ids_of(expected)
    assert scores == pytest.approx([result.score for result in expected])
    stored = sum(path.stat().st_size for path in tmp_path.iterdir())
    assert stored < original.info["weight_bytes"] + 40_000  # the graph and the manifest

    assert fg.load(tmp_path, precision=precision).info == original.info
    other = "int8" if precision == "float32" else "float32"
    with pytest.raises(ValueError, match=f"precision is '{other}'.* in {precision}; leave it out"):
        fg.load(tmp_path, precision=other)


def test_further_inputs(tmp_path):
    model, seeds, prefixes = tiny.shared("bart"), [4, 9, 2, 2], [[7], [8, 9], [], [10]]
    fg.export_model(model, tmp_path, inputs=["seq_len", "seed", "prefix"], do_sample=True)
    expected = fg.load(model).generate(ROWS, do_sample=True, seed=seeds, prefix=prefixes)
    more = {"seed": np.array(seeds), "prefix": harness.pad(prefixes).astype(np.int32)}
    assert predicted(tmp_path, ROWS, **more)[0] == ids_of(expected)


def test_a_prefix_lms_layer_takes_the_tokenizers_positions(tmp_path):
    fg.export_model(harness.wrapper("unimo"), tmp_path, inputs=["position_ids"], **harness.GREEDY)
    expected = fg.load(tiny.shared("unimo")).generate(ROWS, **harness.GREEDY)
    assert predicted(tmp_path, ROWS)[0] == ids_of(expected)
    assert ids_of(fg.load(tmp_path).generate(ROWS)) == ids_of(expected)


@pytest.mark.parametrize("name", ["unimo", "miro"])
def test_with_a_tokenizer_the_graph_needs_no_positions(name, tmp_path):
    words, layer = (
        write_word_tokenizer(tmp_path, cls_token="<s>", sep_token="</s>"),
        harness.wrapper(name),
    )
    texts = ["w20 w31 w7", "w9", "w40 w41"]
    asked = fg.export_model(
        layer, tmp_path / "asked", tokenizer=words, inputs=["position_ids"], **harness.GREEDY
    )
    folder = fg.export_model(layer, tmp_path / "export", tokenizer=words, **harness.GREEDY)
    ids, scores = predicted(asked, texts)
    assert predicted(folder, texts) == (ids, pytest.approx(scores))
    assert ids_of(fg.load(folder).generate(texts)) == ids


def test_a_dialogues_roles_reach_the_graph(tmp_path):
    words = write_word_tokenizer(tmp_path, cls_token="<s>", sep_token="</s>")
    turns = [{"role": role, "content": "w20 w31"} for role in ("user", "assistant", "user")]
    model, inputs = tiny.shared("unified-roles"), [turns, "w9"]
    expected = ids_of(fg.load(model, tokenizer=words).generate(inputs, **harness.GREEDY))
    for source in (model, harness.wrapper("unified-roles")):
        folder = fg.export_model(source, tmp_path / "export", tokenizer=words, **harness.GREEDY)
        assert predicted(folder, inputs)[0] == expected == ids_of(fg.load(folder).generate(inputs))


def test_a_traced_layer_exports_and_still_runs(tmp_path):
    layer, ids = harness.wrap("t5", precision="int8"), paddle.to_tensor(harness.pad(ROWS))
    expected = harness.sequences(layer(ids, **harness.GREEDY))
    fg.export_model(paddle.jit.to_static(layer, full_graph=True), tmp_path, **harness.GREEDY)
    assert predicted(tmp_path, ROWS)[0] == [[row] for row in expected]
    assert harness.sequences(layer(ids, **harness.GREEDY)) == expected


def translator(**settings):
    layer = fg.FasterTransformer(**tiny.TRANSFORMER_ARGUMENTS, max_out_len=8, **settings)
    layer.load(state_dict=tiny.shared("transformer").state_dict())
    return layer


def test_a_layer_exports_with_its_vocabulary(tmp_path):
    layer = translator()
    target = [f"t{index}@@" if index % 2 else f"t{index}" for index in range(tiny.VOCAB)]
    best = harness.sequences(layer(paddle.to_tensor([[9, tiny.UNK, 30, tiny.EOS]])))[0][0]
    spaced = "".join(f"t{i}" + " " * (i % 2 == 0) for i in best if i > tiny.EOS)
    assert len(best) > 2

    target[tiny.UNK] = "<unk>"
    sources = [
        write_lines(tmp_path / "vocabulary.bpe", WORDS),
        Vocab.from_dict({word: i for i, word in enumerate(WORDS)}, unk_token="<unk>"),
        {word: i for i, word in reversed(list(enumerate(WORDS)))},
    ]
    for source in sources:
        folder = fg.export_model(layer, tmp_path / "export", tokenizer=(source, target))
        result = fg.load(folder).generate("w9 never-seen  w30")[0]
        assert (result.ids, result.text) == (best, spaced.strip())
    folder = fg.export_model(layer, tmp_path / "export", tokenizer=sources[0])
    assert fg.load(folder).generate("w9 ? w30")[0].text.split() == [WORDS[i] for i in best if i > 2]


def test_rel_len_holds_in_the_graph_in_load_and_in_a_second_export(tmp_path):
    layer = translator(rel_len=True)
    first = fg.export_model(layer, tmp_path / "first", min_length=30)

    def best(rows):
        ids = layer(paddle.to_tensor(harness.pad(rows)), min_length=30)
        return [row[:1] for row in harness.sequences(ids)]

    for folder in (first, fg.export_model(first, tmp_path / "second")):
        assert predicted(folder, ROWS)[0] == best(ROWS)
        results = fg.load(folder).generate(ROWS)
        assert [len(result.ids) for result in results] == [8 + len(row) for row in ROWS]
        assert ids_of(results) == [best([row])[0] for row in ROWS]
        assert len(fg.load(folder).generate(ROWS, max_new_tokens=3)[0].ids) == 3
    fixed = fg.export_model(first, tmp_path / "fixed", max_new_tokens=3)
    assert len(fg.load(fixed).generate(ROWS)[0].ids) == len(predicted(fixed, ROWS)[0][0][0]) == 3


@pytest.mark.parametrize("kind", ["unimo", "pegasus", "plato", "cpm", "t5", "llama", "mbart50"])
def test_paddlenlp_tokenizers_are_carried(kind, tmp_path):
    own = paddle_tokenizer(kind, tmp_path / "own")
    if kind == "llama":
        own.init_chat_template({"query": "<{{query}}>"})
    expected = fg.load(tiny.shared("gpt"), tokenizer=own)._encoder
    folder = fg.export_model(harness.wrapper("gpt"), tmp_path / "export", tokenizer=own)
    prompts = [text[:40] for text in TEXTS] + [[{"role": "user", "content": "Hello"}]] * (
        kind == "llama"
    )
    rows = [expected.row("text", prompt).tokens for prompt in prompts]
    (tmp_path / "own").rename(tmp_path / "gone")
    export = read_export(folder)
    assert [export.encoder.row("text", prompt).tokens for prompt in prompts] == rows
    assert list(map(export.decode, rows)) == list(map(expected.tokenizer.decode, rows))


def test_platos_list_of_special_tokens_moves_with_the_export(tmp_path):
    paddle_tokenizer("plato", own := tmp_path / "own")
    listed = write_lines(tmp_path / "listed.txt", ["[MASK]"])
    config = json.loads((own / "tokenizer_config.json").read_text())
    (own / "tokenizer_config.json").write_text(json.dumps(config | {"special_tokens_file": listed}))
    fg.export_model(tiny.shared("unified"), tmp_path / "export", tokenizer=own)
    (tmp_path / "listed.txt").unlink()
    assert list(read_export(tmp_path / "export").encoder.tokenizer._unsplit) == ["[MASK]"]


@pytest.mark.parametrize("as_file", [False, True])
def test_a_chat_template_is_carried(as_file, tmp_path):
    template = "{% for m in messages %}w9 {{ m.content }} {% endfor %}w10"
    write_word_tokenizer(tmp_path, **({} if as_file else {"chat_template": template}))
    if as_file:
        (tmp_path / "chat_template.jinja").write_text(template)
    folder = fg.export_model(tiny.shared("gpt"), tmp_path / "export", tokenizer=tmp_path)
    reply = fg.load(folder).chat([{"role": "user", "content": "w20 w21"}])
    assert reply.ids == harness.native(tiny.shared("gpt"), [9, 20, 21, 10], 20)[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_beam": 2}, "did you mean num_beams"),
        ({"top_k": 5}, "top_k=5 applies only to sampling"),
        ({"num_beams": -1}, "num_beams is -1"),
        ({"max_length": 500}, "max_length.*500"),
        ({"stop": "."}, "stop='.' cannot be honoured by a graph"),
        ({"return_end_token": False}, "return_end_token=False cannot be honoured"),
        ({"seed": [1, 2]}, "seed is .* one for each input"),
        ({"device": "cpu"}, "device='cpu' does not apply"),
        ({"precision": "int3"}, "precision is .?int3"),
        ({"inputs": ["role_ids"]}, "inputs holds 'role_ids'; this model takes"),
        ({"inputs": ["seed"], "seed": 1}, "seed is both"),
        ({"tokenizer": __file__}, "must be the folder"),
    ],
)
def test_refusals_leave_nothing_behind(arguments, message, tmp_path):
    with pytest.raises((ValueError, TypeError), match=message):
        fg.export_model(tiny.shared("gpt"), tmp_path / "export", **arguments)
    assert list(tmp_path.iterdir()) == []


def test_refusals_name_the_argument_at_fault(tmp_path):
    (file := tmp_path / "file").touch()
    for folder, arguments, option, code in (
        (file, {}, "folder", "invalid_value"),
        (7, {}, "folder", "invalid_type"),
        (tmp_path / "new", {"inputs": ["role_ids"]}, "inputs", "invalid_value"),
        (tmp_path / "new", {"inputs": ["seed"], "seed": 1}, "seed", "conflicting_options"),
        (tmp_path / "new", {"beam_size": -1}, "beam_size", "invalid_value"),
    ):
        with pytest.raises(fg.InvalidArgumentError) as refusal:
            fg.export_model(T5_EXPORT, folder, **arguments)
        assert (refusal.value.option, refusal.value.code) == (option, code)


def test_refusals_of_layers_and_tokenizers(tmp_path):
    words = BertTokenizer(write_lines(tmp_path / "vocab.txt", ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]))
    native = fg.TransformerGenerator(**tiny.TRANSFORMER_ARGUMENTS, use_ft=False)
    for source, arguments, message in (
        (harness.wrapper("t5"), {"precision": "int8"}, "pass precision to the layer's constructor"),
        (harness.wrapper("gpt"), {"max_length": 500}, "max_length.*500"),
        (harness.wrapper("gpt"), {"tokenizer": words}, "tokenizer is a BertTokenizer"),
        (translator(), {"tokenizer": {"a": 1}}, "a vocabulary must be"),
        (native, {}, "use_ft=True"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            fg.export_model(source, tmp_path / "export", **arguments)
    assert not (tmp_path / "export").exists()


@pytest.mark.full
def test_the_command_exports_a_hugging_face_checkpoint(tmp_path, capsys):
    """GPT-2 has no pad id, and these settings count the prompt."""
    (tmp_path / "source").mkdir()
    source = with_settings(GPT, tmp_path / "source", {"max_length": 12, "typical_p": 0.1})
    folder, prompts = tmp_path / "export", ["Once upon a time there was", "Hello"]
    flags = ["--precision", "int8", "--no-repeat-ngram-size", "2"]
    assert cli.main(["export", str(source), str(folder), *flags]) == 0
    assert str(folder) in capsys.readouterr().out
    assert not any(path.is_symlink() for path in folder.iterdir())

    original, exported = fg.load(source, precision="int8"), fg.load(folder)
    assert exported.generate(prompts) == original.generate(prompts, no_repeat_ngram_size=2)
    with pytest.raises(ValueError, match="typical_p"):
        exported.generate(prompts, do_sample=True)
    expected = original.generate(prompts, no_repeat_ngram_size=2, max_new_tokens=11)
    assert predicted(folder, prompts)[0] == ids_of(expected)
    sampling = {"do_sample": True, "typical_p": None, "seed": 1}
    expected = exported.generate(prompts, **sampling)
    assert fg.load(fg.export_model(folder, folder, **sampling)).generate(prompts) == expected


def test_the_commands_flags(tmp_path, capsys):
    flags = ["--inputs", "seq_len,seed", "--do-sample", "--max-length", "3", "--threads", "1"]
    assert cli.main(["export", str(T5_EXPORT), str(tmp_path), *flags]) == 0
    expected = fg.load(T5_EXPORT).generate(ROWS, do_sample=True, max_length=3, seed=4)
    assert predicted(tmp_path, ROWS, seed=np.array([4]))[0] == ids_of(expected)
    assert cli.main(["export", str(T5_EXPORT), str(tmp_path), "--device", "cpu"]) == 2
    assert "--device does not apply" in capsys.readouterr().err
