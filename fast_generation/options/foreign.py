"""Names that other libraries have and this one lacks, and what to tell whoever passes one."""

from __future__ import annotations

import difflib
from typing import Any

from fast_generation.options.definition import NAMES, OPTIONS

UNSUPPORTED: dict[str, tuple[Any, str | None]] = {
    "min_p": (0, "sample"),
    "top_h": (None, "sample"),
    "typical_p": (1, "sample"),
    "epsilon_cutoff": (0, "sample"),
    "eta_cutoff": (0, "sample"),
    "penalty_alpha": (0, "greedy"),
    "renormalize_logits": (False, "beam"),
    "begin_suppress_tokens": ([], None),
    "encoder_no_repeat_ngram_size": (0, None),
    "encoder_repetition_penalty": (1, None),
    "guidance_scale": (1, None),
    "token_healing": (False, None),
    **dict.fromkeys(("constraints", "dola_layers", "force_words_ids", "max_time"), (None, None)),
    **dict.fromkeys(("exponential_decay_length_penalty", "sequence_bias"), (None, None)),
    **dict.fromkeys(("stop_strings", "watermarking_config"), (None, None)),
}
"""Settings of transformers that change tokens: each one's "off" value, and its search, if any."""


def advice_for(keyword: str) -> str:
    if keyword == "pad_token_id":
        return "inputs and results are unpadded, so leave it out"
    close = difflib.get_close_matches(keyword, NAMES, n=1)
    return f"did you mean {close[0]}?" if close else f"known: {', '.join(OPTIONS)}"
