"""The adapter for OPT."""

from __future__ import annotations

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, make_stack
from fast_generation.models.config import Config
from fast_generation.models.parts import fairseq_layer, paddle_layer
from fast_generation.spec import Spec


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    paddle = checkpoint.library == "paddlenlp"
    hidden = config.width("hidden_size")
    embedding = config.width("word_embed_proj_dim", hidden)
    pre_norm = config.flag("normalize_before" if paddle else "do_layer_norm_before", True)
    activation = config.activation(config.spelling("activation_function", "hidden_act"), "relu")
    stack = make_stack(
        hidden,
        config.heads("num_attention_heads", hidden),
        layers=config.layers("num_hidden_layers"),
        ffn_size=config.width(config.spelling("ffn_dim", "intermediate_size")),
        vocab_size=config.size("vocab_size"),
        max_positions=config.size("max_position_embeddings"),
        activation="gelu_tanh" if paddle and activation == "gelu" else activation,
        norm_placement="pre" if pre_norm else "post",
    )
    spec = Spec(kind="decoder", hidden_size=hidden, embedding_size=embedding, decoder=stack)
    model = Blueprint(checkpoint, spec, "opt" if paddle else "model")
    if paddle:
        model.embedding("decoder", "embeddings.word_embeddings.weight")
        model.positions("decoder", "embeddings.position_embeddings", offset=2)
        model.layers("decoder", "decoder.layers", paddle_layer())
        model.head("lm_head.decoder_weight")
        head = checkpoint.weights.get("lm_head.decoder_weight")
        if embedding != hidden and (head is None or head.shape[-1] == hidden):
            model.tie_head()  # PaddleNLP gives this head the wrong width, so it is unusable
    else:
        config.require(layer_norm_elementwise_affine=True)
        model.embedding("decoder", "decoder.embed_tokens.weight")
        model.positions("decoder", "decoder.embed_positions", offset=2)
        model.layers("decoder", "decoder.layers", fairseq_layer(), config.flag("enable_bias", True))
        model.head("lm_head.weight", tied=config.flag("tie_word_embeddings", True))
    if pre_norm and (paddle or not config.flag("_remove_final_layer_norm", False)):
        model.norm("decoder.final_norm", "decoder.final_layer_norm")
    if embedding != hidden:
        project_in = "embeddings.project_in" if paddle else "decoder.project_in"
        model.linear("decoder.project_in", project_in, (embedding, hidden), bias=False)
        model.linear("head.transform", "decoder.project_out", (hidden, embedding), bias=False)
    return model
