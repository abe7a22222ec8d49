"""Renders results as Markdown, with one region of the page for each section."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping

from benchmarks.tables import costs, footprint, quality, real_size, server, speed, trust
from benchmarks.tables.markdown import Results


def _machine(machine: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['cpu']} ({machine['vectors']}), {machine['threads']} threads. {versions}."


_RENDERERS: dict[str, Callable[[Results], str]] = {
    "machine": _machine,
    "speed": speed.render,
    "real-size": real_size.render,
    "prefix-cache": real_size.prefix_cache,
    "prediction": real_size.prediction,
    "quality": quality.render,
    "long-quality": quality.long_rows,
    "memory": footprint.memory,
    "loading": footprint.loading,
    "cache": footprint.cache,
    "growth": costs.growth,
    "overheads": costs.overheads,
    "processors": costs.processors,
    "score": costs.score,
    "ragged": costs.ragged,
    "contention": trust.contention,
    "refusals": trust.refusals,
    "soak": trust.soak,
    "server": server.speed,
    "server-soak": server.soak,
}


def tables(results: Results) -> dict[str, str]:
    return {name: render(results[name]) for name, render in _RENDERERS.items() if results.get(name)}


def fill(page: str, regions: Mapping[str, str]) -> str:
    """Returns `page` with each region's text put between `<!-- name -->` and `<!-- /name -->`."""
    for name, text in regions.items():
        found = re.search(rf"<!-- {name} -->(.*?)<!-- /{name} -->", page, re.DOTALL)
        if not found:
            raise ValueError(f"the page has no region <!-- {name} --> ... <!-- /{name} -->")
        page = f"{page[: found.start(1)]}\n{text}\n{page[found.end(1) :]}"
    return page
