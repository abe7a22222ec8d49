"""The adapter for UNIMO, MIRO (UNIMO with a final norm) and UnifiedTransformer (PLATO)."""

from __future__ import annotations

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.blueprint import Blueprint, make_stack
from fast_generation.models.config import LIMITS, Config
from fast_generation.models.parts import paddle_layer
from fast_generation.spec import Spec

# The ids that each model's own search bans, with their defaults.
_BANNED = {
    "unimo": {"unk_token_id": 17963, "bos_token_id": 1, "pad_token_id": 0},
    "unified_transformer": {"unk_token_id": 0, "bos_token_id": 1, "mask_token_id": 30000},
}


def _banned_tokens(checkpoint: Checkpoint, vocabulary: int) -> tuple[int, ...]:
    """Returns the ids that the model bans, except those that lie outside its vocabulary."""
    ids = {
        Config(checkpoint.config).size(key, usual, least=-LIMITS.rows)
        for key, usual in _BANNED[checkpoint.family].items()
        if checkpoint.config.get(key, usual) is not None
    }
    return tuple(sorted(token for token in ids if 0 <= token < vocabulary))


def describe(checkpoint: Checkpoint) -> Blueprint:
    config = Config(checkpoint.config)
    unimo, hidden = checkpoint.family == "unimo", config.width("hidden_size")
    stack = make_stack(
        hidden,
        config.heads("num_attention_heads", hidden),
        layers=config.layers("num_hidden_layers"),
        ffn_size=config.width("intermediate_size"),
        vocab_size=config.size("vocab_size"),
        max_positions=config.size("max_position_embeddings"),
        activation=config.activation("hidden_act", "relu" if unimo else "gelu"),
        norm_placement="pre" if config.flag("normalize_before", not unimo) else "post",
        types=config.size("type_vocab_size"),
        roles=0 if unimo else config.size("role_type_size", 0, least=0),
    )
    spec = Spec(
        kind="prefix_lm",
        hidden_size=hidden,
        embedding_size=hidden,
        decoder=stack,
        head_activation=stack.activation,
        masked_tokens=_banned_tokens(checkpoint, stack.vocab_size),
    )
    model = Blueprint(checkpoint, spec, checkpoint.family)
    model.embedding("decoder", "embeddings.word_embeddings.weight")
    model.positions("decoder", "embeddings.position_embeddings")
    model.table("decoder.types", "embeddings.token_type_embeddings.weight", (stack.types, hidden))
    if stack.roles:
        model.table("decoder.roles", "embeddings.role_embeddings.weight", (stack.roles, hidden))
    if unimo:
        model.norm("decoder.embedding_norm", "encoder_norm")
    model.layers("decoder", "encoder.layers", paddle_layer())
    if not unimo or model.has("encoder.norm.weight"):
        model.norm("decoder.final_norm", "encoder.norm")
    model.linear("head.transform", "lm_head.transform", (hidden, hidden))
    model.norm("head.norm", "lm_head.layer_norm")
    model.head("lm_head.decoder_weight", tied=True)
    model.table("head.bias", "lm_head.decoder_bias", (stack.vocab_size,))
    return model
