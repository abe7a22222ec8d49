"""The options that name tokens (ends, bans and the static prompt), as the engine takes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fast_generation.common import kinds

BANS = ("bad_words_ids", "suppress_sequences", "suppress_tokens", "disable_unk")
"""The engine takes these four as two."""


def to_ids(
    values: dict[str, Any],
    vocab_size: int,
    unk_token_id: int | None,
    token_id: Callable[[str], int] | None,
    encode: Callable[[str], list[int]] | None,
) -> None:
    """Rewrites, in place, the options that the engine takes in another form."""

    def ids(name: str, tokens: list[int | str]) -> list[int]:
        found = []
        for token in tokens:
            if isinstance(token, str):
                if token_id is None:
                    raise TypeError(f"{name} holds {token!r}, and there is no tokenizer; pass ids")
                try:
                    token = token_id(token)
                except KeyError:
                    raise ValueError(
                        f"{name} holds {token!r}, which is not a token of the vocabulary; pass ids"
                    ) from None
            if not 0 <= token < vocab_size:
                raise ValueError(f"{name} holds {token}; ids must be from 0 to {vocab_size - 1}")
            found.append(token)
        return found

    if "eos_token_id" in values:
        values["eos_token_id"] = ids("eos_token_id", values["eos_token_id"])
    # As in transformers, an end token alone is no bad word.
    ends = [[end] for end in values.get("eos_token_id", ())]
    banned = [word for word in values.pop("bad_words_ids", ()) if word not in ends]
    banned += [ids("suppress_sequences", word) for word in values.pop("suppress_sequences", ())]
    if banned:
        values["bad_words_ids"] = banned
    if values.pop("disable_unk", False):
        if unk_token_id is None:
            raise ValueError(
                "disable_unk=True, but the model names no unknown token; pass suppress_tokens"
            )
        values["suppress_tokens"] = [*values.get("suppress_tokens", ()), unk_token_id]
    if "invalid_slices" in values:
        ranges = (range(vocab_size)[part] for part in values["invalid_slices"])
        values["invalid_slices"] = [
            pair
            for span in ranges
            if span
            for pair in (
                [[span.start, span.stop]] if span.step == 1 else ([i, i + 1] for i in span)
            )
        ]
    if isinstance(prompt := values.get("static_prompt"), str):
        if encode is None:
            raise TypeError(
                f"static_prompt is {kinds.show(prompt)}, and there is no tokenizer; pass ids"
            )
        values["static_prompt"] = encode(prompt)
