"""The benchmark's arithmetic and checks. Nothing here asserts a time."""

import json
import shutil
import subprocess
import sys

import pytest

from benchmarks import report, speed
from benchmarks.engines import ENGINES
from benchmarks.limits import Peak, limit_seconds
from benchmarks.processes import ROOT, Setup
from benchmarks.rounds import Run, alternate
from benchmarks.workloads import GPT2, T5, WORKLOADS, Search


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


def test_turns_rotate_and_slow_engines_sit_out():
    order = []
    calls = {name: lambda _round, name=name: order.append(name) for name in "abc"}
    replies = alternate(calls, 3, slow=["c"])
    assert "".join(order) == "abc" + "ba" + "cab"
    assert list(replies["c"]) == [0, 2]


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
    run = Run([workload], [ENGINES["generator"], ENGINES["ctranslate2"]], rounds=1, threads=1)
    workers = {"generator": FixedWorker([5] * 32), "ctranslate2": FixedWorker(row)}
    speed.measure_workload(run, workload, workers)
    assert problem in run.problems[0] if problem else run.problems == []


def results(**problems):
    def workload(ours, theirs):
        shared = {"setting": {}, "limits": [1, 1, 1]}
        return {
            "generator": {"seconds": ours} | shared,
            "ctranslate2": {"seconds": theirs} | shared,
        }

    workloads = {"a": workload([2, 90, 1], [4, 4, 3]), "b": workload([1, 1, 1], [8, 8, 8])}
    peak = {"bytes_per_second": 4e10, "flops": 2e11}
    return {"speed": {"peak": peak, "workloads": workloads}, "problems": []} | problems


def test_report_gives_ratios_of_medians():
    text = report.tables(results())["speed"]
    assert "| Generator against CTranslate2 | 2.00 | 8.00 | 4.00 |" in text
    assert "| Generator | 50% | 100% | 71% |" in text


def test_publish_fills_the_page_unless_a_check_failed(tmp_path):
    page, saved = tmp_path / "page.md", tmp_path / "results.json"
    page.write_text(before := "A\n<!-- speed -->old<!-- /speed -->B<!-- chart --><!-- /chart -->")
    saved.write_text(json.dumps(results(problems=["short rows"])))
    assert "short rows" in benchmark("publish", "--results", saved, "--page", page).stderr
    assert page.read_text() == before

    saved.write_text(json.dumps(results()))
    assert benchmark("publish", "--results", saved, "--page", page).returncode == 0
    assert page.read_text().startswith("A\n<!-- speed -->\nThe machine reads 40 GB/s")
    assert "<!-- /speed -->B<!-- chart -->\n![" in page.read_text()
    assert page.with_suffix(".png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.full
def test_engines_agree_and_the_results_fit_the_page(tmp_path):
    saved, page = tmp_path / "results.json", tmp_path / "performance.md"
    engines = ("generator", "wrapper", "ctranslate2")
    least = ("--workloads", "t5-greedy", "--sections", "speed", "loading", "--rounds", "1")
    ran = benchmark("run", "--results", saved, "--engines", *engines, *least)
    assert ran.returncode == 0, ran.stderr
    shutil.copy(ROOT / "docs/performance.md", page)
    published = benchmark("publish", "--results", saved, "--page", page)
    assert published.returncode == 0, published.stderr
    assert "tokens in 2 of the 2 rows compared" in page.read_text()
