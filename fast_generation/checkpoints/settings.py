"""The generation settings that each library's `generate` would take from a checkpoint."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Settings = Mapping[str, Any]

TOKEN_IDS = (
    "bos_token_id",
    "eos_token_id",
    "pad_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
)

_SHARED_DEFAULTS = {
    "max_length": 20,
    "min_length": 0,
    "min_new_tokens": 0,
    "early_stopping": False,
    "temperature": 1.0,
    "top_k": 50,
    "top_p": 1.0,
    "repetition_penalty": 1.0,
    "length_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "num_beams": 1,
    "num_beam_groups": 1,
    "num_return_sequences": 1,
    **dict.fromkeys(TOKEN_IDS),
}
PADDLENLP_DEFAULTS = _SHARED_DEFAULTS | {
    "max_new_tokens": 20,
    "diversity_rate": 0.0,
    "decode_strategy": None,
}
_TRANSFORMERS_DEFAULTS = _SHARED_DEFAULTS | {
    "max_new_tokens": None,
    "do_sample": False,
    "diversity_penalty": 0.0,
    "typical_p": 1.0,
    "renormalize_logits": False,
    "encoder_no_repeat_ngram_size": 0,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "exponential_decay_length_penalty": None,
}


def _changed(settings: Settings, defaults: Settings) -> dict[str, Any]:
    return {
        key: settings[key] for key in defaults if settings.get(key) not in (None, defaults[key])
    }


def transformers_settings(config: Settings, saved: Settings | None) -> dict[str, Any]:
    """Returns the settings in `saved`, the generation_config.json, or else those in the config."""
    if saved is None:
        settings = _changed(config, _TRANSFORMERS_DEFAULTS)
    else:
        settings = {
            key: value
            for key, value in saved.items()
            if value is not None and not key.startswith("_") and key != "transformers_version"
        }
    first_is_bos = (config if saved is None else saved).get("force_bos_token_to_be_generated")
    if first_is_bos and "bos_token_id" in settings:  # BART's older name for it
        settings["forced_bos_token_id"] = settings["bos_token_id"]
    return settings


def paddlenlp_settings(
    config: Settings, saved: Settings | None, from_file: bool = True
) -> dict[str, Any]:
    """Returns the settings in `saved`, the GenerationConfig, unless it only copies the config.

    A live GenerationConfig holds every default. A file holds only what its author chose.
    """
    if saved is None or saved.get("_from_model_config"):
        settings = _changed(config, PADDLENLP_DEFAULTS)
    else:
        inherited = {key: PADDLENLP_DEFAULTS[key] for key in (*TOKEN_IDS, "no_repeat_ngram_size")}
        unset = {key: value for key, value in inherited.items() if saved.get(key) is None}
        settings = _changed(config, unset) | _changed(saved, PADDLENLP_DEFAULTS)
        if saved.get("do_sample") and "num_beams" not in settings:
            settings.setdefault("decode_strategy", "sampling")
    for old, new in (("max_length", "max_new_tokens"), ("min_length", "min_new_tokens")):
        if new in settings or settings.get(old) == 0:
            settings.pop(old, None)
    if from_file and saved and saved.get("max_new_tokens") and not saved.get("_from_model_config"):
        settings.setdefault("max_new_tokens", saved["max_new_tokens"])
    return settings
