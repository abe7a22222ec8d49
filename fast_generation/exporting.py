"""`export_model`: a model as a folder for Paddle Inference, Paddle Serving and `load`."""

from __future__ import annotations

import importlib.metadata
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import paddle

from fast_generation.common import kinds
from fast_generation.engine import Engine
from fast_generation.engine.binding import check_draft, thread_count
from fast_generation.engine.packing import check_precision
from fast_generation.exports.defaults import defaults_to_json
from fast_generation.exports.manifest import WEIGHTS, write_manifest
from fast_generation.exports.pdiparams import write_tensors
from fast_generation.exports.reading import read_export
from fast_generation.exports.replacing import check_destination, replacing
from fast_generation.loading import FLOAT32_UNLESS_EXPORTED
from fast_generation.options.resolve import NAMES, named_as, spellings
from fast_generation.runtime.tokenizer_sources import save_tokenizer
from fast_generation.wrappers.export_graph import save_graph
from fast_generation.wrappers.export_plan import (
    Plan,
    is_wrapper,
    plan_source,
    plan_wrapper,
    weights_of,
)

_NEED_TEXT = ("stop", "title", "position_style", "callback")  # or Python; a graph has neither


def export_model(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    tokenizer: Any = None,
    precision: str | None = None,
    threads: int | None = None,
    draft: str | None = "auto",
    inputs: Sequence[str] = (),
    **options: Any,
) -> Path:
    """Writes the graph, the weights, the tokenizer and the options into `folder`, and returns it.

    `source` and `tokenizer` are as in `load`; `source` may also be a built `Faster*` layer.
    `options` are fixed in the graph, and are the defaults of `load(folder)`. `threads` and `draft`
    are the graph's. `inputs` names what the graph takes beyond what the model cannot do without.
    An older export in `folder` is replaced in one step, once the new one is whole.
    """
    destination = check_destination(folder)
    inputs = kinds.TEXTS.check("inputs", inputs)
    _refuse_unfit(options)
    if is_wrapper(source):
        plan = plan_wrapper(source, tokenizer, inputs, options)
        _refuse_rebuilding(plan, precision, threads, draft)
    else:
        precision = FLOAT32_UNLESS_EXPORTED if precision is None else precision
        check_precision(precision)
        check_draft(draft, precision)
        thread_count(threads)  # all refused before a download, not after it
        fused_with = {"threads": threads, "draft": draft}
        plan = plan_source(source, tokenizer, precision, fused_with, inputs, options)
    try:
        with replacing(destination) as new:
            _write(plan, tokenizer, new)
            with named_as(spellings(options)):
                _try_out(new, plan.requested)
    except OSError as error:
        raise OSError(
            error.errno, f"cannot write {destination}: {error.strerror or error}"
        ) from error
    return destination


def _refuse_unfit(options: Mapping[str, Any]) -> None:
    if "device" in options:
        raise TypeError(
            f"device={options['device']!r} does not apply: an export runs on every device, so "
            "choose one when you load it"
        )
    for keyword, value in options.items():
        if keyword in NAMES and NAMES[keyword].name in _NEED_TEXT and value is not None:
            raise ValueError(
                f"{keyword}={kinds.show(value)} cannot be honoured by a graph, which maps ids to "
                "ids; leave it out, and pass it to each call of load(folder).generate"
            )


def _refuse_rebuilding(plan: Plan, precision: object, threads: object, draft: object) -> None:
    for name, value, asks_for_nothing in (
        ("precision", precision, (None, plan.fused.precision)),
        ("threads", threads, (None,)),
        ("draft", draft, ("auto", plan.fused.draft)),
    ):
        if value not in asks_for_nothing:
            raise ValueError(
                f"{name} is {value!r}, but source is a layer that was built with its own; "
                f"pass {name} to the layer's constructor"
            )


def _write(plan: Plan, tokenizer_source: Any, folder: Path) -> None:
    if plan.tokenizer is not None:
        save_tokenizer(plan.tokenizer, tokenizer_source, plan.facts, folder)
    graph_file = save_graph(plan.graph, folder)
    weights, model = weights_of(plan.fused)
    with (folder / WEIGHTS).open("wb") as file, paddle.base.dygraph.guard():
        sizes = write_tensors(file, (weight.numpy() for weight in weights))
    facts = {"family": plan.facts.family, "token_ids": plan.facts.token_ids}
    content = {
        "written_by": {
            "fast_generation": importlib.metadata.version("fast-generation"),
            "paddle": paddle.__version__,
        },
        "graph": {
            "file": graph_file,
            "inputs": list(plan.graph.inputs),
            "ids_axes": plan.ids_axes,
            "pad_token_id": plan.graph.layout.get("pad_token_id"),
        },
        "tokenizer": plan.tokenizer and plan.tokenizer.files.library,
        "defaults": defaults_to_json(plan.defaults),
        "model": facts | model | {"tensor_bytes": sizes},
    }
    write_manifest(folder, content)


def _try_out(folder: Path, options: Mapping[str, Any]) -> None:
    """Reads the export back, and has the engine check the options that every call will bring."""
    export = read_export(folder)
    Engine(export.model).submit([export.layout.row("a prompt", [0])], options).close()
