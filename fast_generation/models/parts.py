"""Module names and column orders that several families share."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fast_generation.spec import Stack


def attention(
    part: str, module: str, *, fused: bool = False, out: str = "out_proj"
) -> dict[str, str]:
    roles = ("qkv",) if fused else ("q", "k", "v")
    inputs = {f"{part}.{role}": f"{module}.{role}_proj" for role in roles}
    return inputs | {f"{part}.out": f"{module}.{out}"}


def paddle_layer(*, cross: bool = False, fused: bool = False) -> dict[str, str]:
    """The module names of `paddle.nn.TransformerEncoderLayer`, or with `cross` of the decoder's."""
    layer = {"attention.norm": "norm1", **attention("attention", "self_attn", fused=fused)}
    if cross:
        layer |= {"cross.norm": "norm2", **attention("cross", "cross_attn")}
    ffn_norm = "norm3" if cross else "norm2"
    return layer | {"ffn.norm": ffn_norm, "ffn.up": "linear1", "ffn.down": "linear2"}


def fairseq_layer(*, cross: bool = False) -> dict[str, str]:
    """The module names of a layer of OPT or of the BART family in transformers."""
    layer = {"attention.norm": "self_attn_layer_norm", **attention("attention", "self_attn")}
    if cross:
        layer |= {"cross.norm": "encoder_attn_layer_norm", **attention("cross", "encoder_attn")}
    return layer | {"ffn.norm": "final_layer_norm", "ffn.up": "fc1", "ffn.down": "fc2"}


def shared_embedding(side: str, tied_head: bool) -> list[str]:
    """The keys under which a checkpoint may store an encoder-decoder's shared embedding."""
    keys = [f"{owner}.embed_tokens.weight" for owner in (side, "decoder", "encoder")]
    return [keys[0], "shared.weight", *keys[1:], *(["lm_head.weight"] if tied_head else [])]


def grouped_qkv_columns(stack: Stack) -> NDArray[np.intp]:
    """The column order that turns PaddleNLP's q, k and v, interleaved by key head, into blocks."""
    columns = np.arange((stack.heads + 2 * stack.kv_heads) * stack.head_size)
    groups = columns.reshape(stack.kv_heads, -1, stack.head_size)
    return np.concatenate([groups[:, :-2], groups[:, -2], groups[:, -1]], axis=None)


def unpaired_qkv_columns(stack: Stack, columns: NDArray[np.intp] | None = None) -> NDArray[np.intp]:
    """Reorders `columns`, which put q, k and v in blocks, for a model that turns adjacent channels.

    The engine turns one half against the other. Reordering the channels of q and k alike converts
    between the two, and preserves q·k.
    """
    count = (stack.heads + 2 * stack.kv_heads) * stack.head_size
    heads = (np.arange(count) if columns is None else columns.copy()).reshape(-1, stack.head_size)
    turned = heads[: stack.heads + stack.kv_heads, : stack.rotary_size]
    turned[...] = np.concatenate([turned[:, 0::2], turned[:, 1::2]], axis=1)
    return heads.ravel()
