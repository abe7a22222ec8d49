"""Writes an export's weights, tokenizer and manifest."""

from __future__ import annotations

import importlib.metadata
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fast_generation.exports.defaults import defaults_to_json
from fast_generation.exports.manifest import WEIGHTS, write_manifest
from fast_generation.exports.pdiparams import write_tensors
from fast_generation.exports.reading import Contents
from fast_generation.exports.versions import oldest_version
from fast_generation.runtime.tokenizer_sources import save_tokenizer


@dataclass(frozen=True)
class SavedGraph:
    """What the manifest needs to know of a graph file that Paddle has written."""

    entry: dict[str, Any]
    """The value of the manifest's key `graph`."""
    paddle_version: str
    attributes: tuple[dict[str, Any], ...]
    """The op's `options` and `layout`."""


def write_export(
    folder: Path, contents: Contents, tokenizer_source: Any, graph: SavedGraph | None
) -> None:
    """Completes an export in `folder`, which holds the graph's file or nothing."""
    model, facts, tokenizer = contents.model, contents.facts, contents.encoder.tokenizer
    if tokenizer is not None:
        save_tokenizer(tokenizer, tokenizer_source, facts, folder)
    # Paddle reads parameters in the order of their names, and those end in a buffer's index.
    order = sorted(range(len(model.buffers)), key=str)
    place = {index: position for position, index in enumerate(order)}
    with (folder / WEIGHTS).open("wb") as file:
        sizes = write_tensors(file, (np.asarray(model.buffers[index]) for index in order))
    version = importlib.metadata.version("fast-generation")
    content = {
        "written_by": {"fast_generation": version, "paddle": graph and graph.paddle_version},
        "graph": graph and graph.entry,
        "tokenizer": tokenizer and tokenizer.files.library,
        **defaults_to_json(contents.defaults),
        "model": {
            "family": facts.family,
            "token_ids": facts.token_ids,
            "precision": model.precision,
            **model.cache_settings(),
            "spec": model.spec.to_json(),
            "tensors": {name: place[index] for name, index in model.tensors.items()},
            "tensor_bytes": sizes,
        },
    }
    write_manifest(folder, oldest_version(content, *(graph.attributes if graph else ())), content)
