"""What goes into an export, from a source of `load` or from a built wrapper."""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import paddle

from fast_generation import text
from fast_generation.common import kinds
from fast_generation.exports.defaults import (
    ChosenDefaults,
    choose_defaults,
    chosen,
    default_options,
    refuse_per_input,
)
from fast_generation.loading import open_source
from fast_generation.options.resolve import ABOVE_ENGINE, by_name
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.tokenizer_sources import ModelFacts, open_tokenizer
from fast_generation.spec import Spec
from fast_generation.wrappers import call
from fast_generation.wrappers.export_graph import INPUTS, Graph, trace
from fast_generation.wrappers.paddle_op import FusedModel

_LAYERS_OWN = ("bos_token_id", "pad_token_id")
# A graph always has a `scores` output, which would otherwise hold zeros outside beam search.
_SCORED = {"return_scores": True}


@dataclass(frozen=True)
class Plan:
    fused: FusedModel
    graph: Graph
    ids_axes: list[str]
    defaults: ChosenDefaults
    facts: ModelFacts
    tokenizer: text.Tokenizer | None
    requested: Mapping[str, Any]
    """The engine's options as the user asked for them, before a length was fitted to the model."""


def is_wrapper(source: object) -> bool:
    homes = (base.__module__ for base in type(source).__mro__)
    return any(home.startswith("fast_generation.wrappers.") for home in homes)


def plan_source(
    source: Any,
    tokenizer: Any,
    precision: str,
    fused_with: Mapping[str, Any],
    inputs: Sequence[str],
    options: Mapping[str, Any],
) -> Plan:
    """A graph that does what `load(source).generate(**options)` does."""
    chose_length = "max_new_tokens" in chosen(options)  # a typo is refused before a download
    model, layout, own, facts = open_source(source, tokenizer, precision)
    spec, defaults = model.spec, choose_defaults(layout, own, options)
    # A limit that counts the prompt is fixed here for the shortest one.
    request = PreparedCall(layout, defaults, [[0]], {})
    row, resolved = request.row(0), dict(request.options)
    if row.max_new_tokens and not defaults.rel_len:
        resolved["max_new_tokens"] = row.max_new_tokens
    if row.min_new_tokens:
        resolved["min_new_tokens"] = row.min_new_tokens

    settings = default_options(resolved | request.rest, {})
    settings["max_length"] = call.DefaultLength(settings.pop("max_new_tokens"))
    if "prefix" in request.rest:
        settings["prefix"] = list(row.prefix)
    op_layout: dict[str, Any] = {"pad_token_id": facts.token_ids.get("pad_token_id")}
    if spec.kind == "decoder":
        op_layout.update(bos_token_id=facts.token_ids.get("bos_token_id"), full_length=True)
    elif spec.kind == "prefix_lm":
        op_layout.update(padding_side="left", restart_positions=not layout.dialogue)
    elif defaults.rel_len:
        op_layout.update(relative_length=True)

    with paddle.base.dygraph.guard():
        fused = FusedModel(model, **fused_with)
    allowed = [name for name in INPUTS if name not in ("src_word", "trg_word")]
    graph = trace(
        fused,
        lambda **tensors: call.run(fused, call.WrapperCall(tensors, settings, op_layout)),
        _input_names(["input_ids"], inputs, allowed, spec, options),
        _SCORED
        | {k: resolved[k] for k in ("return_scores", "top_p_of_whole_mass") if k in resolved},
    )
    requested = PreparedCall(layout, own, [], options).options if chose_length else graph.options
    return Plan(fused, graph, _axes(graph), defaults, facts, layout.tokenizer, requested)


