"""A model of PaddleNLP or PaddleFormers in memory, or its state dict. Paddle is not imported."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fast_generation.checkpoints.checkpoint import Checkpoint
from fast_generation.checkpoints.paddle_tuning import encode_prefix, take_live_pairs
from fast_generation.checkpoints.settings import paddlenlp_settings
from fast_generation.checkpoints.tuning import Tuning
from fast_generation.checkpoints.weights import Tensor
from fast_generation.errors import InvalidTypeError


def _tensor(name: str, value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    if isinstance(value, np.ndarray):
        return Tensor(value.shape, str(value.dtype), lambda: value, identity=id(value))
    if not value._is_initialized():
        raise ValueError(
            f"the model's {name} holds no data, as after take_weights=True; load the model again"
        )
    dtype = str(value.dtype).removeprefix("paddle.").replace("bfloat16", "uint16")
    return Tensor(
        tuple(value.shape), dtype, value.numpy, take=value._clear_data, identity=id(value)
    )


def open_state_dict(
    family: str,
    config: Mapping[str, Any],
    state_dict: Mapping[str, Any],
    generation_config: Mapping[str, Any] | None = None,
) -> Checkpoint:
    """Opens a state dict of Paddle tensors, NumPy arrays or tensors from `read_pdparams`."""
    weights = {name: _tensor(name, value) for name, value in state_dict.items()}
    settings = paddlenlp_settings(config, generation_config, from_file=False)
    return Checkpoint("paddlenlp", family, dict(config), settings, None, weights)


def package_of(model: object, class_name: str = "PretrainedModel") -> str | None:
    """Which of Paddle's two libraries has a class of this name that `model` is an instance of."""
    for base in type(model).__mro__:
        package = base.__module__.partition(".")[0]
        if base.__name__ == class_name and package in ("paddlenlp", "paddleformers"):
            return package
    return None


def _is_a(model: object, class_name: str) -> bool:
    return package_of(model, class_name) is not None


def refuse_fleet(model: object) -> None:
    if getattr(model, "is_fleet", False):
        raise ValueError(
            "the model is built on paddlefleet, whose layers are not implemented; load the folder "
            "that its save_pretrained writes, or use the class whose name ends in Deprecated"
        )


def unwrap(model: Any) -> tuple[Any, Any]:
    """Returns the model inside the wrappers of tuning, and the wrapper with its prefix, or None."""
    prefixed = None
    while _is_a(model, "LoRAModel") or _is_a(model, "PrefixModelForCausalLM"):
        prefixed = model if _is_a(model, "PrefixModelForCausalLM") else prefixed
        model = model.model
    # While it generates, a prefix's wrapper puts a method of its own on the model.
    method = getattr(model, "__dict__", {}).get("prepare_inputs_for_generation")
    if prefixed is None and _is_a(getattr(method, "__self__", None), "PrefixModelForCausalLM"):
        prefixed = getattr(method, "__self__", None)
    return model, prefixed


def _transformer_config(model: Any) -> dict[str, Any]:
    """Recovers the constructor's arguments from a TransformerModel, which keeps no config."""
    encoder, decoder = model.transformer.encoder, model.transformer.decoder
    layer = encoder.layers[0]
    return {
        "src_vocab_size": model.src_word_embedding.word_embedding.weight.shape[0],
        "trg_vocab_size": model.trg_vocab_size,
        "max_length": model.src_pos_embedding.pos_encoder.weight.shape[0],
        "num_encoder_layers": len(encoder.layers),
        "num_decoder_layers": len(decoder.layers),
        "n_head": layer.self_attn.num_heads,
        "d_model": model.emb_dim,
        "d_inner_hid": layer.linear1.weight.shape[1],
        "weight_sharing": model.trg_word_embedding is model.src_word_embedding,
        "activation": layer._config["activation"],
        "normalize_before": layer.normalize_before,
        "bos_id": model.bos_id,
        "eos_id": model.eos_id,
        "pad_id": model.pad_id,
    }


def open_model(source: Any) -> Checkpoint:
    model, prefixed = unwrap(source)
    checkpoint = _open_plain(model)
    pairs, prefix = take_live_pairs(model, checkpoint.weights), None
    if prefixed is not None:
        encoder = {k: _tensor(k, v) for k, v in prefixed.prefix_encoder.state_dict().items()}
        prefix = encode_prefix("the model's prefix", prefixed.prefix_config.to_dict(), encoder)
    if not pairs and prefix is None:
        return checkpoint
    name = "the model's adapter" if pairs else "the model's prefix"
    tuning = Tuning(name, checkpoint.library, pairs, prefix=prefix, is_live=True)
    return replace(checkpoint, tuning=tuning)


def _open_plain(model: Any) -> Checkpoint:
    refuse_fleet(model)
    if _is_a(model, "TransformerModel"):
        token_ids = {
            "bos_token_id": model.bos_id,
            "decoder_start_token_id": model.bos_id,
            "eos_token_id": model.eos_id,
            "pad_token_id": model.pad_id,
        }
        config = _transformer_config(model)
        return open_state_dict("transformer", config, model.state_dict(), token_ids)
    if not _is_a(model, "PretrainedModel"):
        raise InvalidTypeError(
            f"source is of type {type(model).__name__}; it must be a Hugging Face Hub name, "
            "a folder, or a model of PaddleNLP or PaddleFormers",
            option="source",
        )
    config = model.config.to_dict()
    of_formers = package_of(model) == "paddleformers"
    if not of_formers and sys.modules["paddlenlp"].__version__.startswith("2."):
        config.pop("rope_scaling", None)  # PaddleNLP 2's Llama stores this key but ignores it
    for layer in model.sublayers():
        if type(layer).__name__ == "LayerNorm":
            config["live_norm_epsilon"] = layer._epsilon
    saved = getattr(model, "generation_config", None)
    settings = None if saved is None else saved.to_dict()
    checkpoint = open_state_dict(config["model_type"], config, model.state_dict(), settings)
    return (
        replace(checkpoint, library="transformers", formers="paddle") if of_formers else checkpoint
    )
