"""Converts a Hugging Face checkpoint to a PaddleNLP model.

The adapters map both onto the engine's tensor names, which pairs each tensor with its parameter.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Hashable
from dataclasses import asdict
from typing import Any

import numpy as np

from fast_generation.checkpoints import Checkpoint, open_checkpoint
from fast_generation.checkpoints.settings import PADDLENLP_DEFAULTS, TOKEN_IDS
from fast_generation.checkpoints.weights import Array, guarded
from fast_generation.errors import blamed_on
from fast_generation.models import describe
from fast_generation.models.assembly import check, find_ties, read_stored, refuse_unless_finite
from fast_generation.models.blueprint import Blueprint
from fast_generation.spec import Spec, Stack

Arguments = dict[str, Any]


def _decoder_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    return {
        "hidden_size": spec.hidden_size,
        "num_attention_heads": stack.heads,
        "num_hidden_layers": stack.layers,
        "intermediate_size": stack.ffn_size,
        "max_position_embeddings": stack.max_positions,
        "hidden_act": stack.activation.removesuffix("_tanh"),
    }


def _opt_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    return _decoder_arguments(config, spec, stack) | {
        "word_embed_proj_dim": spec.embedding_size,
        "normalize_before": stack.norm_placement == "pre",
    }


def _gptj_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    shared = ("n_embd", "n_head", "n_layer", "n_inner", "n_positions", "layer_norm_epsilon")
    return {key: config[key] for key in shared if key in config} | {
        "rotary_dim": stack.rotary_size,
        "activation_function": stack.activation.replace("_tanh", "_new"),
    }


def _llama_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    arguments = _decoder_arguments(config, spec, stack) | {
        "num_key_value_heads": stack.kv_heads,
        "rms_norm_eps": stack.norm_epsilon,
        "rope_theta": rope.get("rope_theta", config.get("rope_theta", 10000.0)),
        "rope_scaling": rope if rope.get("rope_type") == "llama3" else None,
        "tie_word_embeddings": config.get("tie_word_embeddings", False),
    }
    if rope.get("rope_type", rope.get("type")) == "linear":
        arguments |= {"rope_scaling_type": "linear", "rope_scaling_factor": rope["factor"]}
    return arguments


def _bart_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    sizes = ("_layers", "_attention_heads", "_ffn_dim", "d_model", "max_position_embeddings")
    return {key: value for key, value in config.items() if key.endswith(sizes)} | {
        "activation_function": stack.activation.removesuffix("_tanh"),
        "scale_embedding": stack.embedding_scale != 1,
    }


def _t5_arguments(config: Arguments, spec: Spec, stack: Stack) -> Arguments:
    sizes = ("d_model", "d_kv", "d_ff", "num_heads", "num_layers", "relative_attention_num_buckets")
    gate = "gated-silu" if stack.activation == "silu" else "gated-gelu"
    return {key: config[key] for key in sizes if key in config} | {
        "num_decoder_layers": stack.layers,
        "layer_norm_epsilon": stack.norm_epsilon,
        "feed_forward_proj": gate if stack.gated else "relu",
        "tie_word_embeddings": spec.head_scale != 1,
    }


_CLASSES: dict[str, tuple[str, Callable[[Arguments, Spec, Stack], Arguments]]] = {
    "gpt2": ("GPTLMHeadModel", _decoder_arguments),
    "opt": ("OPTForCausalLM", _opt_arguments),
    "gptj": ("GPTJForCausalLM", _gptj_arguments),
    "codegen": ("CodeGenForCausalLM", _gptj_arguments),
    "llama": ("LlamaForCausalLM", _llama_arguments),
    "qwen2": ("Qwen2ForCausalLM", _llama_arguments),
    "bart": ("BartForConditionalGeneration", _bart_arguments),
    "mbart": ("MBartForConditionalGeneration", _bart_arguments),
    "pegasus": ("PegasusForConditionalGeneration", _bart_arguments),
    "t5": ("T5ForConditionalGeneration", _t5_arguments),
}


def make_runnable(model: Any) -> None:
    """Fixes what keeps some of PaddleNLP's own classes from running. No result changes."""
    from paddlenlp.transformers import OPTForCausalLM

    # Paddle 3 takes only booleans as a condition, and PaddleNLP 2.8 gives it floats.
    for layer in model.sublayers():
        mask = {"GPTJAttention": "bias", "CodeGenAttention": "causal_mask"}.get(
            type(layer).__name__
        )
        if mask:
            setattr(layer, mask, getattr(layer, mask).astype("bool"))
    if type(model).__name__ in ("LlamaForCausalLM", "Qwen2ForCausalLM"):
        flat_mask = OPTForCausalLM.prepare_attention_mask_for_generation
        model.prepare_attention_mask_for_generation = flat_mask
    if isinstance(model, OPTForCausalLM):
        embedding = model.opt.embeddings.word_embeddings.weight
        if embedding.shape != model.lm_head.decoder_weight.shape:
            model.lm_head.decoder_weight = embedding


def _generation_settings(checkpoint: Checkpoint, spec: Spec) -> Arguments:
    given = checkpoint.generation_config
    settings = {key: value for key, value in given.items() if key in PADDLENLP_DEFAULTS}
    # PaddleNLP's lengths count new tokens. Under these names, a caller's limit of either name wins.
    for old, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if new in settings:
            settings[old] = settings.pop(new)
        elif old in settings and spec.encoder:
            settings[old] = max(settings[old] - 1, 0)
    if given.get("do_sample"):
        settings["decode_strategy"] = "sampling"
    if settings.get("early_stopping") == "never":
        settings["early_stopping"] = False
    if "diversity_penalty" in given:
        settings["diversity_rate"] = given["diversity_penalty"]
    return settings


