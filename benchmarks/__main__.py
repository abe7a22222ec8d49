"""`run` measures and merges into a JSON file, `show` prints its tables, and `publish` puts them
into a page of docs/. `prepare` builds the peers and converts their models ahead of `run`."""

from __future__ import annotations

import argparse
import json
import platform
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from benchmarks import (
    contention,
    decoding,
    footprint,
    growth,
    long_quality,
    overheads,
    prediction,
    quality,
    real_size,
    refusals,
    report,
    results,
    server,
    speed,
)
from benchmarks.engines import ENGINES, REAL_SIZE_ENGINES
from benchmarks.preparation import cpu_flags, llama_cpp_version, prepare
from benchmarks.processes import CACHE, OPENVINO_PYTHON, PEERS_PYTHON, ROOT, say, usable_cpus
from benchmarks.real_size_workloads import REAL_SIZE
from benchmarks.rounds import Part, Run
from benchmarks.workloads import WORKLOADS


def _whole(measure: Callable[[Run], dict[str, Any]]) -> Callable[[Run], list[Part]]:
    return lambda run: [partial(measure, run)]


# The sections cache, memory and quality do not depend on timing, so they need no idle machine.
_SECTIONS: dict[str, Callable[[Run], list[Part]]] = {
    "speed": speed.parts,
    "real-size": real_size.parts,
    "prefix-cache": real_size.prefix_cache_parts,
    "prediction": _whole(prediction.measure),
    "overheads": overheads.parts,
    "processors": _whole(decoding.measure_processors),
    "growth": growth.parts,
    "score": _whole(decoding.measure_score),
    "ragged": _whole(decoding.measure_ragged),
    "contention": _whole(contention.measure),
    "refusals": _whole(refusals.measure),
    "server": _whole(server.measure),
    "loading": footprint.loading_parts,
    "cache": _whole(footprint.measure_cache),
    "memory": footprint.memory_parts,
    "quality": quality.parts,
    "long-quality": long_quality.parts,
}
_LIBRARIES = {
    Path(sys.executable): ("paddlepaddle", "paddlenlp"),
    PEERS_PYTHON: ("ctranslate2", "transformers", "torch"),
}
_VERSIONS = "import importlib.metadata as m, sys; print(*map(m.version, sys.argv[1:]))"
_ISA_FLAGS = {"avx512": "avx512bw", "avx2": "avx2", "neon": "asimddp"}


def _isas() -> list[str]:
    return [isa for isa, flag in _ISA_FLAGS.items() if flag in cpu_flags()] or ["generic"]


def _machine(run: Run) -> dict[str, Any]:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = {"Python": platform.python_version()}
    for python, libraries in _LIBRARIES.items():
        found = subprocess.check_output([python, "-c", _VERSIONS, *libraries], text=True)
        versions |= zip(libraries, found.split())
    return {
        "cpu": name[1] if name else "A CPU",
        "vectors": _isas()[0],
        "threads": run.threads,
        "versions": versions | {"llama-cpp-python": llama_cpp_version()},
    }


def _run(arguments: argparse.Namespace) -> None:
    run = Run(
        [workload for workload in WORKLOADS if workload.name in arguments.workloads],
        [engine for engine in ENGINES.values() if engine.name in arguments.engines],
        arguments.rounds,
        arguments.threads or usable_cpus(),
        arguments.isas,
        arguments.complete,
        [workload for workload in REAL_SIZE if workload.name in arguments.workloads],
    )
    path = arguments.results
    path.parent.mkdir(parents=True, exist_ok=True)
    saved = results.read(path, _machine(run))
    for name in arguments.sections:
        results.add(saved, path, run, name, _SECTIONS[name](run))
    say(f"written to {path}")
    tables = report.tables(saved)
    print(*(tables[name] for name in arguments.sections if name in tables), sep="\n\n")
    if run.failures:
        print("Not measured:", *run.failures, sep="\n", file=sys.stderr)
    _refuse_problems(saved)
    sys.exit(bool(run.failures))


def _prepare(arguments: argparse.Namespace) -> None:
    pairs = [
        (engine, workload)
        for engine, workload in product(ENGINES.values(), WORKLOADS)
        if workload.name in engine.workloads
    ]
    for engine, workload in (*pairs, *product(REAL_SIZE_ENGINES, REAL_SIZE)):
        if engine.name in arguments.engines and workload.name in arguments.workloads:
            prepare(engine.setups[0], workload.model)


def _show(arguments: argparse.Namespace) -> None:
    print(*report.tables(json.loads(arguments.results.read_text())).values(), sep="\n\n")


def _publish(arguments: argparse.Namespace) -> None:
    from benchmarks import chart

    saved = json.loads(arguments.results.read_text())
    _refuse_problems(saved)
    page, text = arguments.page, arguments.page.read_text()
    for name in [name for name in report.tables(saved) if f"<!-- {name} -->" not in text]:
        say(f"{page} has no place for the section {name}, so it is left out")
        del saved[name]
    regions = report.tables(saved)
    if saved.get("speed"):
        picture = page.with_suffix(".png")
        chart.draw(saved["speed"], picture)
        regions["chart"] = f"![Each engine's tokens a second on each workload]({picture.name})"
    page.write_text(report.fill(text, regions))
    page.with_suffix(".json").write_text(json.dumps(saved) + "\n")


def _refuse_problems(saved: dict[str, Any]) -> None:
    if problems := results.problems(saved):
        sys.exit("The engines did not do the same work:\n" + "\n".join(problems))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(required=True)
    preparing = commands.add_parser("prepare")
    preparing.set_defaults(action=_prepare)
    run, show, publish = map(commands.add_parser, ("run", "show", "publish"))
    for command, action in ((run, _run), (show, _show), (publish, _publish)):
        command.set_defaults(action=action)
        command.add_argument("--results", type=Path, default=CACHE / "results.json")
    workloads = [workload.name for workload in (*WORKLOADS, *REAL_SIZE)]
    engines = [name for name in ENGINES if name != "openvino-int8" or OPENVINO_PYTHON.exists()]
    for command in (preparing, run):
        command.add_argument(
            "--workloads", nargs="+", choices=workloads, default=workloads, help="default: all"
        )
        command.add_argument(
            "--engines",
            nargs="+",
            choices=list(ENGINES),
            default=engines,
            help="default: all, but OpenVINO only after `make openvino`",
        )
    run.add_argument(
        "--sections", nargs="+", choices=list(_SECTIONS), default=_SECTIONS, help="default: all"
    )
    run.add_argument(
        "--isas",
        nargs="+",
        choices=[*_ISA_FLAGS, "generic"],
        default=_isas(),
        help="instruction sets whose quality is judged; default: this processor's vector sets",
    )
    run.add_argument("--complete", action="store_true", help="also time the optional workloads")
    run.add_argument("--rounds", type=positive, default=5)
    run.add_argument("--threads", type=positive, help="default: all that the process may use")
    publish.add_argument("--page", type=Path, default=ROOT / "docs" / "performance.md")
    arguments = parser.parse_args()
    arguments.action(arguments)


if __name__ == "__main__":
    main()
