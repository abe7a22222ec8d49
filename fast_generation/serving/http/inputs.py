"""The fields `prompt` and `messages`, as inputs of `Generator.generate`."""

from __future__ import annotations

from typing import Any

from fast_generation.common import kinds
from fast_generation.serving import limits
from fast_generation.serving.http.errors import ApiError

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
# Clients send a reply back as they got it, with these fields empty.
_EMPTY_IN_REPLIES = ("refusal", "annotations", "audio", "function_call", "tool_calls")


def show(value: object) -> str:
    """A field's value, cut short."""
    return str(value).lower() if isinstance(value, bool) else kinds.show(value)


def read_prompts(prompt: Any) -> list[Any]:
    one = isinstance(prompt, str) or (
        isinstance(prompt, list) and prompt and type(prompt[0]) is int
    )
    prompts = [prompt] if one else prompt
    if isinstance(prompts, list) and len(prompts) > limits.MAX_PROMPTS:
        message = f"prompt holds {len(prompts)} prompts; the most is {limits.MAX_PROMPTS}"
        raise ApiError(f"{message}, so send several requests", "prompt")
    if not (isinstance(prompts, list) and prompts) or any(map(kinds.is_conversation, prompts)):
        message = f"prompt is {show(prompt)}; it must be text or a list of ids, or a list of those"
        raise ApiError(message, "prompt")
    return prompts


def read_messages(messages: Any) -> list[dict[str, str]]:
    if not (isinstance(messages, list) and messages):
        example = '[{"role": "user", "content": "Hello"}]'
        raise ApiError(f"messages is {show(messages)}; it must be like {example}", "messages")
    return [_message(f"messages[{index}]", message) for index, message in enumerate(messages)]


def _message(name: str, message: Any) -> dict[str, str]:
    if not isinstance(message, dict):
        raise ApiError(f"{name} is {show(message)}; it must have a role and a content", name)
    role = message.get("role")
    if not isinstance(role, str) or role not in _ROLES:
        roles = ", ".join(_ROLES)
        raise ApiError(f"{name}.role is {show(role)}; it must be one of {roles}", f"{name}.role")
    read = {"role": _ROLES[role]}
    for key, value in message.items():
        if key == "name" and isinstance(value, str):
            read[key] = value
        elif key not in ("role", "content") and (value or key not in ("name", *_EMPTY_IN_REPLIES)):
            field = f"{name}.{key[:100]}"
            raise ApiError(f"{field} is {show(value)}, which this server does not support", field)
    return read | {"content": _text(f"{name}.content", message.get("content"))}


def _text(name: str, content: Any) -> str:
    if isinstance(content, str):
        return content
    if not (isinstance(content, list) and all(map(_is_text_part, content))):
        raise ApiError(f"{name} is {show(content)}; it must be text, or parts of type text", name)
    return "\n".join(part["text"] for part in content)


def _is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str
