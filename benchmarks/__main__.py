"""`run` measures and writes a JSON file; `publish` puts such a file into docs/performance.md."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import decoding, footprint, report, speed
from benchmarks.engines import ENGINES
from benchmarks.processes import CACHE, PEERS_PYTHON, ROOT, usable_cpus
from benchmarks.rounds import Run
from benchmarks.workloads import WORKLOADS

_SECTIONS: dict[str, Callable[[Run], Any]] = {
    "speed": speed.measure,
    "loading": footprint.measure_loading,
    "cache": footprint.measure_cache,
    "processors": decoding.measure_processors,
    "score": decoding.measure_score,
    "ragged": decoding.measure_ragged,
}
_LIBRARIES = {
    Path(sys.executable): ("paddlepaddle", "paddlenlp"),
    PEERS_PYTHON: ("ctranslate2", "transformers", "torch"),
}
_VERSIONS = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"


def _machine(run: Run) -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo").read_text()
    name = re.search(r"model name\s*: (.*)", cpu)
    versions: dict[str, str] = {}
    for python, libraries in _LIBRARIES.items():
        found = subprocess.check_output([python, "-c", _VERSIONS, *libraries], text=True)
        versions |= zip(libraries, found.split())
    return {
        "cpu": name[1] if name else "A CPU",
        "vectors": "AVX-512" if "avx512f" in cpu else "AVX2" if "avx2" in cpu else "no AVX2",
        "threads": run.threads,
        "rounds": run.rounds,
        "versions": versions,
    }


def _run(arguments: argparse.Namespace) -> None:
    run = Run(
        [workload for workload in WORKLOADS if workload.name in arguments.workloads],
        [engine for engine in ENGINES.values() if engine.name in arguments.engines],
        arguments.rounds,
        arguments.threads or usable_cpus(),
    )
    results = {"machine": _machine(run), "problems": run.problems}
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    for name in arguments.sections:
        results[name] = _SECTIONS[name](run)
        arguments.results.write_text(json.dumps(results) + "\n")
    print(*report.tables(results).values(), f"Written to {arguments.results}", sep="\n\n")
    _refuse_problems(run.problems)


def _publish(arguments: argparse.Namespace) -> None:
    from benchmarks import chart

    results = json.loads(arguments.results.read_text())
    _refuse_problems(results["problems"])
    page, regions = arguments.page, report.tables(results)
    if "speed" in results:
        picture = page.with_suffix(".png")
        chart.draw(results["speed"], picture)
        regions["chart"] = f"![Each engine's share of the machine's limit]({picture.name})"
    page.write_text(report.fill(page.read_text(), regions))
    page.with_suffix(".json").write_text(json.dumps(results) + "\n")


def _refuse_problems(problems: list[str]) -> None:
    if problems:
        sys.exit("The engines did not do the same work:\n" + "\n".join(dict.fromkeys(problems)))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    run, publish = commands.add_parser("run"), commands.add_parser("publish")
    for command, action in ((run, _run), (publish, _publish)):
        command.set_defaults(action=action)
        command.add_argument("--results", type=Path, default=CACHE / "results.json")
    for flag, names in (
        ("--sections", list(_SECTIONS)),
        ("--workloads", [workload.name for workload in WORKLOADS]),
        ("--engines", list(ENGINES)),
    ):
        run.add_argument(flag, nargs="+", choices=names, default=names, help="default: all")
    run.add_argument("--rounds", type=positive, default=5)
    run.add_argument("--threads", type=positive, help="default: all that the process may use")
    publish.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
