"""The adapter for T5 and mT5, with a plain or a gated feed-forward."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, encoder_decoder_spec, make_stack
from fast_generation.models.config import ACTIVATIONS, LIMITS, Config
from fast_generation.models.parts import shared_embedding
from fast_generation.spec import Stack

# T5 has no position table. The encoder's limit is there to bound attention's quadratic cost.
_MAX_POSITIONS = {"encoder": 16384, "decoder": 2**20}
_LONGEST_DISTANCE = 2**16  # each distance gets a column of biases
_FEED_FORWARD = {
    **{name: (False, activation) for name, activation in ACTIVATIONS.items()},
    **{f"gated-{name}": (True, activation) for name, activation in ACTIVATIONS.items()},
    "gated-gelu": (True, ACTIVATIONS["gelu_new"]),
}


def relative_buckets(count: int, distance: int, bidirectional: bool) -> NDArray[np.intp]:
    """Returns the bucket of each offset from query to key, from -distance to distance."""
    offsets = np.arange(-distance, distance + 1)
    count = count // 2 if bidirectional else count
    gaps = np.abs(offsets) if bidirectional else np.maximum(-offsets, 0)
    exact = count // 2
    # Some gaps fall exactly between two buckets, so round to float32 wherever the libraries do.
    ratios = np.maximum(gaps, exact).astype(np.float32) / np.float32(exact)
    logarithms = np.log(ratios.astype(np.float64)).astype(np.float32)
    steps = logarithms / np.float32(math.log(distance / exact)) * np.float32(count - exact)
    buckets = np.where(gaps < exact, gaps, np.minimum(exact + steps.astype(np.intp), count - 1))
    return buckets + count * (offsets > 0) if bidirectional else buckets


def _stack(checkpoint: Checkpoint, side: str) -> Stack:
    config = Config(checkpoint.config)
    layers = config.layers("num_layers")
    usual = "gated-gelu" if checkpoint.family == "mt5" else "relu"
    gated, activation = config.choice("feed_forward_proj", usual, _FEED_FORWARD)
    distance = 128  # PaddleNLP ignores its config here
    if checkpoint.library == "transformers":
        distance = config.size("relative_attention_max_distance", distance, most=_LONGEST_DISTANCE)
        gated = config.flag("is_gated_act", gated)
        activation = (
            config.activation("dense_act_fn", "") if config.get("dense_act_fn") else activation
        )
    return make_stack(
        config.width("d_model"),
        config.size("num_heads", most=LIMITS.heads),
        head_size=config.size("d_kv", most=LIMITS.head_size),
        layers=layers if side == "encoder" else config.layers("num_decoder_layers", layers),
        ffn_size=config.width("d_ff"),
        vocab_size=config.size("vocab_size"),
        max_positions=_MAX_POSITIONS[side],
        activation=activation,
        gated=gated,
        attention_scale=1.0,
        norm="rms",
        norm_epsilon=config.epsilon("layer_norm_epsilon", 1e-6),
        relative_distance=distance,
    )


def _layer(side: str, gated: bool) -> dict[str, str]:
    attentions = {"attention": "SelfAttention"}
    if side == "decoder":
        attentions["cross"] = "EncDecAttention"
    layer = {}
    for index, (part, module) in enumerate(attentions.items()):
        layer[f"{part}.norm"] = f"layer.{index}.layer_norm"
        for role in ("q", "k", "v", "out"):
            layer[f"{part}.{role}"] = f"layer.{index}.{module}.{role[0]}"
    last = f"layer.{len(attentions)}"
    linears = ({"gate": "wi_0", "up": "wi_1"} if gated else {"up": "wi"}) | {"down": "wo"}
    layer |= {f"ffn.{role}": f"{last}.DenseReluDense.{name}" for role, name in linears.items()}
    return layer | {"ffn.norm": f"{last}.layer_norm"}


def _add_stack(model: Blueprint, side: str, config: Config) -> None:
    stack = model.stack(side)
    count = config.size("relative_attention_num_buckets", 32)
    if not 4 <= count < 2 * stack.relative_distance:
        config.refuse(
            "relative_attention_num_buckets", f"from 4 to {2 * stack.relative_distance - 1}"
        )
    buckets = relative_buckets(count, stack.relative_distance, bidirectional=side == "encoder")
    key = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
    model.table(f"{side}.relative_bias", key, (count, stack.heads), lambda rows: rows[buckets].T)
    model.layers(side, f"{side}.block", _layer(side, stack.gated), biased=False)
    model.norm(f"{side}.final_norm", f"{side}.final_layer_norm")


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    paddle, hidden = checkpoint.library == "paddlenlp", config.width("d_model")
    tied = config.flag("tie_word_embeddings", True)
    scaled = tied if paddle else config.flag("scale_decoder_outputs", tied)
    if checkpoint.family == "mt5":  # it ties whatever its config says, unless it has a head
        tied, scaled = True, False
    head_scale = hidden**-0.5 if scaled else 1.0
    spec = encoder_decoder_spec(hidden, partial(_stack, checkpoint), head_scale=head_scale)
    model = Blueprint(checkpoint, spec, "t5")
    for side in ("encoder", "decoder"):
        model.embedding(side, *shared_embedding(side, tied and not paddle))
        _add_stack(model, side, config)
    if paddle and tied:
        model.tie_head()
    else:
        model.head("lm_head.weight", tied=tied, transposed=model.transposed)
    return model
