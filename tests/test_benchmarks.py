"""The benchmark's arithmetic and checks. Nothing here asserts a time."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import quality, report, results, speed
from benchmarks.engines import ENGINES, FIVE
from benchmarks.engines.adapter import verdicts
from benchmarks.limits import Peak, limit_seconds
from benchmarks.processes import ROOT, Setup
from benchmarks.rounds import Run, alternate, back_and_forth
from benchmarks.workloads import GPT2, SMOL, T5, WORKLOADS, Search


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks", *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_limit_reads_each_weight_once_a_step():
    # gpt2 has 124,439,808 parameters; positions, biases and norms are not in its matrices.
    matrices = 124_439_808 - 1024 * 768 - 12 * (9 + 4) * 768 - 2 * 768
    seconds = limit_seconds(GPT2, Search(64), [32] * 8, Peak(1e9, float("inf")))
    assert seconds == pytest.approx(64 * 4 * matrices / 1e9)


def test_limit_computes_at_peak():
    # t5-small has 60,506,624 parameters. One source token and one step meet each matrix once,
    # and one key in each of 6 encoder and 12 decoder attentions.
    matrices = 60_506_624 - (6 * 2 + 6 * 3 + 2) * 512 - 2 * 32 * 8
    seconds = limit_seconds(T5, Search(1, num_beams=4), [1], Peak(float("inf"), 1e9))
    assert seconds == pytest.approx(2 * (matrices + 18 * 2 * 512) / 1e9)


def test_limit_knows_grouped_keys_gates_and_narrow_weights():
    matrices = 134_515_008 - (30 * 2 + 1) * 576
    peak = Peak(1e9, flops=1, int8_operations=float("inf"))
    assert limit_seconds(SMOL, Search(64), [32], peak, 0.5) == pytest.approx(32 * matrices / 1e9)


def test_bandwidth_is_the_best_patterns_median():
    readings = [[30, 41, 100, 400], [53, 40, 120, 300], [31, 20, 110, 500]]
    assert Peak.of({"value": reading} for reading in readings) == Peak(40, 110, 400, 53)


def test_pairs_run_as_often_in_each_order():
    order = []
    back_and_forth({name: lambda _round, name=name: order.append(name) for name in "abc"}, 3)
    assert "".join(order) == "abc" + "cba" + "abc" + "cba"


def test_turns_rotate_and_slow_engines_sit_out():
    order = []
    calls = {name: lambda _round, name=name: order.append(name) for name in "abc"}
    replies = alternate(calls, 3, slow=["c"])
    assert "".join(order) == "abc" + "ba" + "ab"
    assert list(replies["c"]) == [0]


class FixedWorker:
    setup = Setup("")

    def __init__(self, row):
        self.row = row

    def call(self, method, rows, search):
        return {"seconds": 1, "value": [self.row] * len(rows)}


@pytest.mark.parametrize(
    ("row", "problem"),
    [([5] * 32, None), ([5] * 31, "rows of [31] tokens"), ([5] * 31 + [6], "in 0 of 1 rows")],
)
def test_different_work_is_noticed(row, problem):
    workload = next(workload for workload in WORKLOADS if workload.name == "t5-greedy")
    run = Run([workload], [ENGINES["float32"], ENGINES["ctranslate2"]], rounds=1, threads=1)
    workers = {"float32": FixedWorker([5] * 32), "ctranslate2": FixedWorker(row)}
    speed.measure_workload(run, workload, workers, lambda _round: {"value": [1, 1, 1]})
    assert problem in run.problems[0] if problem else run.problems == []


def workload(limit=1, **seconds):
    engines = {
        name.replace("_", "-"): {"seconds": own, "setting": "", "limit": limit}
        for name, own in seconds.items()
    }
    peak = vars(Peak(4e10, 2e11, 8e11, 5e10))
    return {"tokens": 64, "peak": peak, "engines": engines}


def table(section, entries):
    return report.tables({section: entries})[section]


def test_speeds_are_compared_by_ratios_of_medians():
    entries = {name: workload(float32=[2, 90, 1], ctranslate2=[4, 4, 3]) for name in FIVE}
    entries["t5-beam"] = workload(float32=[2], ctranslate2=[1 / 8])
    text = table("speed", entries)
    assert "CTranslate2 float32 | 2.00 | 2.00 | 2.00 | 0.06 | 2.00 | 1.00 |" in text
    assert "| float32 | 50% | 50% | 50% | 50% | 50% | 50% |" in text
    entries["t5-beam"] = workload(float32=[2])
    assert "CTranslate2 float32 | 2.00 | 2.00 | 2.00 |  | 2.00 |  |" in table("speed", entries)


def test_small_costs_are_medians_of_paired_ratios():
    # The machine's speed varies far more than the pairs do. The medians' ratio would be +10%.
    times = {"float32": [1, 2, 3, 4, 5], "draft": [1, 2.02, 3.3, 4.08, 5.2]}
    times["wrapper"] = [1.06 * seconds for seconds in times["draft"]]
    text = table("overheads", {"t5-greedy": {"new_tokens": 32} | times})
    assert "| 5 | +2.0% | +1.0% to +4.0% |" in text
    assert "| 5 | +6.0% | +6.0% to +6.0% |" in text


def test_quality_of_known_distributions():
    def judge(*probabilities):
        return verdicts([np.log(np.float32(probabilities)) + 90], [[0, 1]])

    reference = judge([0.8, 0.2], [0.6, 0.4])
    assert reference["log_probs"] == pytest.approx(np.log([0.8, 0.4]), abs=1e-4)
    found = quality.compare(reference, judge([0.2, 0.8], [0.6, 0.4]))
    assert found == pytest.approx({"change": 1, "same_top": 0.5}, abs=1e-4)


def test_instruction_sets_of_equal_quality_share_a_row():
    changes = {"avx512": 0.01, "avx2": 0.01, "generic": -0.02}
    rows = [{"engine": "int8", "isa": i, "change": c, "same_top": 0.97} for i, c in changes.items()]
    entries = {
        GPT2.name: {"tokens": 5000, "perplexity": 30, "rows": rows},
        T5.name: {"tokens": 5000, "perplexity": 2, "rows": []},
    }
    assert table("quality", entries).splitlines()[-2:] == [
        "| int8 | avx512, avx2 | +1.00%, 97.0% |  |",
        "| int8 | generic | -2.00%, 97.0% |  |",
    ]


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/performance*.json")), ids=lambda p: p.stem)
def test_the_page_shows_the_published_results(path):
    page, saved = path.with_suffix(".md").read_text(), json.loads(path.read_text())
    assert report.fill(page, report.tables(saved)) == page


@pytest.mark.parametrize("model", [GPT2, SMOL], ids=lambda model: model.name)
def test_the_prose_is_long_enough(model):
    _, targets = quality.windows(model, quality.TOKENS)
    assert sum(map(len, targets)) == quality.TOKENS
    with pytest.raises(ValueError, match="tokens of prose, not 1000000"):
        quality.windows(model, 1_000_000)


def test_runs_merge_and_a_failure_loses_nothing(tmp_path):
    path, run = tmp_path / "results.json", Run([], [], 1, 1)

    def add(section, *parts):
        results.add(results.read(path, {"cpu": "A"}), path, run, section, parts)
        return json.loads(path.read_text())

    add("speed", lambda: {"a": 1}, lambda: run.problems.append("short rows") or {"b": 2})
    saved = add("speed", lambda: 1 / 0, lambda: {"c": 3})
    assert saved["speed"] == {"a": 1, "b": 2, "c": 3}
    assert len(run.failures) == 1
    assert results.problems(saved) == ["short rows"]
    assert results.problems(add("speed", lambda: {"b": 4})) == []
    with pytest.raises(SystemExit, match="--results"):
        results.read(path, {"cpu": "B"})


def test_publish_fills_the_page_unless_a_check_failed(tmp_path):
    page, saved = tmp_path / "page.md", tmp_path / "results.json"
    entries = {"speed": {"t5-beam": workload(float32=[1], ctranslate2=[2])}}
    page.write_text(before := "A\n<!-- speed -->old<!-- /speed -->B<!-- chart --><!-- /chart -->")
    saved.write_text(json.dumps(entries | {"problems": {"speed, t5-beam": ["short rows"]}}))
    assert "short rows" in benchmark("publish", "--results", saved, "--page", page).stderr
    assert page.read_text() == before

    saved.write_text(json.dumps(entries | {"problems": {}, "prediction": {"none": [1]}}))
    published = benchmark("publish", "--results", saved, "--page", page)
    assert published.returncode == 0
    assert "no place for the section prediction" in published.stderr
    assert page.read_text().startswith("A\n<!-- speed -->\n| Times as fast | t5-beam |")
    assert "<!-- /speed -->B<!-- chart -->\n![" in page.read_text()
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_engines_agree_and_the_results_fit_the_page(tmp_path):
    saved, page = tmp_path / "results.json", tmp_path / "performance.md"
    engines = ("float32", "draft", "ctranslate2")
    least = ("--workloads", "t5-greedy", "--rounds", "1")
    for sections in (["speed"], ["overheads", "loading", "memory"]):
        ran = benchmark(
            "run", "--results", saved, "--engines", *engines, *least, "--sections", *sections
        )
        assert ran.returncode == 0, ran.stderr
    shutil.copy(ROOT / "docs/performance.md", page)
    published = benchmark("publish", "--results", saved, "--page", page)
    assert published.returncode == 0, published.stderr
    assert "tokens in 2 of the 2 rows compared" in page.read_text()
    assert "| A wrapper against `Generator` |" in page.read_text()
