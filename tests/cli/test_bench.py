"""`fast-generation bench`. No test here depends on how long anything takes."""

import json
from dataclasses import replace

import numpy as np
import pytest

import fast_generation as fg
from fast_generation.cli import bench, main
from fast_generation.cli.bench import trial
from fast_generation.cli.bench.limit import least_passes
from fast_generation.engine import Input
from tests.engine.precision.models import PRECISIONS, engine
from tests.support.reference_checks import beam_options, run

GPT, T5 = "distilbert/distilgpt2", "google-t5/t5-small"
TEXTS = ["translate English to German: The house by the river is big.", "Thank you for the cake."]


@pytest.fixture
def command(capsys):
    return lambda *words: (main(["bench", *map(str, words)]), *capsys.readouterr())


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(bench, "_in_fresh_process", trial.run_trial)
    monkeypatch.setattr(bench, "machine_peak", lambda threads: (1e10, 1e11))


@pytest.mark.full
def test_json_reports_match_what_the_generators_give(command):
    flags = ("--precision", "int4", "--max-new-tokens", 12, "--threads", 1, "--rounds", 1)
    status, out, _ = command(T5, *TEXTS, *flags, "--batch-size", 2, "--json")
    assert status == 0
    full, narrow = map(json.loads, out.splitlines())

    reference, int4 = fg.load(T5), fg.load(T5, precision="int4")
    ids = [[r.ids for r in g.generate(TEXTS, max_new_tokens=12)] for g in (reference, int4)]
    tops = [np.concatenate(g.forward(TEXTS, ids[0])).argmax(axis=1) for g in (reference, int4)]
    assert [report["tokens"] for report in (full, narrow)] == [sum(map(len, own)) for own in ids]
    assert (full["precision"], full["same_top_token"], full["same_output"]) == ("float32", 1, 1)
    assert (narrow["precision"], narrow["threads"]) == ("int4", 1)
    assert narrow["compared_tokens"] == len(tops[0])
    assert narrow["same_top_token"] == np.mean(tops[0] == tops[1])
    assert narrow["same_output"] == np.mean([ours == theirs for ours, theirs in zip(*ids)])
    # Measured after float32 in one process, int4 would be charged for what that left behind.
    assert narrow["weight_bytes"] < narrow["memory_bytes"] < full["weight_bytes"]
    for name in ("tokens_per_second", "first_token_seconds", "share_of_limit", "load_seconds"):
        assert narrow[name] > 0


@pytest.mark.full
@pytest.mark.usefixtures("in_this_process")
def test_the_table_has_every_precision_on_the_built_in_texts(command):
    status, out, _ = command(GPT, "--max-new-tokens", 3, "--rounds", 1, "--do-sample")
    assert status == 0
    drafts = ["int8", "int4", "int4", "none", "none"]
    assert [tuple(line.split()[:2]) for line in out.splitlines()[2:]] == [*zip(PRECISIONS, drafts)]


@pytest.mark.usefixtures("in_this_process")
def test_a_file_of_ids_with_options_and_a_decoders_prompt_is_compared_too(command, tmp_path):
    source, target = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    source.write_text('{"ids": [464, 3290, 318], "prefix": [257, 922]}\n[40, 588]\n')
    flags = ("--precision", "float32", "--draft", "none", "--num-beams", 2, "--max-length", 4)
    flags += ("--num-return-sequences", 2, "--static-prompt", "Hello.", "--rounds", 1)
    assert command(GPT, "-i", source, "-o", target, "--json", *flags) == (0, "", "")
    report = json.loads(target.read_text())
    assert (report["draft"], report["tokens"], report["compared_tokens"]) == (None, 16, 6 + 5)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--stop x", 2, "--stop does not apply to bench"),
        ("--rounds 0", 2, "'0' is not a positive integer"),
        ("--precision int8,int3", 1, "int3"),
        ("--draft int8", 1, "draft is 'int8'; for a model in bfloat16"),
        ("--device tpu", 1, "device is 'tpu'"),  # from the measuring process
    ],
)
def test_refusals_are_one_line(command, words, status, message):
    actual, out, error = command(T5, *words.split())
    assert (actual, out, error.count("\n")) == (status, "", 1)
    assert message in error


@pytest.mark.parametrize(("precision", "size"), [("float32", 4), ("float16", 2)])
def test_the_limit_reads_each_weight_once_a_pass(precision, size):
    own, rows = engine("post_norm", precision), [Input([3] * 7), Input([4] * 2, max_new_tokens=2)]
    matrix = 64 * 64  # every one of this model is padded to that
    source, step = (2 * 4 + 2) * matrix, (2 * 6 + 1) * matrix

    def passes(rows, options):
        return np.array(
            list(least_passes(own.model, rows, run(own, rows, **options), options.get("num_beams")))
        )

    head_extras = own.model.buffers[own.model.tensors["head.weight"]].nbytes / size - matrix
    step += head_extras
    expected = [(source * size, 2 * source * 9), *((step * size, 2 * step * n) for n in (2, 2, 1))]
    np.testing.assert_array_equal(passes(rows, {"task": "greedy", "max_new_tokens": 3}), expected)
    beams = passes([replace(rows[1], max_new_tokens=3)], beam_options("v3", eos_token_id=[]))
    np.testing.assert_array_equal(beams[1:, 1], [2 * step * n for n in (1, 4, 4)])
