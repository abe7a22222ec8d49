"""Traces one call of the op into a graph with named inputs and outputs, in this Paddle's format."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import paddle

from fast_generation.exports.manifest import PADDLE_2_GRAPH, PADDLE_3_GRAPH
from fast_generation.exports.writing import SavedGraph
from fast_generation.spec import Spec
from fast_generation.wrappers.paddle_op import FusedModel, Tensor

_NO_PAD = -1
_IDS = ("input_ids", "src_word", "token_type_ids", "position_ids", "role_ids", "prefix", "trg_word")
INPUTS = (*_IDS, "seq_len", "attention_mask", "encoder_output", "forced_bos_token_id", "seed")


@dataclass(frozen=True)
class Graph:
    """A traced Paddle program around one call of the op."""

    program: Any
    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    options: dict[str, Any]
    layout: dict[str, Any]
    """`options` and `layout` are the op's attributes of these names."""
    ids_axes: list[str]

    def save(self, folder: Path) -> SavedGraph:
        """Writes the graph's file into `folder`."""
        entry = {
            "file": _save_program(self, folder),
            "inputs": list(self.inputs),
            "ids_axes": self.ids_axes,
            "pad_token_id": self.layout.get("pad_token_id"),
        }
        return SavedGraph(entry, paddle.__version__, (self.options, self.layout))


def _placeholder(name: str, spec: Spec) -> Tensor:
    shape, dtype = {
        "seq_len": ([-1], "int32"),
        "attention_mask": ([-1, 1, -1, -1] if spec.kind == "prefix_lm" else [-1, -1], "float32"),
        "encoder_output": ([-1, -1, spec.hidden_size], "float32"),
        "forced_bos_token_id": ([-1, 1], "int32"),
        "seed": ([-1], "int64"),
    }.get(name, ([-1, -1], "int32"))
    return paddle.static.data(name, shape, dtype)


def trace(
    fused: FusedModel,
    call: Callable[..., Any],
    names: Sequence[str],
    changes: Mapping[str, Any],
    closing_tokens: list[int],
    layout_changes: Mapping[str, Any] | None = None,
) -> Graph:
    """Traces `call`, which takes the inputs in `names` and runs `fused` once.

    `changes` override the op's options, and `layout_changes` its layout. `closing_tokens` are those
    that `load` keeps when it truncates a source; they replace the layer's choice, which knows no
    tokenizer.
    """
    seen: dict[str, Any] = {}

    def before(_: object, attributes: tuple[dict[str, Any], dict[str, Any]]) -> Any:
        options, layout = attributes[0] | dict(changes), attributes[1] | dict(layout_changes or {})
        # A model whose pad id is missing or is its end token gets -1 as the pad id. Otherwise the
        # graph could not take rows of different lengths.
        padless = layout.get("pad_token_id") in (None, *options.get("eos_token_id", ()))
        if padless and not {"seq_len", "attention_mask"} & set(names):
            layout["pad_token_id"] = _NO_PAD
        layout.pop("closing_token_ids", None)
        if closing_tokens and fused.spec.encoder and "max_input_tokens" in layout:
            layout["closing_token_ids"] = closing_tokens
        seen.update(options=options, layout=layout)
        return options, layout

    def after(_: object, __: object, outputs: tuple[Tensor, Tensor]) -> None:
        seen["scores"] = outputs[1]

    hooks = fused.register_forward_pre_hook(before), fused.register_forward_post_hook(after)
    program = paddle.static.Program()
    try:
        with _static_mode(), paddle.static.program_guard(program, paddle.static.Program()):
            inputs = {name: _placeholder(name, fused.spec) for name in names}
            result = call(**inputs)
    finally:
        for hook in hooks:
            hook.remove()
    outputs = {"ids": result[0] if isinstance(result, tuple) else result, "scores": seen["scores"]}
    rows = ["batch", "slots"] if "slots" in seen["layout"] else ["batch * samples"]
    axes = ["time", *rows] if seen["layout"].get("time_major", True) else [*rows, "time"]
    return Graph(program, inputs, outputs, seen["options"], seen["layout"], axes)


def _save_program(graph: Graph, folder: Path) -> str:
    """Writes the program and returns its file's name. Paddle's savers would rename the outputs."""
    program = graph.program
    with _static_mode(), paddle.static.program_guard(program):
        if paddle.framework.in_pir_mode():
            # jit.load crashes if an output comes straight from an op that is not registered.
            named = [(paddle.assign(value), name) for name, value in graph.outputs.items()]
            paddle.static.pir_io.append_pir_fetch_ops(program, named)
            path = folder / PADDLE_3_GRAPH
            paddle.base.core.serialize_pir_program(program, str(path), True, False, True)
            return path.name
        for name, value in graph.outputs.items():
            output = program.global_block().create_var(name=name, dtype=value.dtype)
            paddle.assign(value, output).stop_gradient = True  # or jit.load asks for a gradient
        paddle.static.io.prepend_feed_ops(program, list(graph.inputs))
        paddle.static.io.append_fetch_ops(program, list(graph.outputs))
        for op in program.global_block().ops:
            op._remove_attr("op_callstack")  # paths and source lines of the exporting machine
        program.desc._set_version()
        (folder / PADDLE_2_GRAPH).write_bytes(program.desc.serialize_to_string())
        return PADDLE_2_GRAPH


def _static_mode() -> Any:
    """Enters static mode. Unlike `enable_static`, it restores the caller's state on exit."""
    return paddle.base.framework._dygraph_guard(None)
