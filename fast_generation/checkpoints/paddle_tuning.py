"""Reads the LoRA adapters and tuned prefixes of PaddleNLP and PaddleFormers, saved or live."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fast_generation.checkpoints.folder import (
    is_formers,
    library_of_config,
    read_config,
    read_weights,
)
from fast_generation.checkpoints.tuning import LoraPair, Tuning, refuse_variants
from fast_generation.checkpoints.weights import Array, Weights
from fast_generation.common import kinds
from fast_generation.common.files import find_file, read_json

LORA_CONFIG, PREFIX_CONFIG = "lora_config.json", "prefix_config.json"
_TRAINERS = ("peft_model.safetensors.index.json", "peft_model.pdparams.index.json")
_LORA_FILES = (*_TRAINERS, "lora_model_state.pdparams", "peft_model.safetensors")
_PREFIX_FILES = (*_TRAINERS, "prefix_model_state.pdparams", "peft_model.safetensors")
WEIGHT_FILES = tuple(dict.fromkeys((*_LORA_FILES, *_PREFIX_FILES)))
_VARIANTS = ("pissa", "loraga", "use_mora", "do_qat", "enable_lora_list")
_FACTORS = ("lora_A", "lora_B", "lora_AB")


def read_lora(folder: Path) -> Tuning:
    settings, name = read_json(folder / LORA_CONFIG), f"the adapter in {folder}"
    refuse_variants(name, settings, _VARIANTS)
    rank = kinds.COUNT.check((f"r of {name}",), settings.get("r", 8))
    alpha = kinds.NUMBER.check((f"lora_alpha of {name}",), settings.get("lora_alpha", 8))
    scale = alpha / (rank**0.5 if settings.get("rslora") else rank)
    weights, pairs = read_weights(folder, _LORA_FILES), {}
    for module in [key.removesuffix(".lora_A") for key in weights if key.endswith(".lora_A")]:
        if f"{module}.lora_B" in weights:
            pairs[f"{module}.weight"] = _take_pair(weights, module, scale)
    config = read_config(path) if (path := find_file(folder, ["config.json"])) else None
    of_formers = is_formers(config or {})
    return Tuning(
        name,
        "transformers" if of_formers else library_of_config(config or {}) or "paddlenlp",
        pairs,
        weights,
        model_config=config,
        folder=folder,
        base=settings.get("base_model_name_or_path"),
        of_formers=of_formers,
    )


def _take_pair(weights: Weights, module: str, scale: float) -> LoraPair:
    left, right = weights.pop(f"{module}.lora_A"), weights.pop(f"{module}.lora_B")
    return LoraPair(left, right, scale, middle=weights.pop(f"{module}.lora_AB", None))


def take_live_pairs(model: Any, weights: Weights) -> dict[str, LoraPair]:
    """Moves the factors of a model's LoRA layers out of its `weights`. Those of a layer that is
    merged or switched off are dropped."""
    pairs = {}
    for module, layer in model.named_sublayers():
        if f"{module}.lora_A" not in weights or not hasattr(layer, "merged"):
            continue
        state = vars(layer)
        # PiSSA sets its factors, and changes the weight, in the layer's first forward pass.
        started = state | {"pissa": state.get("pissa") and not state.get("apply_pissa")}
        refuse_variants(f"the LoRA layer {module}", started, ("pissa",))
        if layer.merged or state.get("disable_lora"):
            for factor in _FACTORS:
                weights.pop(f"{module}.{factor}", None)
        else:
            refuse_variants(f"the LoRA layer {module}", state, ("use_mora", "enable_lora"))
            pairs[f"{module}.weight"] = _take_pair(weights, module, layer.scaling)
    return pairs


def read_prefix(folder: Path) -> Tuning:
    settings, name = read_json(folder / PREFIX_CONFIG), f"the prefix in {folder}"
    weights = read_weights(folder, _PREFIX_FILES)
    return Tuning(name, "paddlenlp", prefix=encode_prefix(name, settings, weights), folder=folder)


def encode_prefix(name: str, settings: Mapping[str, Any], encoder: Weights) -> Array:
    """Runs the prefix's encoder, which is a table and perhaps a network of two layers after it."""

    def count(key: str) -> int:
        return int(kinds.COUNT.check((f"{key} of {name}",), settings.get(key)))

    heads = count("num_attention_heads")
    size = count("hidden_size") // heads
    heads = count("multi_query_group_num") if settings.get("multi_query_group_num") else heads
    shape = count("num_prefix_tokens"), 2 * count("num_hidden_layers"), heads, size
    try:
        values: Array = encoder["0.weight"].read()
        if settings.get("prefix_projection"):
            values = np.tanh(values @ encoder["1.weight"].read() + encoder["1.bias"].read())
            values = values @ encoder["3.weight"].read() + encoder["3.bias"].read()
        return np.array(values).reshape(shape)
    except (KeyError, ValueError) as error:
        raise ValueError(f"the weights of {name} do not fit its config ({error})") from None
