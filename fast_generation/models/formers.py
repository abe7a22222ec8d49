"""The adapter for PaddleFormers' models, which it describes by how they vary transformers'."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from fast_generation.checkpoints import Checkpoint
from fast_generation.checkpoints.weights import Array
from fast_generation.models.blueprint import Blueprint
from fast_generation.models.config import Config
from fast_generation.models.llama import QKV
from fast_generation.models.parts import attention, grouped_qkv_columns, unpaired_qkv_columns

FAMILIES = ("llama", "qwen2", "qwen3", "ernie4_5", "gemma3_text", "phi3")
_DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": {"pad_token_id": 0},
    "ernie4_5": {"rms_norm_eps": 1e-6, "rope_theta": 1e4, "num_key_value_heads": None},
    "gemma3_text": {"pad_token_id": 0, "rope_theta": 1e6},
}
_ORIGINAL = "original_max_position_embeddings"


def describe(checkpoint: Checkpoint, adapter: Callable[[Checkpoint], Blueprint]) -> Blueprint:
    """`adapter` is that of transformers' model of the same family."""
    values = _DEFAULTS.get(checkpoint.family, {}) | checkpoint.config
    for key in ("hidden_act", "hidden_activation"):
        if values.get(key) == "gelu_tanh":
            values[key] = "gelu_pytorch_tanh"
    config = Config(values)
    config.require(apply_rope_fusion=False)
    model = adapter(replace(checkpoint, config=values | _rotary(checkpoint.family, config)))
    stack = model.stack("decoder")
    if stack.activation != "silu":
        config.require(fuse_swiglu=False)
    _link_layers(model, checkpoint, config.flag("mlp_bias", False))
    if config.flag("lm_head_bias", False):
        model.table("head.bias", "lm_head.bias", (stack.vocab_size,))
    zeroes_pad = checkpoint.family == "gemma3_text" or (
        checkpoint.family == "llama" and checkpoint.conventions == "paddlenlp"
    )
    if zeroes_pad and config.get("pad_token_id") is not None:
        pad = config.size("pad_token_id", least=-stack.vocab_size, most=stack.vocab_size - 1)
        embedding = model.stored["decoder.embedding"]
        model.stored["decoder.embedding"] = replace(embedding, convert=partial(_zeroed, pad))
    return model


def _zeroed(token: int, embedding: Array) -> Array:
    """Paddle embeds the pad token as zeros, whatever its weights are."""
    if embedding[:, token].any():
        embedding = embedding.copy(order="K")
        embedding[:, token] = 0
    return embedding


def _rotary(family: str, config: Config) -> dict[str, Any]:
    """The config entries from which transformers gets the frequencies that PaddleFormers has."""
    scaling = config.get("rope_scaling") or {}
    given = config.get("rope_parameters") or ({} if family == "ernie4_5" else scaling)
    if not isinstance(given, Mapping):
        config.refuse(config.spelling("rope_parameters", "rope_scaling"), "a set of named settings")
    if not (isinstance(scaling, Mapping) and scaling.items() <= given.items()):
        config.refuse("rope_scaling", "absent, or the same as rope_parameters")
    rope = {key: value for key, value in given.items() if not isinstance(value, Mapping)}
    rope["rope_theta"] = rope.get("rope_theta") or config.get("rope_theta")
    kind, original = rope.get("rope_type", rope.get("type")), None
    if family == "phi3" or kind == "longrope":
        rope.pop(_ORIGINAL, None)
        original = config.get(_ORIGINAL, 4096 if family == "phi3" else None)
    if original or (kind == "yarn" and _ORIGINAL in rope):
        rope.pop("factor", None)  # it follows from the two numbers of positions
    if family == "gemma3_text":  # whose windowed layers turn as the others do
        rope = dict.fromkeys(("full_attention", "sliding_attention"), rope)
    return {"rope_scaling": None, "rope_parameters": rope, _ORIGINAL: original}


def _link_layers(model: Blueprint, checkpoint: Checkpoint, mlp_bias: bool) -> None:
    """Replaces the blueprint's linear layers by those of the checkpoint's layout."""
    family, stack = checkpoint.family, model.stack("decoder")
    first = "decoder.layers.0.attention"
    biased = {role for role in (*QKV, "out") if f"{first}.{role}.bias" in model.stored}
    biased |= {"qkv"} if "q" in biased else set()
    model.stored = {n: s for n, s in model.stored.items() if ".layers." not in n or "norm." in n}

    in_paddles = checkpoint.formers == "paddle"
    always_fused = in_paddles and family != "llama"
    grouped = family != "phi3" and (always_fused or model.has("layers.0.self_attn.qkv_proj.weight"))
    shapes = model.linear_shapes(stack)
    for index in range(stack.layers):
        layer = attention("attention", "self_attn", fused=grouped or family == "phi3", out="o_proj")
        if family == "phi3":
            layer["ffn.gate_up"] = "mlp.gate_up_proj"
        # The default format splits it in only the first of Gemma's layers.
        elif always_fused or model.has(f"layers.{index}.mlp.up_gate_proj.weight"):
            layer["ffn.gate_up"] = "mlp.up_gate_proj"
        else:
            layer |= {"ffn.gate": "mlp.gate_proj", "ffn.up": "mlp.up_proj"}
        for part, module in (layer | {"ffn.down": "mlp.down_proj"}).items():
            role = part.rpartition(".")[2]
            # Saving for Hugging Face transposes only the matrices that transformers has too.
            model.transposed = not in_paddles and (
                family == "phi3" or role not in ("qkv", "gate_up")
            )
            bias = mlp_bias if part.startswith("ffn") else role in biased
            name = f"decoder.layers.{index}.{part}"
            model.linear(name, f"layers.{index}.{module}", shapes[role], bias=bias)
    if grouped:
        model.qkv_columns = grouped_qkv_columns(stack)
        if family == "ernie4_5":
            model.qkv_columns = unpaired_qkv_columns(stack, model.qkv_columns)
        if family == "gemma3_text" and not in_paddles and model.has("lm_head.weight"):
            model.head("lm_head.weight", transposed=False)
