"""The adapter for BART, mBART, Pegasus, Marian and M2M100, which differ in norms and positions."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fast_generation.checkpoints import Checkpoint
from fast_generation.checkpoints.weights import Array
from fast_generation.models.blueprint import Blueprint, encoder_decoder_spec, make_stack
from fast_generation.models.config import Config
from fast_generation.models.parts import fairseq_layer, paddle_layer, shared_embedding
from fast_generation.spec import Stack


class _Arrangement(NamedTuple):
    pre_norm: bool
    """Whether norms come before each sublayer, in which case the stack ends with a norm too."""
    learned_positions: bool
    """Whether positions are learned (offset by 2, and followed by a norm) or are sinusoids."""


_MOST_SINUSOIDS = 2**26  # caps a computed table, whose size no tensor in the file confirms
_SHARED = "share_encoder_decoder_embeddings"  # only Marian can turn it off
_ARRANGEMENTS = {
    "bart": _Arrangement(pre_norm=False, learned_positions=True),
    "mbart": _Arrangement(pre_norm=True, learned_positions=True),
    "pegasus": _Arrangement(pre_norm=True, learned_positions=False),
    "m2m_100": _Arrangement(pre_norm=True, learned_positions=False),
    "marian": _Arrangement(pre_norm=False, learned_positions=False),
}


def _sinusoids(positions: int, hidden: int) -> Array:
    angles = np.arange(positions)[:, None] / 10000 ** (np.arange(hidden) // 2 * 2 / hidden)
    return np.concatenate([np.sin(angles[:, 0::2]), np.cos(angles[:, 1::2])], axis=1)


def _fairseq_sinusoids(positions: int, hidden: int, first: int) -> Array:
    """M2M100's, which it computes in float32. They count from the number after the pad id."""
    half = hidden // 2
    rates = np.exp(np.arange(half, dtype=np.float32) * np.float32(-np.log(1e4) / max(half - 1, 1)))
    angles = np.arange(first, first + positions, dtype=np.float32)[:, None] * rates
    return np.pad(np.hstack([np.sin(angles), np.cos(angles)]), ((0, 0), (0, hidden % 2)))


def _stack(checkpoint: Checkpoint, side: str) -> Stack:
    config = Config(checkpoint.config)
    hidden, vocabulary = config.width("d_model"), config.size("vocab_size")
    if side == "decoder" and not config.flag(_SHARED, True):
        vocabulary = config.size("decoder_vocab_size", vocabulary)
    paddle = checkpoint.library == "paddlenlp"
    m2m = checkpoint.family == "m2m_100"
    scaled = config.flag("scale_embedding", m2m or (paddle and checkpoint.family != "bart"))
    usual_activation = "relu" if m2m or (paddle and checkpoint.family == "pegasus") else "gelu"
    return make_stack(
        hidden,
        config.heads(f"{side}_attention_heads", hidden),
        layers=config.layers(config.spelling(f"{side}_layers", f"num_{side}_layers")),
        ffn_size=config.width(f"{side}_ffn_dim"),
        vocab_size=vocabulary,
        max_positions=config.size("max_position_embeddings"),
        activation=config.activation("activation_function", usual_activation),
        norm_placement="pre" if _ARRANGEMENTS[checkpoint.family].pre_norm else "post",
        embedding_scale=hidden**0.5 if scaled else 1.0,
        unplaced_token=config.size("pad_token_id", 1, least=0) if m2m else -1,
    )


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    config.require(is_encoder_decoder=True)
    paddle, hidden = checkpoint.library == "paddlenlp", config.width("d_model")
    if not paddle:
        config.agree("num_attention_heads", "encoder_attention_heads")
    pre_norm, learned_positions = _ARRANGEMENTS[checkpoint.family]
    spec = encoder_decoder_spec(hidden, partial(_stack, checkpoint))
    model = Blueprint(checkpoint, spec, checkpoint.family if paddle else "model")
    tied = not paddle and config.flag("tie_word_embeddings", True)
    for side in ("encoder", "decoder"):
        own = f"{side}.{side}_" if paddle else f"{side}."
        keys = shared_embedding(side, tied)
        model.embedding(side, *(keys if config.flag(_SHARED, True) else keys[:1]))
        if learned_positions:
            model.positions(side, f"{own}embed_positions", offset=2)
            model.norm(f"{side}.embedding_norm", f"{own}layernorm_embedding")
        elif model.has(f"{own}embed_positions.weight"):
            model.positions(side, f"{own}embed_positions")
        else:
            positions = config.size("max_position_embeddings", most=_MOST_SINUSOIDS // hidden)
            table = partial(_sinusoids, positions, hidden)
            if checkpoint.family == "m2m_100":
                first = model.stack(side).unplaced_token + 1
                table = partial(_fairseq_sinusoids, positions, hidden, first)
            model.computed[f"{side}.positions"] = table
        if paddle:
            model.layers(side, f"{side}.{side}.layers", paddle_layer(cross=side == "decoder"))
            final_norm = f"{side}.{side}.norm" if learned_positions else f"{own}layernorm"
        else:
            model.layers(side, f"{side}.layers", fairseq_layer(cross=side == "decoder"))
            final_norm = f"{side}.layer_norm"
        if pre_norm:
            model.norm(f"{side}.final_norm", final_norm)
    model.head("lm_head_weight" if paddle else "lm_head.weight", tied=tied)
    if model.has("final_logits_bias"):  # a checkpoint may omit this bias, which is then zero
        model.table("head.bias", "final_logits_bias", (1, model.stack("head").vocab_size))
    return model
