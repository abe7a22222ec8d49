"""Writes an export's weights, tokenizer and manifest."""

from __future__ import annotations

import dataclasses
import importlib.metadata
from pathlib import Path
from typing import Any

import numpy as np

from fast_generation.exports.defaults import defaults_to_json
from fast_generation.exports.manifest import WEIGHTS, write_manifest
from fast_generation.exports.pdiparams import write_tensors
from fast_generation.exports.reading import Contents
from fast_generation.runtime.tokenizer_sources import save_tokenizer


def write_export(
    folder: Path, contents: Contents, tokenizer_source: Any, graph: dict[str, Any]
) -> None:
    """`graph` describes the graph file in `folder`, and names the `paddle` that wrote it."""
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
        "written_by": {"fast_generation": version, "paddle": graph.pop("paddle")},
        "graph": graph,
        "tokenizer": tokenizer and tokenizer.files.library,
        **defaults_to_json(contents.defaults),
        "model": {
            "family": facts.family,
            "token_ids": facts.token_ids,
            "precision": model.precision,
            "spec": dataclasses.asdict(model.spec),
            "tensors": {name: place[index] for name, index in model.tensors.items()},
            "tensor_bytes": sizes,
        },
    }
    write_manifest(folder, content)
