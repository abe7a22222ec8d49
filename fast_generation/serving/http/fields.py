"""A request's JSON body as a `CompletionRequest`. Each field is honoured or refused by name."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from fast_generation.common import kinds
from fast_generation.options.definition import NAMES
from fast_generation.options.foreign import WAIVABLE, advice_for
from fast_generation.serving import limits
from fast_generation.serving.http.errors import ApiError
from fast_generation.serving.http.inputs import read_messages, read_prompts, show

_SHARED = ("model", "max_tokens", "n", "stream", "stream_options", "logprobs", "logit_bias")
_FOR_CHAT = ("messages", "max_completion_tokens", "top_logprobs")
_FOR_TEXT = ("prompt", "best_of", "echo")
# `max_tokens` and `n` are aliases too, but here they follow OpenAI's rules, as with `best_of`.
_OPTIONS = {name for name, option in NAMES.items() if option.kind.parse} - set(_SHARED)
# For these null means "the default", as in OpenAI's API. For our other options it can mean "off".
_OPENAI_OPTIONS = ("temperature", "top_p", "seed", "stop")

# Labels and hints, which change no answer at OpenAI either.
_WITHOUT_EFFECT = (
    "user",
    "metadata",
    "safety_identifier",
    "service_tier",
    "parallel_tool_calls",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
)
# Features that the server lacks, each with the values that turn it off.
_CANNOT: dict[str, tuple[object, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "suffix": ("",),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "reasoning_effort": ("none",),
    "verbosity": ("medium",),
    "audio": (),
    "moderation": (),
    "web_search_options": (),
}


@dataclass
class CompletionRequest:
    """A request to either endpoint, read and checked."""

    chat: bool
    model: str | None = None
    prompts: list[Any] = field(default_factory=list)
    options: dict[str, Any] = field(default_factory=dict)
    """Keywords of `Generator.generate`."""
    spellings: dict[str, str] = field(default_factory=dict)
    """Maps an option's name to the OpenAI field that set it."""
    best: int | None = None
    """With `best_of`, how many of each prompt's sequences to return."""
    banned: list[int] = field(default_factory=list)
    """The ids that `logit_bias` bans, in addition to those that the options ban."""
    prediction: str = ""
    logprobs: int | None = None
    echo: bool = False
    stream: bool = False
    include_usage: bool = False


def read_request(body: bytes, chat: bool) -> CompletionRequest:
    fields = _parse(body)
    _check_names(fields, chat)
    request = CompletionRequest(chat)
    request.model = _read(fields, "model", kinds.TEXT)
    if (needed := "messages" if chat else "prompt") not in fields:
        raise ApiError(f"{needed} is missing", needed, code="missing_required_parameter")
    request.prompts = [read_messages(fields[needed])] if chat else read_prompts(fields[needed])
    _read_options(fields, request)
    _read_streaming(fields, request)
    _read_counts(fields, request)
    _read_logprobs(fields, request)
    _read_bias(fields.get("logit_bias"), request)
    return request


def _parse(body: bytes) -> dict[str, Any]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError) as error:
        raise ApiError(f"the body is not valid JSON: {error}", code="invalid_json") from None
    if not isinstance(fields, dict):
        raise ApiError(f"the body is {show(fields)}; it must be a JSON object", code="invalid_json")
    return fields


def _check_names(fields: dict[str, Any], chat: bool) -> None:
    own, foreign = (_FOR_CHAT, _FOR_TEXT) if chat else (_FOR_TEXT, _FOR_CHAT)
    known = {*_SHARED, *own, *_OPTIONS, *_WITHOUT_EFFECT, *_CANNOT}
    for name, value in fields.items():
        if name not in known and not (name in WAIVABLE and value is None):
            advice = advice_for(name, known) or "leave it out"
            if name in foreign:
                advice = f"it belongs to /v1/{'' if chat else 'chat/'}completions"
            message = f"{name[:100]} is not a field of this request; {advice}"
            raise ApiError(message, name[:100], code="unknown_parameter")
        if name in _CANNOT and value is not None and value not in _CANNOT[name]:
            advice = "use repetition_penalty" if name.endswith("_penalty") else "leave it out"
            message = f"{name} is {show(value)}, which this server does not support; {advice}"
            raise ApiError(message, name, code="unsupported_parameter")


def _read(fields: dict[str, Any], name: str, kind: kinds.Kind) -> Any:
    try:
        return None if fields.get(name) is None else kind.convert(fields[name])
    except (TypeError, ValueError, OverflowError):
        expected = "true or false" if kind is kinds.SWITCH else kind.description
        raise ApiError(f"{name} is {show(fields[name])}; it must be {expected}", name) from None


def _read_within(fields: dict[str, Any], name: str, kind: kinds.Kind, low: int, high: int) -> Any:
    if (value := _read(fields, name, kind)) is not None and not low <= value <= high:
        raise ApiError(f"{name} is {show(value)}; it must be from {low} to {high}", name)
    return value