def _traits(model: Blueprint) -> dict[str, object]:
    """Everything but the weights that decides a model's logits."""
    traits = asdict(model.spec)
    for side in ("encoder", "decoder"):
        stack = traits.pop(side) or {}
        traits |= {f"{side}.{key}": stack[key] for key in stack if key != "max_positions"}
    frequencies = model.computed.get("decoder.rotary_frequencies")
    return traits | {"rotary frequencies": None if frequencies is None else frequencies().tolist()}


def _source_name(source: Blueprint, name: str) -> tuple[str, int | None]:
    """The source's name for a tensor, and which third of it is meant where it is fused."""
    for third, role in enumerate("qkv"):
        fused = name.replace(f".attention.{role}.", ".attention.qkv.")
        if fused != name and fused in source.stored:
            return fused, third
    return name, None


def _values(source: Blueprint, name: str, shape: tuple[int, ...]) -> Array:
    """Reads a tensor, and a matrix as [inputs, outputs]. A bias that the source lacks is zero."""
    name, third = _source_name(source, name)
    if name not in source.stored:
        return source.computed[name]() if name in source.computed else np.zeros(shape)
    source.weights[source.stored[name].key].release()  # the pages of the tensors before it
    values = read_stored(source, name)
    return values if third is None else np.split(values, 3, axis=-1)[third]


def _differences(source: Blueprint, target: Blueprint) -> list[str]:
    ours, theirs = _traits(source), _traits(target)
    found = [f"{key} is {ours[key]}, not {theirs[key]}" for key in ours if ours[key] != theirs[key]]
    wanted = {_source_name(source, name)[0] for name in target.stored}
    found += [f"it has {source.stored[name].key}" for name in source.stored if name not in wanted]
    given = source.stored.keys() | source.computed.keys()
    found += [f"it lacks {name}" for name in sorted(wanted - given) if not name.endswith(".bias")]
    ties = find_ties(source)
    owners: dict[Hashable, str] = {}
    for name, stored in target.stored.items():
        owner = owners.setdefault(target.weights[stored.key].identity, name)
        if ties.get(name, name) != ties.get(owner, owner):
            found.append(f"{name} is not tied to {owner}")
    return found


@blamed_on(option="source", code="invalid_source")
def load_paddle(source: str | os.PathLike[str]) -> Any:
    """A Hugging Face checkpoint (hub name or folder) as a float32 PaddleNLP model in eval mode.

    The model has the checkpoint's token ids and generation settings. A checkpoint that PaddleNLP's
    class cannot compute exactly is refused.
    """
    checkpoint = open_checkpoint(source)
    if checkpoint.conventions != "transformers":
        raise ValueError(
            "source is a PaddleNLP model already; it must be a Hugging Face checkpoint. "
            "Use the model class's from_pretrained, or fast_generation.load"
        )
    if checkpoint.tuning:
        raise ValueError(
            f"source has {checkpoint.tuning.name}, which a PaddleNLP model has no place for; "
            "merge it with its own library, or use fast_generation.load"
        )
    import zlib  # noqa: F401  Paddle 2.6 crashes if its own zlib loads first.

    from paddlenlp import transformers as nlp
    from paddlenlp.generation import GenerationConfig
    from paddlenlp.transformers.model_utils import dtype_guard, no_init_weights

    known = {family: entry for family, entry in _CLASSES.items() if hasattr(nlp, entry[0])}
    if checkpoint.family not in known:
        raise ValueError(
            f"model_type is {checkpoint.family!r}, for which the installed PaddleNLP has no class; "
            f"it must be one of {', '.join(sorted(known))}"
        )
    class_name, arguments = known[checkpoint.family]
    model_class, blueprint = getattr(nlp, class_name), describe(checkpoint)
    check(blueprint)
    with guarded(checkpoint.weights):
        refuse_unless_finite(blueprint, blueprint.stored)
    spec, stack = blueprint.spec, blueprint.stack("decoder")
    settings = _generation_settings(checkpoint, spec)
    token_ids = {key: settings.get(key, checkpoint.config.get(key)) for key in TOKEN_IDS}
    if token_ids["pad_token_id"] is None:  # as transformers does; PaddleNLP's default is a word
        ends = token_ids["eos_token_id"]
        token_ids["pad_token_id"] = ends[0] if isinstance(ends, list) else ends
    with dtype_guard("float32"), no_init_weights():
        config = arguments(checkpoint.config, spec, stack) | {"vocab_size": stack.vocab_size}
        model = model_class(model_class.config_class(**config, **token_ids))
    make_runnable(model)
    model.generation_config = GenerationConfig(**(settings | token_ids))

    target, parameters = describe(open_checkpoint(model)), model.state_dict()
    with guarded(checkpoint.weights):
        if differences := _differences(blueprint, target):
            raise ValueError(
                f"PaddleNLP's {class_name} cannot compute {source}: {'; '.join(differences[:3])}. "
                "fast_generation.load can"
            )
        for name, stored in target.stored.items():
            values = _values(blueprint, name, stored.shape)
            values = values.T if stored.transposed else values
            parameters[stored.key].set_value(np.require(values, np.float32, ["C", "ALIGNED"]))
    model.eval()
    return model
