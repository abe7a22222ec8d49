"""A checkpoint's generation settings, read the way its own library reads them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from fast_generation.common import kinds

LIBRARY_DEFAULTS = {"max_new_tokens": 20, "top_k": 50, "length_penalty": 1.0}

_SHARED = [
    "max_new_tokens",
    "min_new_tokens",
    "num_return_sequences",
    "temperature",
    "top_k",
    "top_p",
    "num_beams",
    "length_penalty",
    "early_stopping",
    "num_beam_groups",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "eos_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
    "decoder_start_token_id",
]
_APPLIED = {
    "transformers": (*_SHARED, "do_sample", "bad_words_ids", "suppress_tokens"),
    "paddlenlp": (*_SHARED, "diversity_rate"),
}

# Settings of transformers that change tokens and that the engine lacks, with their "off" value.
_MISSING_IN_SAMPLING: dict[str, Any] = {
    "min_p": 0,
    "top_h": None,
    "typical_p": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
}
_MISSING: dict[str, Any] = _MISSING_IN_SAMPLING | {
    "begin_suppress_tokens": [],
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "guidance_scale": 1,
    "max_time": None,
    "penalty_alpha": 0,
    "renormalize_logits": False,
    "sequence_bias": None,
    "stop_strings": None,
    "token_healing": False,
    "watermarking_config": None,
}
_ONLY_IN = dict.fromkeys(_MISSING_IN_SAMPLING, "sample") | {
    "penalty_alpha": "greedy",
    "renormalize_logits": "beam",
}


@dataclass(frozen=True)
class Defaults:
    library: str
    options: dict[str, Any]
    """Under the public names."""
    max_total: int | None = None
    min_total: int | None = None
    """transformers' `max_length` and `min_length`, which count the prompt or the start token."""
    missing: dict[str, Any] = field(default_factory=dict)
    rel_len: bool = False
    """The translation Transformer's: each input's length adds to the default `max_new_tokens`."""
    always_forces_bos: bool = False
    """A checkpoint's `forced_bos_token_id` follows only a one-token prompt; a chosen one any."""

    def refuse_missing(self, task: str, waived: set[str]) -> None:
        for name, value in self.missing.items():
            if name not in waived and _ONLY_IN.get(name, task) == task:
                raise ValueError(
                    f"the checkpoint sets {name}={value!r}, which changes its tokens and is not "
                    f"implemented; to generate without it, pass {name}=None, or remove it from the "
                    "model's generation_config.json"
                )


def read_defaults(library: str, saved: Mapping[str, Any], has_encoder: bool) -> Defaults:
    settings = {name: value for name, value in saved.items() if value is not None}
    for name in settings.keys() & {"max_length", "min_length"}:
        settings[name] = kinds.INTEGER.check(f"the checkpoint's {name}", settings[name])
    options: dict[str, Any] = LIBRARY_DEFAULTS | {"beam_rule": library}
    options |= {name: settings[name] for name in _APPLIED[library] if name in settings}
    if has_encoder:
        options.setdefault("decoder_start_token_id", settings.get("bos_token_id"))
    else:
        options.pop("decoder_start_token_id", None)

    if library == "transformers":
        options["diversity_rate"] = settings.get("diversity_penalty")
        return Defaults(
            library,
            options,
            max_total=None if "max_new_tokens" in settings else settings.get("max_length"),
            min_total=None if "min_new_tokens" in settings else settings.get("min_length"),
            missing={
                name: settings[name]
                for name, off in _MISSING.items()
                if settings.get(name, off) != off
            },
        )

    # PaddleNLP's older names count new tokens, and apply where the newer ones are at their default.
    if settings.get("max_length") and options["max_new_tokens"] == 20:
        options["max_new_tokens"] = settings["max_length"]
    if not options.get("min_new_tokens"):
        options["min_new_tokens"] = settings.get("min_length")
    one_beam = "sampling" if settings.get("do_sample") else "greedy_search"
    implied = one_beam if settings.get("num_beams", 1) == 1 else "beam_search"
    options["decode_strategy"] = settings.get("decode_strategy", implied)
    return Defaults(library, options)
