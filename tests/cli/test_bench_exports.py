"""`fast-generation bench` on an export."""

import json

import pytest

import fast_generation as fg
from fast_generation import cli
from fast_generation.cli import bench
from fast_generation.cli.bench import trial
from tests.serving.pipelines import tiny


@pytest.mark.parametrize(("precision", "agreement"), [("float32", 1), ("int8", None)])
def test_it_measures_the_exports_own_precision(tmp_path, capsys, monkeypatch, precision, agreement):
    monkeypatch.setattr(bench, "_in_fresh_process", trial.run_trial)
    monkeypatch.setattr(bench, "machine_peak", lambda threads: (1e10, 1e11))
    folder = fg.export_model(tiny.write(tmp_path), tmp_path / "export", precision=precision)
    words = ["bench", str(folder), "Hello", "--rounds", "1"]
    capsys.readouterr()

    assert cli.main([*words, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["precision"] == precision
    assert report["same_top_token"] == report["same_output"] == agreement
    assert cli.main(words) == 0
    assert capsys.readouterr().out.split()[-1] == ("100%" if agreement else "-")
    assert cli.main([*words, "--precision", "int4"]) == 1
    assert f"in {precision} alone; leave out --precision" in capsys.readouterr().err