def _read_options(fields: dict[str, Any], request: CompletionRequest) -> None:
    _read_within(fields, "temperature", kinds.NUMBER, 0, 2)
    _read_within(fields, "top_p", kinds.NUMBER, 0, 1)
    for name, value in fields.items():
        unset = value is None and name in _OPENAI_OPTIONS
        if (name in _OPTIONS or name in WAIVABLE) and not unset and name != "prediction":
            _check_size(name, value)
            request.options[name] = value
    request.prediction = _predicted_text(fields.get("prediction"))
    if fields.get("stop") == "":
        request.options["stop"] = []


def _predicted_text(prediction: Any) -> str:
    """The text of OpenAI's object. It cannot change the answer, so other shapes are let pass."""
    content = prediction.get("content") if isinstance(prediction, dict) else prediction
    parts = content if isinstance(content, list) else [{"text": content}]
    texts = (part.get("text") for part in parts if isinstance(part, dict))
    return "".join(t for t in texts if isinstance(t, str)).encode(errors="replace").decode()


def _check_size(name: str, value: Any) -> None:
    entries = value if isinstance(value, list) else ()
    count = sum(len(entry) if isinstance(entry, list) else 1 for entry in entries)
    if count > limits.MAX_OPTION_ENTRIES:
        raise ApiError(f"{name} has {count} entries; the most is {limits.MAX_OPTION_ENTRIES}", name)


def _set(request: CompletionRequest, option: str, name: str, value: int | None) -> None:
    """Sets one of our options from OpenAI's field `name`."""
    if value is None:
        return
    for keyword in (option, *NAMES[option].aliases):
        if (other := request.options.pop(keyword, None)) not in (None, value):
            spelled = request.spellings.get(keyword, keyword)
            both = f"{name} is {value} and {spelled} is {show(other)}"
            raise ApiError(f"{both}, but they mean the same; pass one of them", name)
    request.options[option], request.spellings[option] = value, name


def _read_counts(fields: dict[str, Any], request: CompletionRequest) -> None:
    for name in ("max_tokens", "max_completion_tokens"):
        _set(request, "max_new_tokens", name, _read(fields, name, kinds.INTEGER))
    n, best_of = (
        _read_within(fields, name, kinds.INTEGER, 1, limits.MAX_SEQUENCES_PER_PROMPT)
        for name in ("n", "best_of")
    )
    if best_of in (None, n or 1):
        _set(request, "num_return_sequences", "n", n)
        return
    if best_of < (n or 1):
        raise ApiError(f"best_of is {best_of}; it must be at least n, which is {n}", "best_of")
    if request.stream:
        raise ApiError("best_of knows its choice only at the end; leave out stream", "best_of")
    _set(request, "num_return_sequences", "best_of", best_of)
    request.best, request.options["return_scores"] = n or 1, True


def _read_streaming(fields: dict[str, Any], request: CompletionRequest) -> None:
    request.stream = bool(_read(fields, "stream", kinds.SWITCH))
    if (settings := fields.get("stream_options")) is None:
        return
    if (
        not isinstance(settings, dict)
        or settings.keys() - {"include_usage", "include_obfuscation"}
        or settings.get("include_obfuscation")
    ):
        message = f"stream_options is {show(settings)}; only include_usage can be turned on"
        raise ApiError(message, "stream_options")
    request.include_usage = bool(_read(settings, "include_usage", kinds.SWITCH))


def _read_logprobs(fields: dict[str, Any], request: CompletionRequest) -> None:
    if request.chat:
        count = _read_within(fields, "top_logprobs", kinds.INTEGER, 0, limits.MAX_LOGPROBS)
        if _read(fields, "logprobs", kinds.SWITCH):
            request.logprobs = count or 0
        elif count:
            raise ApiError(f"top_logprobs is {count}, so logprobs must be true", "top_logprobs")
    elif fields.get("logprobs") is not False:
        request.logprobs = _read_within(fields, "logprobs", kinds.INTEGER, 0, limits.MAX_LOGPROBS)
    request.echo = bool(_read(fields, "echo", kinds.SWITCH))
    if request.echo and request.logprobs is not None:
        message = "echo with logprobs is not supported: only new tokens get them; leave out one"
        raise ApiError(message, "echo", code="unsupported_parameter")


def _read_bias(bias: Any, request: CompletionRequest) -> None:
    if bias is None:
        return
    if not isinstance(bias, dict) or not all(
        key.isdecimal() and len(key) < 10 and value in (0, -100) for key, value in bias.items()
    ):
        message = f'logit_bias is {show(bias)}; it can only ban ids, as in {{"50256": -100}}'
        raise ApiError(message, "logit_bias", code="unsupported_parameter")
    request.banned = [int(key) for key, value in bias.items() if value]
