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


def rotary_frequencies(size: int, base: float) -> NDArray[np.float32]:
    """Computes the rotary frequencies, rounding to float32 wherever the libraries do."""
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    return np.reciprocal((base ** exponents.astype(np.float64)).astype(np.float32))
