"""`load` on the committed exports, whole and damaged."""

import json

import pytest

import fast_generation as fg
from fast_generation import cli
from fast_generation.exports import is_export, read_export
from fast_generation.exports.manifest import FORMAT_VERSION
from tests.exports import fuzz
from tests.exports.support import FIXTURES, T5_EXPORT, cases_of, copy_of, output_of

EXPORTS = sorted(path.parent for path in FIXTURES.glob("*/*/manifest.json"))
FILES = sorted(path.name for path in T5_EXPORT.iterdir())


def test_every_format_has_fixtures_of_both_paddles():
    made = {(path.parent.name, path.name[-1]) for path in EXPORTS if "paddle" in path.name}
    assert made == {(f"format-{n + 1}", major) for n in range(FORMAT_VERSION) for major in "23"}


@pytest.mark.parametrize("folder", EXPORTS, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_an_earlier_export_gives_its_models_answers(folder):
    generator, cases = fg.load(folder), cases_of(folder)
    prompts = [case["prompt"] for case in cases]
    results = generator.generate(prompts)
    space = "" if generator.model.spec.encoder else " "  # a prompt's last word needs one after it
    expected = [(case["ids"], case["text"] and space + case["text"]) for case in cases]
    assert [(r.ids, r.text) for r in results] == expected
    tolerance = 1e-4 if generator.info["precision"] == "float32" else 0.1
    for scored, case in zip(generator.score(prompts, [case["ids"] for case in cases]), cases):
        assert list(scored.token_log_probs) == pytest.approx(case["log_probs"], abs=tolerance)


def test_loading_needs_no_paddle_and_maps_the_weights():
    script = """
import sys
sys.modules["paddle"] = sys.modules["paddlenlp"] = None
import fast_generation as fg
generator = fg.load(sys.argv[1])
print(generator.generate(sys.argv[2])[0].text, "model.pdiparams" in open("/proc/self/maps").read())
"""
    case = cases_of(T5_EXPORT)[0]
    assert output_of("-c", script, T5_EXPORT, case["prompt"]) == f"{case['text']} True\n"
    assert {buffer.ctypes.data % 64 for buffer in read_export(T5_EXPORT).model.buffers} == {0}


def test_loads_other_arguments_are_honoured():
    generator = fg.load(T5_EXPORT, threads=1, draft="int4", tokenizer="google-t5/t5-small")
    assert (generator.info["threads"], generator.info["draft"]) == (1, "int4")
    assert generator._encoder.tokenizer.token(3) == "▁"
    with pytest.raises(ValueError, match="draft is 'int8'; for a model in int8"):
        fg.load(FIXTURES / "format-1/gpt-paddle2", draft="int8")


@pytest.mark.parametrize("name", FILES)
def test_each_damaged_file_is_named(name, tmp_path):
    path = copy_of(T5_EXPORT, tmp_path) / name
    whole, middle = path.read_bytes(), path.stat().st_size // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content, cause in (
        (whole[:middle], "truncated"),
        (whole[:-1], "truncated"),
        (b"", "truncated"),
        (flipped, "altered"),
        (whole + b"\n", "altered"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path} was .*{cause}.*export the model again"):
            fg.load(path.parent)
    path.unlink()
    with pytest.raises(ValueError, match=f"{path} is missing.*copy the"):
        fg.load(path.parent)


def test_a_newer_format_is_refused(tmp_path, capsys):
    path = copy_of(T5_EXPORT, tmp_path) / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    assert cli.main(["generate", str(path.parent), "w9"]) == 1
    error = capsys.readouterr().err
    assert "version 99, which is newer" in error and "upgrade fast_generation" in error


def test_a_checkpoint_with_other_files_is_no_export(tmp_path):
    for name in ("config.json", "manifest.json", "model.pdiparams"):
        (tmp_path / name).write_text("{}")
    others = [tmp_path, tmp_path / "config.json", "google-t5/t5-small", "", "x" * 999, None]
    assert is_export(str(T5_EXPORT)) and not any(map(is_export, others))


@pytest.mark.parametrize("reader", fuzz.READERS)
def test_the_readers_survive_fuzzing(reader):
    outcomes = fuzz.run(reader, 2000, seed=0)
    assert min(outcomes["accepted"], outcomes["refused"]) > 20
