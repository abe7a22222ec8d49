"""The adapter for Llama and for Qwen2, which adds biases to q, k and v."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, make_stack
from fast_generation.models.config import LIMITS, Config
from fast_generation.models.parts import attention, grouped_qkv_columns, rotary_frequencies
from fast_generation.spec import Spec

Frequencies = NDArray[np.float32]


def _llama3(frequencies: Frequencies, rope: Config) -> Frequencies:
    """Llama 3's scaling: divides low frequencies by `factor`, keeps high ones, blends the rest."""
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high <= low:
        rope.refuse("high_freq_factor", f"above low_freq_factor, {low}")
    turns = rope.size("original_max_position_embeddings") / (2 * np.pi / frequencies)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    blended = (1 - kept) * frequencies / rope.number("factor") + kept * frequencies
    return blended.astype(np.float32)


def _rotary(checkpoint: Checkpoint, size: int) -> tuple[Frequencies, int]:
    """Returns the rotary frequencies, and the number of positions that they are meant for."""
    config = Config(checkpoint.config)
    positions = config.size("max_position_embeddings")
    base = config.number("rope_theta", 10000.0)
    # Dynamic scaling begins only past the last position, so it changes nothing here.
    if checkpoint.library == "transformers":
        rope = config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")
        for owner in (config, rope):
            owner.require(partial_rotary_factor=1)
        base = rope.number("rope_theta", base)
        kinds = {kind: kind for kind in ("default", "dynamic", "linear", "llama3")}
        kind = rope.choice(rope.spelling("rope_type", "type"), "default", kinds)
        factor = rope.number("factor", 1.0)
    elif checkpoint.family == "llama":
        rope = config.section("rope_scaling")
        kinds = {kind: kind for kind in ("default", "dynamic_ntk", "linear", "ntk")}
        kind = config.choice("rope_scaling_type", "default", kinds)
        kind = "llama3" if rope.get("rope_type") == "llama3" else kind
        factor = config.number("rope_scaling_factor", 1.0)
        if kind in ("linear", "ntk"):
            positions = min(int(positions * factor), LIMITS.rows)
    else:  # PaddleNLP's Qwen2 reads no scaling
        return rotary_frequencies(size, base), positions
    if kind == "ntk":
        base *= factor ** (size / max(size - 2, 1))
    frequencies = rotary_frequencies(size, base)
    if kind == "linear":
        frequencies /= np.float32(factor)
    return _llama3(frequencies, rope) if kind == "llama3" else frequencies, positions


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    config.require(alibi=False, use_long_sequence_strategies=False)
    config.require(use_sliding_window=False, mlp_bias=False)
    paddle, qwen2 = checkpoint.library == "paddlenlp", checkpoint.family == "qwen2"
    hidden = config.width("hidden_size")
    if config.get("layer_types") and not paddle:
        config.require(layer_types=["full_attention"] * config.layers("num_hidden_layers"))
    heads = config.size("num_attention_heads", most=LIMITS.heads)
    given = not paddle and config.get("head_dim") is not None
    head_size = config.size("head_dim") if given else hidden // heads
    if head_size % 2 or not 0 < head_size <= LIMITS.head_size:
        wanted = f"such that a head's size is even, and from 2 to {LIMITS.head_size}"
        config.refuse("head_dim" if given else "num_attention_heads", wanted)
    frequencies, positions = _rotary(checkpoint, head_size)
    stack = make_stack(
        hidden,
        heads,
        kv_heads=config.divisor("num_key_value_heads", heads, heads),
        head_size=head_size,
        layers=config.layers("num_hidden_layers"),
        ffn_size=config.width("intermediate_size"),
        vocab_size=config.size("vocab_size"),
        max_positions=positions,
        activation="silu" if paddle and not qwen2 else config.activation("hidden_act", "silu"),
        gated=True,
        norm="rms",
        norm_epsilon=config.epsilon("rms_norm_eps", 1e-6),
        rotary_size=head_size,
    )
    spec = Spec(kind="decoder", hidden_size=hidden, embedding_size=hidden, decoder=stack)
    model = Blueprint(checkpoint, spec, checkpoint.family if paddle else "model")
    model.computed["decoder.rotary_frequencies"] = lambda: frequencies
    model.embedding("decoder", "embed_tokens.weight")

    fused = paddle and config.flag("fuse_attention_qkv", False)
    model.qkv_columns = grouped_qkv_columns(stack) if fused else None
    layer = {"attention.norm": "input_layernorm", "ffn.norm": "post_attention_layernorm"}
    layer |= attention("attention", "self_attn", fused=fused, out="o_proj")
    if paddle and config.flag("fuse_attention_ffn", False):
        layer["ffn.gate_up"] = "mlp.gate_up_fused_proj"
    else:
        layer |= {"ffn.gate": "mlp.gate_proj", "ffn.up": "mlp.up_proj"}
    layer["ffn.down"] = "mlp.down_proj"
    biased = ["q", "k", "v", "qkv"] if qwen2 else []
    if not (paddle or qwen2) and config.flag("attention_bias", False):
        biased = ["q", "k", "v", "out"]
    model.layers("decoder", "layers", layer, biased)
    model.norm("decoder.final_norm", "norm")

    # PaddleNLP's own head is [hidden, vocabulary]. From 3.0 on, a tied one is the embedding.
    tied = config.flag("tie_word_embeddings", False)
    head = checkpoint.weights.get("lm_head.weight")
    is_embedding = tied and head is not None and head.shape == (stack.vocab_size, hidden)
    model.head("lm_head.weight", tied=tied, transposed=not paddle or is_embedding)
    return model
