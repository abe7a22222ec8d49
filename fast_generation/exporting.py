"""`export_model`, which saves a model as a folder for Paddle Inference, the servers and `load`."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fast_generation.checkpoints.sources import refuse_revision
from fast_generation.common import kinds
from fast_generation.engine import Engine
from fast_generation.engine.caching import Caching
from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName, restated
from fast_generation.exports.reading import Contents, Export, read_export
from fast_generation.exports.replacing import check_destination, replacing
from fast_generation.exports.writing import write_export
from fast_generation.loading import UNSET, Origin, check_arguments, check_calibration, open_source
from fast_generation.options.defaults import check_defaults
from fast_generation.options.definition import NAMES
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.prompt_encoder import refuse_truncation_of_ids


def export_model(
    source: Any,
    folder: str | os.PathLike[str],
    *,
    tokenizer: Any = None,
    precision: str | None = None,
    threads: int | None = None,
    draft: str | None = "auto",
    cache_precision: str = "auto",
    prefix_cache: int | str = "auto",
    calibration: Sequence[str | Sequence[int]] | None = None,
    adapter: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    verify: bool = True,
    inputs: Sequence[str] = (),
    **options: Any,
) -> Path:
    """Writes the graph, the weights, the tokenizer and the options into `folder`, and returns it.

    `source`, `tokenizer`, `calibration`, `adapter`, `revision` and `verify` are as in `load`.
    `source` may also be a `Faster*` layer.
    `options` are fixed in the graph, and are the defaults of `load(folder)`. `threads` and `draft`
    apply only to the graph. `inputs` names optional inputs to give the graph, such as "seed".
    `cache_precision` and `prefix_cache` are as in `load`, and hold for the graph and for `load`.
    An older export in `folder` is replaced atomically, once the new one is complete.

    Without Paddle the graph is left out. `load` and the servers do not need it, and exporting the
    folder again where Paddle is installed adds it.
    """
    destination = check_destination(folder)
    inputs = kinds.TEXTS.check("inputs", inputs)
    caching = Caching(cache_precision, prefix_cache)
    _refuse_unfit(options)
    if has_paddle := _import_paddle():
        from fast_generation.wrappers import export_plan
    else:
        _refuse_graph_arguments(inputs, threads, draft)
    graph, spellings = None, {NAMES[word].name: word for word in options if word in NAMES}
    if _is_wrapper(source):
        refuse_revision(revision)
        for name, value in (("calibration", calibration), ("adapter", adapter)):
            if value is not None:
                message = " needs the original weights; pass the model, not a layer built from it"
                raise InvalidValueError(OptionName(name), message, code="not_applicable")
        contents, graph = export_plan.plan_wrapper(source, tokenizer, inputs, options)
        export_plan.refuse_rebuilding(source, precision, threads, draft, caching)
        requested = graph.options
    else:
        precision = UNSET if precision is None else precision
        check_arguments(precision, threads, draft)
        check_defaults(options)
        check_calibration(calibration, source, precision)
        # Calibration takes minutes, so the other arguments are first checked without it.
        origin = Origin(source, adapter, revision, verify)
        for texts in [None] if calibration is None else [None, calibration]:
            own = open_source(origin, tokenizer, precision, texts, threads)
            origin = replace(origin, verify=False)  # it has passed
            call = PreparedCall(own.encoder, own.defaults, [[0]], options)
            refuse_truncation_of_ids(call.settings.value("truncate"), own.model.spec)
            call.row(0)  # refuses the options that no input could meet
            requested = call.options
            contents = replace(
                own,
                model=caching.apply(own.model, exported=isinstance(own, Export)),
                defaults=own.defaults.with_options(options, own.encoder.vocabulary),
            )
            with restated(spellings):
                if has_paddle:
                    graph = export_plan.plan_source(contents, threads, draft, inputs, options)
                if texts is not calibration:
                    _try_out(contents, requested)
    try:
        with replacing(destination) as new:
            write_export(new, contents, tokenizer, graph.save(new) if graph else None)
            with restated(spellings):
                _try_out(read_export(new), requested)
    except OSError as error:
        raise OSError(
            error.errno, f"cannot write {destination}: {error.strerror or error}"
        ) from error
    return destination


def _import_paddle() -> bool:
    """Returns whether Paddle is installed. One that is installed but broken raises its error."""
    try:
        importlib.import_module("fast_generation.wrappers")
    except ModuleNotFoundError as error:
        if error.name != "paddle":
            raise
        return False
    return True


def _refuse_graph_arguments(inputs: Sequence[str], threads: int | None, draft: str | None) -> None:
    for name, value, is_given in (
        ("inputs", inputs, bool(inputs)),
        ("threads", threads, threads is not None),
        ("draft", draft, draft != "auto"),
    ):
        if is_given:
            raise InvalidValueError(
                OptionName(name),
                f"={kinds.show(value)} applies only to the graph, and writing that needs Paddle; "
                "leave it out, or install fast_generation with its [cpu] extra",
                code="not_applicable",
            )


def _is_wrapper(source: object) -> bool:
    homes = (base.__module__ for base in type(source).__mro__)
    return any(home.startswith("fast_generation.wrappers.") for home in homes)


def _refuse_unfit(options: Mapping[str, Any]) -> None:
    """Refuses what no graph can honour. This holds without Paddle too, as one may be added."""
    if "device" in options:
        raise InvalidTypeError(
            OptionName("device"),
            f"={options['device']!r} does not apply: an export runs on every device, so "
            "choose one when you load it",
            code="not_applicable",
        )
    for keyword, value in options.items():
        option = NAMES.get(keyword)
        if option and not (option.suits_exports or option.suits_ids(value)):
            raise InvalidValueError(
                OptionName(keyword),
                f"={kinds.show(value)} cannot be honoured by a graph, which maps ids to "
                "ids; leave it out, and pass it to each call of load(folder).generate",
                code="not_applicable",
            )


def _try_out(export: Contents, options: Mapping[str, Any]) -> None:
    """Has the engine check the options that every call will use."""
    Engine(export.model).submit([export.encoder.row("a prompt", [0])], options).close()
