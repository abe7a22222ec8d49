"""A checkpoint's chat template, run in Jinja's sandbox."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from fast_generation.common.files import LARGEST_SETTINGS
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.text.base import Tokenizer

Messages = Sequence[Mapping[str, Any]]


class _GenerationTag(jinja2.ext.Extension):
    """The {% generation %} tag, which marks replies for training and changes no text."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


@functools.lru_cache(16)
def _compile(source: str, library: str) -> jinja2.Template:
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=library == "paddlenlp",
        extensions=[_GenerationTag, jinja2.ext.loopcontrols],
    )
    sandbox.filters["tojson"] = functools.partial(json.dumps, ensure_ascii=False)
    sandbox.globals["raise_exception"] = _refuse
    sandbox.globals["strftime_now"] = lambda pattern: datetime.now().strftime(pattern)
    return sandbox.from_string(source)


def _template(tokenizer: Tokenizer) -> Any:
    files = tokenizer.files
    if files.find("chat_template.jinja"):
        return files.text("chat_template.jinja", LARGEST_SETTINGS)
    template = files.config.get("chat_template") or files.json("chat_template.json")
    if isinstance(template, list):
        return {entry["name"]: entry["template"] for entry in template}.get("default")
    if isinstance(template, dict):
        return template.get("chat_template", template)
    return vars(template) if hasattr(template, "conversation") else template


def _render_turns(template: Mapping[str, Any], messages: Messages) -> str:
    """Renders PaddleNLP's older form, with templates for the system, a past turn and the query."""
    roles = [message["role"] for message in messages]
    if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
        _refuse(f"it takes user and assistant in turn, ending with user, and got {roles}")
    *past, query = (message["content"] for message in messages)
    turns = len(past) // 2
    if turns and not template.get("conversation"):
        _refuse("it takes one message only")

    def fill(source: str, **values: object) -> str:
        return _compile(source, "paddlenlp").render(length=turns + 1, is_training=False, **values)

    text = fill(template.get("system") or "")
    for index in range(turns):
        turn = {"user": past[2 * index], "bot": past[2 * index + 1], "index": index}
        for source in template["conversation"]:
            text += fill(source, is_first=index == 0, is_last=False, **turn)
    return text + fill(template.get("query") or "{{query}}", query=query, index=turns)


def render(tokenizer: Tokenizer, messages: Messages) -> str:
    """Renders the prompt that asks for the assistant's next message."""
    if not (template := _template(tokenizer)):
        message = " need a chat template, and this model has none; use generate"
        raise InvalidValueError(OptionName("messages"), message, code="no_chat")
    try:
        if isinstance(template, dict):
            return _render_turns(template, messages)
        if isinstance(template, str):
            template = _compile(template, tokenizer.files.library)
        return str(
            template.render(messages=messages, add_generation_prompt=True, **tokenizer.special)
        )
    except Exception as error:  # a template is a program, and can raise anything
        message = f"the model's chat template failed on messages: {error}"
        raise InvalidValueError(message, option="messages") from None
