"""The adapter for GPT-J and for CodeGen, which differs only in fusing q, k and v."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, make_stack
from fast_generation.models.config import Config
from fast_generation.models.parts import attention, unpaired_qkv_columns
from fast_generation.models.rotary import rotary_frequencies
from fast_generation.spec import Spec, Stack

_CODEGEN_BLOCKS = 4


def _qkv_columns(stack: Stack, codegen: bool) -> NDArray[np.intp]:
    columns = np.arange(3 * stack.heads * stack.head_size)
    if codegen:  # each block holds q, v and k of its share of the heads
        columns = columns.reshape(_CODEGEN_BLOCKS, 3, -1).transpose(1, 0, 2)[[0, 2, 1]]
    return unpaired_qkv_columns(stack, columns.ravel())


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    codegen = checkpoint.family == "codegen"
    hidden = config.width("n_embd")
    heads = config.heads("n_head", hidden, alias="num_attention_heads")
    if codegen and heads % _CODEGEN_BLOCKS:
        config.refuse("n_head", f"a multiple of {_CODEGEN_BLOCKS}")
    if codegen and config.get("head_dim") in (128, 256):
        config.refuse(
            "head_dim", "absent: it marks CodeGen2, whose own code orders q, k and v anew"
        )
    head_size = hidden // heads
    rotary_size = config.size("rotary_dim", head_size if "rotary_dim" in checkpoint.config else 64)
    epsilon_key = "layer_norm_epsilon"
    if checkpoint.library == "paddlenlp":
        rotary_size = min(rotary_size, head_size)
        # PaddleNLP's GPT-J resets the norms' epsilon to 1e-5 whenever it initialises its weights.
        epsilon_key = epsilon_key if codegen else "live_norm_epsilon"
    if rotary_size % 2 or rotary_size > head_size:
        config.refuse("rotary_dim", f"even and at most the head size, {head_size}")
    stack = make_stack(
        hidden,
        heads,
        layers=config.layers("n_layer"),
        ffn_size=config.width("n_inner", 4 * hidden),
        vocab_size=config.size("vocab_size"),
        max_positions=config.size("n_positions", 2048),
        activation=config.activation("activation_function", "gelu_new"),
        norm_epsilon=config.epsilon(epsilon_key, 1e-5),
        norm_placement="parallel",
        rotary_size=rotary_size,
    )
    spec = Spec(kind="decoder", hidden_size=hidden, embedding_size=hidden, decoder=stack)
    model = Blueprint(checkpoint, spec, "transformer")
    model.qkv_columns = _qkv_columns(stack, codegen)
    model.computed["decoder.rotary_frequencies"] = lambda: rotary_frequencies(rotary_size, 1e4)
    model.embedding("decoder", "wte.weight")
    layer = {"attention.norm": "ln_1", **attention("attention", "attn", fused=codegen)}
    layer |= {"ffn.up": "mlp.fc_in", "ffn.down": "mlp.fc_out"}
    model.layers("decoder", "h", layer, biased=("up", "down"))
    model.norm("decoder.final_norm", "ln_f")
    tied = checkpoint.library == "transformers" and config.flag("tie_word_embeddings", False)
    model.head("lm_head.weight", tied=tied, transposed=model.transposed)
    model.table("head.bias", "lm_head.bias", (stack.vocab_size,))
    return model
