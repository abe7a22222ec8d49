"""The adapter for PaddleNLP's TransformerModel, whose config is its constructor's arguments."""

from __future__ import annotations

from functools import partial

from fast_generation.checkpoints import Checkpoint
from fast_generation.checkpoints.weights import Array
from fast_generation.models.blueprint import Blueprint, encoder_decoder_spec, make_stack
from fast_generation.models.config import Config
from fast_generation.models.parts import paddle_layer
from fast_generation.spec import Stack

_LANGUAGES = {"encoder": "src", "decoder": "trg"}


def _stack(config: Config, side: str) -> Stack:
    hidden = config.width("d_model")
    return make_stack(
        hidden,
        config.heads("n_head", hidden),
        layers=config.layers(f"num_{side}_layers"),
        ffn_size=config.width("d_inner_hid"),
        vocab_size=config.size(f"{_LANGUAGES[side]}_vocab_size"),
        max_positions=config.size("max_length"),
        activation=config.activation("activation", "relu"),
        norm_placement="pre" if config.flag("normalize_before", True) else "post",
        embedding_scale=hidden**0.5,
    )


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    hidden, shared = config.width("d_model"), config.flag("weight_sharing", False)
    pad_id = config.size(config.spelling("pad_id", "bos_id"), 0, least=0)

    def without_pad(embedding: Array) -> Array:
        """Zeroes the pad id's embedding, as Paddle's lookup does. A tied head keeps its values."""
        if embedding[:, pad_id].any():
            embedding = embedding.copy(order="K")
            embedding[:, pad_id] = 0
        return embedding

    spec = encoder_decoder_spec(hidden, partial(_stack, config))
    model = Blueprint(checkpoint, spec, base="")
    for side, language in _LANGUAGES.items():
        owners = (language, "src") if shared else (language,)
        words = [f"{owner}_word_embedding.word_embedding.weight" for owner in owners]
        model.embedding(side, *words, convert=without_pad)
        model.positions(side, f"{owners[-1]}_pos_embedding.pos_encoder")
        model.layers(side, f"transformer.{side}.layers", paddle_layer(cross=side == "decoder"))
        if model.stack(side).norm_placement == "pre":
            model.norm(f"{side}.final_norm", f"transformer.{side}.norm")
    if shared:
        model.tie_head()
    else:
        model.head("linear.weight", transposed=False)
    return model
