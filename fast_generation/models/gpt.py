"""The adapters for PaddleNLP's GPT and transformers' GPT-2."""

from __future__ import annotations

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, make_stack
from fast_generation.models.config import Config
from fast_generation.models.parts import grouped_qkv_columns, paddle_layer
from fast_generation.spec import Spec

_GPT2_LAYER = {
    "attention.norm": "ln_1",
    "attention.qkv": "attn.c_attn",
    "attention.out": "attn.c_proj",
    "ffn.norm": "ln_2",
    "ffn.up": "mlp.c_fc",
    "ffn.down": "mlp.c_proj",
}


def describe_gpt(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    config.require(hidden_activation="gelu")
    hidden = config.width("hidden_size")
    heads = config.heads("num_attention_heads", hidden, alias="n_head")
    stack = make_stack(
        hidden,
        heads,
        layers=config.layers("num_hidden_layers"),
        ffn_size=config.width("intermediate_size"),
        vocab_size=config.size("vocab_size"),
        max_positions=config.size("max_position_embeddings"),
        activation="gelu_tanh",
        # PaddleNLP's scaling amounts to multiplying the scores by sqrt(scale_qk_coeff).
        attention_scale=(hidden // heads / config.number("scale_qk_coeff", 1.0)) ** -0.5,
        norm_placement="pre" if config.flag("normalize_before", True) else "post",
    )
    spec = Spec(kind="decoder", hidden_size=hidden, embedding_size=hidden, decoder=stack)
    model = Blueprint(checkpoint, spec, "gpt")
    fused = config.flag("fuse_attention_qkv", False)
    model.qkv_columns = grouped_qkv_columns(stack) if fused else None
    model.embedding("decoder", "embeddings.word_embeddings.weight")
    model.positions("decoder", "embeddings.position_embeddings")
    model.layers("decoder", "decoder.layers", paddle_layer(fused=fused))
    model.norm("decoder.final_norm", "decoder.norm")
    model.head("lm_head.weight", tied=True)
    return model


def describe_gpt2(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    config.require(scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
    hidden = config.width("n_embd")
    heads = config.heads("n_head", hidden, alias="num_attention_heads")
    scaled = config.flag("scale_attn_weights", True)
    stack = make_stack(
        hidden,
        heads,
        layers=config.layers("n_layer"),
        ffn_size=config.width("n_inner", 4 * hidden),
        vocab_size=config.size("vocab_size"),
        max_positions=config.size("n_positions"),
        activation=config.activation("activation_function", "gelu_new"),
        attention_scale=(hidden // heads) ** -0.5 if scaled else 1.0,
        norm_epsilon=config.epsilon("layer_norm_epsilon", 1e-5),
    )
    spec = Spec(kind="decoder", hidden_size=hidden, embedding_size=hidden, decoder=stack)
    model = Blueprint(checkpoint, spec, "transformer")
    model.transposed = False  # its Conv1D modules are [inputs, outputs]
    model.embedding("decoder", "wte.weight")
    model.positions("decoder", "wpe")
    model.layers("decoder", "h", _GPT2_LAYER)
    model.norm("decoder.final_norm", "ln_f")
    model.head("lm_head.weight", tied=config.flag("tie_word_embeddings", True))
    return model
