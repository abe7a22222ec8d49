"""The served model, and which options an order gets.

The order's own come first, then the server's, then what the checkpoint states, then OpenAI's.
"""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Mapping
from typing import Any

from fast_generation.common import kinds
from fast_generation.exports import ChosenDefaults, choose_defaults
from fast_generation.exports.defaults import chosen
from fast_generation.generator import Generator
from fast_generation.options.defaults import LIBRARY_DEFAULTS, Defaults
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.serving import limits
from fast_generation.serving.http.errors import ApiError
from fast_generation.serving.http.fields import CompletionRequest

_OPENAI_MAX_TOKENS = 16
_SWITCHES = {"do_sample", "decode_strategy", "return_alternatives"}
_PROBE = "a"


def _by_own_name(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, (_, value) in chosen(options).items()}


def _with_switch(options: Mapping[str, Any], beams_by_default: bool) -> dict[str, Any]:
    """OpenAI has no switch for sampling: a temperature of 0 turns it off, and any other on."""
    own, given = dict(options), _by_own_name(options)
    if greedy := 0 in (own.get("temperature"), own.get("top_p")):
        # The top 0 of the mass is the likeliest token, where the engine would read "off".
        own = {name: own[name] for name in own.keys() - {"top_p", "top_k"}} | {"temperature": 0}
    if given.get("num_beams", 1) != 1 or given.keys() & _SWITCHES:
        return own
    beams = beams_by_default and "num_beams" not in given
    several = given.get("num_return_sequences", 1) != 1 and not beams
    if greedy:
        return own | {"do_sample": several}  # so that n of them are n times the same
    draws = "temperature" in own or own.get("top_p", 1) != 1 or own.get("top_k")
    return own | {"do_sample": True} if draws or several else own


def _with(defaults: Defaults, **options: Any) -> Defaults:
    return dataclasses.replace(defaults, options=defaults.options | options)


class ServedModel:
    def __init__(self, generator: Generator, name: str, options: Mapping[str, Any]) -> None:
        """Refuses `options` that no request could run with."""
        self.name, self.engine, self.layout = name, generator._engine, generator._layout
        if self.layout.tokenizer is None:
            raise ValueError(
                f"{name} has no tokenizer, and a server answers in text; "
                "pass one with --tokenizer, or to load"
            )
        self.tokenizer = self.layout.tokenizer
        self._created = int(time.time())

        own, exported = generator._defaults, isinstance(generator._defaults, ChosenDefaults)
        options = _with_switch(options, own.options.get("num_beams", 1) > 1)
        self.defaults: Defaults = choose_defaults(self.layout, own, options)
        self.waivable = own.missing.keys()
        probe = PreparedCall(self.layout, self.defaults, [_PROBE], {})
        self.engine.submit([probe.row(0)], probe.options).close()

        given, task = _by_own_name(options), probe.options["task"]
        self._beams = task == "beam"
        self._cold = given.get("temperature") == 0
        settled = exported or given.keys() & {*_SWITCHES, "num_beams"}
        if task == "greedy" and self.layout.spec.kind == "decoder" and not settled:
            self.defaults = _with(self.defaults, decode_strategy="sampling")
        unstated = LIBRARY_DEFAULTS["max_new_tokens"]
        stated = (own.max_total, own.options["max_new_tokens"]) != (None, unstated)
        self._has_limit = exported or stated or "max_new_tokens" in given
        self._why_no_chat = self._try_chat()

    def card(self) -> dict[str, Any]:
        return {
            "id": self.name,
            "object": "model",
            "created": self._created,
            "owned_by": "fast-generation",
            "chat": not self._why_no_chat,
        }

    def check_name(self, name: str | None) -> None:
        if name not in (None, self.name, self.name.rstrip("/").rpartition("/")[2]):
            message = f"model is {kinds.show(name)}, but this server has only {self.name!r}"
            raise ApiError(message, "model", status=404, code="model_not_found")

    def request(self, order: CompletionRequest) -> PreparedCall:
        self.check_name(order.model)
        if order.chat and self._why_no_chat:
            raise ApiError(self._why_no_chat, "messages")
        options = self._options_for(order)
        request = PreparedCall(self.layout, self._defaults_for(order), order.prompts, options)
        _add_openai_options(request, order)
        return request

    def _options_for(self, order: CompletionRequest) -> dict[str, Any]:
        waived = self.waivable - self.defaults.missing.keys()
        own = {name: value for name, value in order.options.items() if name not in waived}
        options = _with_switch(own, self._beams)
        # `n` or `top_p` alone does not overrule the server's temperature of 0.
        overruled = _by_own_name(own).keys() & {"temperature", *_SWITCHES}
        if self._cold and options.get("do_sample") and not overruled:
            return _with_switch(own | {"temperature": 0}, self._beams)
        return options

    def _defaults_for(self, order: CompletionRequest) -> Defaults:
        """Where nothing else limits it, a completion has 16 tokens, and a reply all that fit."""
        if self._has_limit:
            return self.defaults
        limit = self.layout.decoder.max_positions if order.chat else _OPENAI_MAX_TOKENS
        if order.chat and (self.defaults.options | order.options).get("truncate") is True:
            limit //= 2  # truncation makes room for the limit
        return _with(self.defaults, max_new_tokens=limit)

    def _try_chat(self) -> str | None:
        """The refusal, if the model takes no messages at all."""
        try:
            self.layout.row("messages", [{"role": "user", "content": _PROBE}])
        except ValueError as error:
            if str(error).endswith("use generate"):
                return str(error).removesuffix("generate") + "/v1/completions"
        return None


def rows_per_prompt(options: Mapping[str, Any]) -> int:
    beams, count = options.get("num_beams", 1), options.get("num_return_sequences", 1)
    return max(beams * count if options["task"] == "alternatives" else max(beams, count), 1)


def _add_openai_options(request: PreparedCall, order: CompletionRequest) -> None:
    options = request.options
    if (rows := rows_per_prompt(options)) > limits.MAX_SEQUENCES_PER_PROMPT:
        name = "num_beams" if options.get("num_beams", 1) > 1 else "num_return_sequences"
        message = f"{name} asks for {kinds.show(rows)} sequences of one prompt"
        raise ApiError(f"{message}; the most is {limits.MAX_SEQUENCES_PER_PROMPT}", name)
    if rows * len(order.prompts) > limits.MAX_SEQUENCES_PER_REQUEST:
        message = f"prompt holds {len(order.prompts)} prompts of {rows} sequences each"
        raise ApiError(
            f"{message}; the most in all is {limits.MAX_SEQUENCES_PER_REQUEST}", "prompt"
        )
    if order.banned:
        if max(order.banned) >= (size := request.layout.decoder.vocab_size):
            message = f"logit_bias holds the id {max(order.banned)}; ids go from 0 to {size - 1}"
            raise ApiError(message, "logit_bias")
        options["suppress_tokens"] = [*options.get("suppress_tokens", ()), *order.banned]
    if order.logprobs is not None:
        if options["task"] not in ("greedy", "sample"):
            message = "logprobs needs greedy search or sampling; pass num_beams=1, or leave it out"
            raise ApiError(message, "logprobs", code="unsupported_parameter")
        options["top_log_probs"] = order.logprobs
