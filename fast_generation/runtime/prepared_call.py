"""One call of `generate` or `stream`: its options and inputs, checked and ready for the engine."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

from fast_generation.common import kinds, limits
from fast_generation.engine import Input
from fast_generation.options.defaults import Defaults
from fast_generation.options.resolve import NAMES, by_name, resolve
from fast_generation.runtime.prompt_encoder import PromptEncoder, per_input

# transformers reads None as "off", even where the checkpoint sets one of these.
_OFF_WITH_NONE = [
    "top_k",
    "top_p",
    "temperature",
    "repetition_penalty",
    "no_repeat_ngram_size",
    "bad_words_ids",
    "suppress_tokens",
    "eos_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
]
_POSITION_STYLES = ("continuous", "relative")


def _seeds(seed: Any, count: int) -> Sequence[int]:
    limits.check("seed", kinds.entries(seed), "entries", max(count, limits.ENTRIES))
    if isinstance(seed := kinds.plain(seed), list):
        if len(seed) != count:
            raise ValueError(f"seed has {len(seed)} entries for {count} inputs; pass one for each")
        return [kinds.INTEGER.check(f"seed[{i}]", value) for i, value in enumerate(seed)]
    first = secrets.randbits(63) if seed is None else kinds.INTEGER.check("seed", seed)
    return range(first, first + count)


class PreparedCall:
    def __init__(
        self,
        layout: PromptEncoder,
        defaults: Defaults,
        inputs: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> None:
        self.layout, self.inputs = layout, inputs
        tokenizer = layout.tokenizer
        unset = {name for name, value in keywords.items() if value is None}
        keywords = {k: v for k, v in keywords.items() if k not in unset & defaults.missing.keys()}
        given = by_name(keywords)
        settings = dict(defaults.options)
        if defaults.library == "transformers":
            off = {NAMES[name].name for name in unset & NAMES.keys()}
            settings |= dict.fromkeys(off.intersection(_OFF_WITH_NONE))
        # Both libraries force a first token only after a sequence of length 1.
        self.after_one_token = None
        if layout.spec.encoder is None and not defaults.always_forces_bos:
            self.after_one_token = settings.pop("forced_bos_token_id", None)

        resolved = resolve(
            keywords,
            settings,
            vocab_size=layout.decoder.vocab_size,
            unk_token_id=tokenizer.special_id("unk_token") if tokenizer else None,
            token_id=tokenizer.token_id if tokenizer else None,
            encode=self._encode_static if tokenizer else None,
        )
        self.options, self.rest, self.bans = resolved.engine, resolved.rest, resolved.bans
        defaults.refuse_missing(self.options["task"], unset)
        self._check_rest()

        self.spellings = {name: keyword for name, (keyword, _) in given.items()}
        self.default_limit = "max_new_tokens" not in given
        self._counts_prompt = self.default_limit and defaults.library == "transformers"
        self._adds_source = self.default_limit and defaults.rel_len
        self._max_total = defaults.max_total if self.default_limit else None
        self._min_total = defaults.min_total if "min_new_tokens" not in given else None
        self.options["clamp_to_positions"] = self.default_limit
        if defaults.library == "paddlenlp" and self.options["task"] == "sample":
            self.options["top_p_of_whole_mass"] = True
        self._seeds = _seeds(self.rest.get("seed"), len(inputs))
        self._prefixes = per_input("prefix", self.rest.get("prefix"), len(inputs))
        self._titles = per_input("title", self.rest.get("title"), len(inputs))

    def row(self, index: int) -> Input:
        static = len(self.options.get("static_prompt", ()))
        reserved = static + (1 if self._max_total else self.options["max_new_tokens"])
        row = self.layout.row(
            f"input {index}",
            self.inputs[index],
            self.layout.token_limit(self.rest.get("truncate"), reserved),
            framed=not static,
            title=self._titles[index],
            position_style=self.rest.get("position_style", "continuous"),
        )
        counted = 1 if self.layout.spec.encoder else static + len(row.tokens)
        if self._max_total is not None and counted >= self._max_total:
            raise ValueError(
                f"input {index} has {counted} tokens, and the checkpoint's max_length of "
                f"{self._max_total} counts them; pass max_new_tokens"
            )
        row = dataclasses.replace(
            row,
            prefix=self._prefix(index, counted),
            seed=self._seeds[index],
            max_new_tokens=self._own_limit(counted, len(row.tokens)),
            min_new_tokens=max(self._min_total - counted, 0) if self._min_total else None,
        )
        return self._count_prompt(index, row) if self.rest.get("include_prompt_in_result") else row

    def lead(self, row: Input) -> Sequence[int]:
        """The ids that a result shows in front of the new ones."""
        if not self.rest.get("include_prompt_in_result"):
            return ()
        tokenizer = self.layout.tokenizer
        starts = tokenizer is not None and row.tokens[0] == tokenizer.special_id("bos_token")
        return row.tokens[1:] if starts else row.tokens

    def _count_prompt(self, index: int, row: Input) -> Input:
        """CTranslate2's limits count an included prompt, from its second token on."""
        counted = max(len(row.tokens) - 1, 0)
        if "max_length" in self.spellings.values():
            if 0 < (limit := self.options["max_new_tokens"]) <= counted:
                raise ValueError(
                    f"max_length is {limit}, and with include_prompt_in_result it counts {counted} "
                    f"tokens of input {index}; raise it, or count only new tokens"
                )
            row = dataclasses.replace(row, max_new_tokens=limit - counted)
        if "min_length" in self.spellings.values():
            least = max(self.options["min_new_tokens"] - counted, 0)
            row = dataclasses.replace(row, min_new_tokens=least)
        return row

    def _own_limit(self, counted: int, length: int) -> int | None:
        """A default limit that depends on the input."""
        if self._adds_source:
            return int(self.options["max_new_tokens"]) + length
        if not self._counts_prompt:
            return None
        # transformers keeps even the last token in the position table.
        total = self._max_total or counted + self.options["max_new_tokens"]
        return max(min(total, self.layout.decoder.max_positions) - counted, 1)

    def _prefix(self, index: int, counted: int) -> list[int]:
        first = self.options.get("forced_bos_token_id")
        if first is None and counted == 1:
            first = self.after_one_token
        head = [] if first is None else [first]
        if (prefix := self._prefixes[index]) is None:
            return head if self.after_one_token is not None else []
        return self.layout.continuation(f"the prefix of input {index}", prefix, head)

    def _encode_static(self, text: str) -> list[int]:
        head = self.layout.need_tokenizer("static_prompt", text).head
        return [*head, *self.layout.continuation("static_prompt", text, target=False)]

    def _check_rest(self) -> None:
        """Refuses what this model or this search cannot honour."""
        rest, layout = self.options | self.rest, self.layout
        if rest.get("stop"):
            layout.need_tokenizer("stop", rest["stop"])
            limits.check("stop", len(rest["stop"]), "strings", limits.STOP_STRINGS)
            longest = max(map(len, rest["stop"]))
            limits.check("a string in stop", longest, "characters", limits.STOP_CHARACTERS)
        if rest.get("position_style", "continuous") not in _POSITION_STYLES:
            raise ValueError(
                f"position_style is {rest['position_style']!r}; "
                f"it must be one of {list(_POSITION_STYLES)}"
            )
        prefix_lm = layout.spec.kind == "prefix_lm"
        for name, works, user in (
            ("title", prefix_lm and not layout.dialogue, "UNIMO models"),
            ("position_style", prefix_lm and layout.dialogue, "PLATO models"),
            ("include_prompt_in_result", layout.spec.kind == "decoder", "decoder-only models"),
            ("decoder_start_token_id", layout.spec.encoder is not None, "encoder-decoders"),
            ("callback", self.options["task"] in ("greedy", "sample"), "greedy search or sampling"),
        ):
            if rest.get(name, False) is not False and not works:
                raise ValueError(f"{name}={kinds.show(rest[name])} applies only to {user}")
