"""Exports that are made where Paddle cannot be imported, and that get their graph later."""

import json
import re

import numpy as np
import paddle
import pytest

import fast_generation as fg
from fast_generation import cli
from fast_generation.exports import read_export
from tests.exports.fresh_process import predictor_of
from tests.exports.support import (
    NO_GRAPH_EXPORT,
    T5_EXPORT,
    WITHOUT_PADDLE,
    WORDS,
    cases_of,
    copy_of,
    manifest_of,
    output_of,
    python,
    write_word_tokenizer,
)
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import ROWS

COMMAND = WITHOUT_PADDLE + "from fast_generation import cli; sys.exit(cli.main())"
CURE = "has no graph.* run `fast-generation export {0} {0}` where Paddle is installed"


def test_the_command_saves_an_int8_copy_and_paddle_adds_the_graph_in_place(tmp_path, capsys):
    model, source, folder = tiny.shared("gpt"), tmp_path / "source", tmp_path / "export"
    model.save_pretrained(source)
    write_word_tokenizer(source)
    flags = ["--precision", "int8", "--max-new-tokens", "3", "--no-repeat-ngram-size", "2"]
    made = python("-c", COMMAND, "export", source, folder, *flags)
    assert made.returncode == 0, made.stderr
    assert re.search(CURE.format(folder), made.stderr)
    before = manifest_of(folder)
    assert (before["format_version"], before["graph"]) == (2, None)
    assert not {"model.json", "model.pdmodel"} & {path.name for path in folder.iterdir()}

    prompts = [" ".join(WORDS[token] for token in row) for row in ROWS]
    original = fg.load(source, precision="int8")
    expected = original.generate(prompts, max_new_tokens=3, no_repeat_ngram_size=2)
    printed = output_of("-c", COMMAND, "generate", folder, *prompts, "--json").splitlines()
    assert [json.loads(line)["ids"] for line in printed] == [result.ids for result in expected]

    assert cli.main(["export", str(folder), str(folder)]) == 0
    assert "no graph" not in capsys.readouterr().err
    after, export = manifest_of(folder), read_export(folder)
    assert (after["format_version"], after["model"]["precision"]) == (2, "int8")  # for its cache
    assert after["defaults"] == before["defaults"]
    assert set(after["inherited"]) == set(before["inherited"])
    assert fg.load(folder).generate(prompts) == expected
    ids, _ = predictor_of(folder / "model")(export.feed(prompts))
    assert export.sequences(ids) == [[result.ids] for result in expected]


def test_refusals_without_paddle(tmp_path):
    script = """
import fast_generation as fg
for arguments in (
    {"inputs": ["seed"]}, {"threads": 1}, {"draft": None}, {"stop": "."}, {"num_beams": -1}
):
    try:
        fg.export_model(sys.argv[1], sys.argv[2], **arguments)
    except ValueError as error:
        print(error.option, error.code, "needs Paddle" in str(error))
"""
    assert output_of("-c", WITHOUT_PADDLE + script, T5_EXPORT, tmp_path / "new").splitlines() == [
        "inputs not_applicable True",
        "threads not_applicable True",
        "draft not_applicable True",
        "stop not_applicable False",
        "num_beams invalid_value False",
    ]
    assert list(tmp_path.iterdir()) == []


def test_a_broken_paddle_is_not_taken_for_a_missing_one(tmp_path):
    (tmp_path / "paddle.py").write_text("import a_dependency_of_paddle")
    script = """
import sys
sys.path.insert(0, sys.argv[2])
import fast_generation as fg
fg.export_model(sys.argv[1], sys.argv[2] + "/new")
"""
    assert "a_dependency_of_paddle" in python("-c", script, T5_EXPORT, tmp_path).stderr
    assert not (tmp_path / "new").exists()


def test_whatever_needs_the_graph_says_how_to_add_it():
    fg.load_op()
    export, prefix = read_export(NO_GRAPH_EXPORT), str(NO_GRAPH_EXPORT / "model")
    for use in (
        lambda: export.graph_file,
        lambda: export.feed(["w9"]),
        lambda: export.sequences(np.zeros((1, 1), np.int32)),
        lambda: paddle.jit.load(prefix),
        lambda: paddle.inference.Config(f"{prefix}.json", f"{prefix}.pdiparams"),
    ):
        with pytest.raises(ValueError, match=CURE.format(NO_GRAPH_EXPORT)) as refusal:
            use()
        assert refusal.value.code == "no_graph"


def test_the_committed_export_gets_its_graph(tmp_path):
    folder, cases = copy_of(NO_GRAPH_EXPORT, tmp_path), cases_of(NO_GRAPH_EXPORT)
    export = read_export(fg.export_model(folder, folder, inputs=["seq_len"]))
    ids, _ = predictor_of(folder / "model")(export.feed([case["prompt"] for case in cases]))
    assert export.sequences(ids) == [[case["ids"]] for case in cases]
