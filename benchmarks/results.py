"""Reads and updates the results file. Each run replaces only the entries that it measures."""

from __future__ import annotations

import json
import traceback
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from benchmarks.rounds import Part, Run


def read(path: Path, machine: dict[str, Any]) -> dict[str, Any]:
    if not path.exists():
        return {"machine": machine, "problems": {}}
    results: dict[str, Any] = json.loads(path.read_text())
    if results["machine"] != machine:
        raise SystemExit(
            f"{path} was measured on {results['machine']}, and this is {machine}. "
            "Delete it, or name another file with --results."
        )
    return results


def add(results: dict[str, Any], path: Path, run: Run, section: str, parts: Iterable[Part]) -> None:
    """Measures each part and saves its entries and problems. A part that fails changes nothing."""
    for part in parts:
        run.problems.clear()
        try:
            entries = part()
        except Exception as error:
            traceback.print_exc()
            run.fail(section, error)
            continue
        results.setdefault(section, {}).update(entries)
        results["problems"] |= {f"{section}, {key}": list(run.problems) for key in entries}
        unfinished = path.with_suffix(".part")
        unfinished.write_text(json.dumps(results) + "\n")
        unfinished.replace(path)


def problems(results: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(text for own in results["problems"].values() for text in own))
