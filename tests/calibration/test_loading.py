"""`calibration` in `load`, in exports and on the command line."""

import subprocess

import numpy as np
import pytest

import fast_generation as fg
from fast_generation.calibration import samples
from tests.support import tiny_folder, tiny_paddle

TEXTS = [f"Line {n} of a text, which says that {n} and {n} make {2 * n}." for n in range(60)]
OTHER = "Another sentence altogether, with other words and no figures at all in it."


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_folder.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(autouse=True)
def less_text(monkeypatch):
    monkeypatch.setattr(samples, "WRITTEN_TOKENS", 2048)


def logits(source, **arguments):
    return fg.load(source, **arguments).forward(OTHER)[0]


@pytest.mark.parametrize("calibration", ["auto", TEXTS])
def test_it_halves_the_error_at_the_same_size_and_shows_progress(folder, calibration, capsys):
    plain = fg.load(folder, precision="int4")
    calibrated = fg.load(folder, precision="int4", calibration=calibration)
    exact = logits(folder)
    before, after = (np.sum((g.forward(OTHER)[0] - exact) ** 2) for g in (plain, calibrated))
    assert after < before / 2
    assert calibrated.info["weight_bytes"] == plain.info["weight_bytes"]
    shown = capsys.readouterr()
    assert "calibration: matrices rounded" in shown.err
    assert not shown.out


@pytest.mark.parametrize("calibration", ["auto", tiny_paddle.prompts((9, 12, 7) * 30)])
@pytest.mark.parametrize("name", ["llama", "opt", "bart", "t5", "unimo", "unified"])
def test_every_kind_of_model_gains(name, calibration):
    model, rows = tiny_paddle.shared(name), tiny_paddle.prompts((8,) * 12, seed=1)
    exact, plain, calibrated = (
        np.concatenate(fg.load(model, **arguments).forward(rows, rows[::-1]))
        for arguments in (
            {},
            {"precision": "int4"},
            {"precision": "int4", "calibration": calibration},
        )
    )
    assert np.sum((calibrated - exact) ** 2) < 0.8 * np.sum((plain - exact) ** 2)


def test_auto_is_the_same_every_time_and_an_export_keeps_it(folder, tmp_path):
    arguments = {"precision": "int4", "calibration": "auto"}
    export = fg.export_model(folder, tmp_path / "export", **arguments)
    np.testing.assert_array_equal(logits(export), logits(folder, threads=1, **arguments))
    assert not np.array_equal(logits(export), logits(folder, precision="int4"))
    with pytest.raises(ValueError, match="calibration needs the original weights"):
        fg.load(export, **arguments)


def test_too_much_text_is_thinned_out_evenly(folder, monkeypatch):
    monkeypatch.setattr(samples, "MOST_TOKENS", 2 * tiny_folder.POSITIONS)
    rows = [[token] * tiny_folder.POSITIONS for token in (10, 20, 30, 40)]
    everything, half = (logits(folder, precision="int4", calibration=c) for c in (rows, rows[::2]))
    np.testing.assert_array_equal(everything, half)


@pytest.mark.parametrize(
    ("calibration", "precision", "message"),
    [
        ("auto", "int8", "applies only when precision is 'int4'"),
        ("Some text.", "int4", "must be 'auto', or a list"),
        (True, "int4", "must be 'auto', or a list"),
        ([], "int4", "holds no text"),
        (["", " \n"], "int4", "holds no text"),
        (["fine", None], "int4", r"calibration\[1\] is None"),
        ([[5, 257]], "int4", r"calibration\[0\] holds 257"),
        (["\ud800"], "int4", "no valid text"),
    ],
)
def test_refusals(folder, calibration, precision, message):
    with pytest.raises((ValueError, TypeError), match=message) as refusal:
        fg.load(folder, precision=precision, calibration=calibration)
    assert refusal.value.option == "calibration"


def test_layers_refuse_it_by_name(tmp_path):
    model = tiny_paddle.shared("gpt")
    for build in (fg.FasterGPT, fg.accelerate):
        with pytest.raises(TypeError, match="calibration"):
            build(model, precision="int4", calibration="auto")
    with pytest.raises(ValueError, match="calibration needs the original weights"):
        fg.export_model(fg.FasterGPT(model, precision="int4"), tmp_path / "e", calibration="auto")


def command(folder, file):
    words = ["score", folder, OTHER, "--json", "--precision", "int4", "--calibration", file]
    return subprocess.run([*tiny_folder.COMMAND, *words], capture_output=True, text=True)


def test_the_flag_reads_a_file_as_windows_saves_it(folder, tmp_path):
    (file := tmp_path / "texts.txt").write_bytes("\r\n\r\n".join(TEXTS).encode("utf-8-sig"))
    (expected,) = fg.load(folder, precision="int4", calibration=TEXTS).score(OTHER)
    assert repr(expected.token_log_probs[-1]) in command(folder, file).stdout


def test_the_flag_names_a_file_that_it_cannot_read(folder, tmp_path):
    assert "cannot read" in command(folder, tmp_path / "missing").stderr
    (file := tmp_path / "texts.txt").write_text(OTHER, "utf-16")
    assert "is not UTF-8 text" in command(folder, file).stderr


@pytest.mark.parametrize("fault", [{"max_new_tokens": 5000}, {"inputs": ["nope"]}])
def test_an_export_refuses_other_arguments_before_it_calibrates(folder, tmp_path, fault, capsys):
    with pytest.raises(ValueError, match=next(iter(fault))):
        fg.export_model(folder, tmp_path / "e", precision="int4", calibration="auto", **fault)
    assert "calibration" not in capsys.readouterr().err