def plan_wrapper(
    wrapper: Any, tokenizer: Any, inputs: Sequence[str], options: Mapping[str, Any]
) -> Plan:
    """A graph that does what `wrapper(..., **options)` does."""
    holder = wrapper if hasattr(wrapper, "_fused") else wrapper.transformer
    if not hasattr(holder, "_fused"):
        raise ValueError(
            "source is a TransformerGenerator on PaddleNLP's own search, which has no packed "
            "weights; build it with use_ft=True, or save it with paddle.jit.save"
        )
    refuse_per_input(options)
    given = by_name({k: v for k, v in options.items() if k not in _LAYERS_OWN})
    forward = functools.partial(type(wrapper).forward, wrapper)  # even after `to_static`
    parameters = inspect.signature(forward).parameters
    required = [n for n, p in parameters.items() if n in INPUTS and p.default is p.empty]
    renamed = ("input_ids", "prefix") if "src_word" in parameters else ("src_word", "trg_word")
    allowed = [name for name in INPUTS if name not in renamed]
    fused, facts = holder._fused, _facts_of(holder)
    names = _input_names(required or ["input_ids"], inputs, allowed, fused.spec, options)
    scored = {} if "return_scores" in given else _SCORED
    graph = trace(fused, functools.partial(forward, **options), names, scored)

    resolved = {name: value for name, value in graph.options.items() if name not in scored}
    resolved |= {name: value for name, (_, value) in given.items() if name in ABOVE_ENGINE}
    if resolved["task"] == "beam" and "num_return_sequences" in given:
        count = given["num_return_sequences"][1]  # the op fills every slot, whatever the count
        resolved["num_return_sequences"] = min(int(count), resolved["num_beams"])
    other_searches = {"beam_rule": "v1" if facts.family == "transformer" else "v3"}
    other_searches |= {"length_penalty": getattr(holder, "alpha", 0.6)}
    defaults = ChosenDefaults(
        "wrappers",
        default_options(resolved, other_searches),
        rel_len=bool(graph.layout.get("relative_length")),
        always_forces_bos=True,
    )
    axes = _axes(graph)
    if not getattr(wrapper, "output_time_major", True):
        axes[:2] = axes[1::-1]
    words = None if tokenizer is None else open_tokenizer(tokenizer, facts)
    return Plan(fused, graph, axes, defaults, facts, words, graph.options)


def _facts_of(layer: Any) -> ModelFacts:
    if hasattr(layer, "config"):
        return ModelFacts.from_settings("paddlenlp", layer.config.model_type, layer._settings)
    ids = {f"{role}_token_id": getattr(layer, f"{role}_id") for role in ("bos", "eos", "pad")}
    return ModelFacts("paddlenlp", "transformer", ids)


def _input_names(
    required: Sequence[str],
    asked: Sequence[str],
    allowed: Sequence[str],
    spec: Spec,
    options: Mapping[str, Any],
) -> list[str]:
    assert spec.decoder
    has = {
        "token_type_ids": spec.decoder.types,
        "role_ids": spec.decoder.roles,
        "encoder_output": spec.encoder and "input_ids" in allowed,
    }
    allowed = [name for name in allowed if has.get(name, True)]
    for name in asked:
        if name not in allowed:
            raise ValueError(f"inputs holds {kinds.show(name)}; this model takes {allowed}")
        if options.get(name) is not None:
            raise ValueError(f"{name} is both in inputs and an option; leave one of them out")
    if "encoder_output" in asked:
        required = ["encoder_output", "seq_len"]
    elif spec.kind == "prefix_lm":
        required = [*required, *(n for n in ("token_type_ids", "role_ids") if has[n])]
    return list(dict.fromkeys([*required, *asked]))


def _axes(graph: Graph) -> list[str]:
    rows = ["batch", "slots"] if "slots" in graph.layout else ["batch * samples"]
    return ["time", *rows] if graph.layout.get("time_major", True) else [*rows, "time"]


def weights_of(fused: FusedModel) -> tuple[list[Any], dict[str, Any]]:
    """The graph's parameters in the order of their file, and the model that they make."""
    weights = list(fused.buffers())
    order = sorted(range(len(weights)), key=lambda index: weights[index].name)
    place = {index: position for position, index in enumerate(order)}
    spec = json.loads(fused._snapshot.spec_json)
    del spec["format"]
    tensors = {name: place[index] for name, index in spec.pop("tensors").items()}
    model = {"precision": spec.pop("precision"), "spec": spec, "tensors": tensors}
    return [weights[index] for index in order], model
