"""The keys and values of a request and of its reply."""

from __future__ import annotations

import ast
import json
from collections.abc import Mapping, Sequence
from typing import Any

from fast_generation.common import kinds
from fast_generation.errors import InvalidValueError
from fast_generation.options import tokens
from fast_generation.results import Result, to_json

_KEYS = ("text", "inputs", "options")
_PROFILE = "pipeline.profile"  # what PipelineClient adds for profile=True
_ARRAY = "array("


def read_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Turns a request's fields into the keywords of `Generator.generate`, including `inputs`."""
    for key in fields:
        if key not in (*_KEYS, _PROFILE):
            raise InvalidValueError(
                f"the request has the key {kinds.show(key)}; it may have text or inputs, "
                'and options, which is JSON such as {"num_beams": 4}',
                option=key,
                code="unknown_option",
            )
    if ("text" in fields) == ("inputs" in fields):
        message = "a request must have either text (one prompt) or inputs (a list of them)"
        raise InvalidValueError(message, option="inputs")
    inputs = [fields["text"]] if "text" in fields else _inputs(fields["inputs"])
    options = _json("options", fields.get("options", "{}"))
    if not isinstance(options, dict) or "inputs" in options:
        raise InvalidValueError(
            f"options is {kinds.show(options)}; it must hold options by name, "
            'such as {"num_beams": 4}',
            option="options",
        )
    return {"inputs": inputs, **tokens.from_json(options)}


def write_fields(request: Mapping[str, Any], results: Sequence[Result]) -> dict[str, str]:
    fields = {"results": f"[{', '.join(map(to_json, results))}]"}
    if "text" in request and len(results) == 1 and results[0].text is not None:
        return {"text": results[0].text} | fields
    return fields


def _inputs(value: Any) -> Any:
    if not isinstance(value, str):
        return value  # a tensor of ids
    return _array(value) if value.startswith(_ARRAY) else _json("inputs", value)


def _json(key: str, value: Any) -> Any:
    try:
        return json.loads(value)
    except (ValueError, TypeError, RecursionError) as error:
        message = f"{key} is {kinds.show(value)}, which is not JSON: {error}"
        raise InvalidValueError(message, option=key) from None


def _array(text: str) -> Any:
    """Parses the `repr` of an array, which is how PipelineClient sends a list. No code is run."""
    try:
        items = ast.literal_eval(text[len(_ARRAY) : text.rindex("]") + 1])
        return [item.decode() if isinstance(item, bytes) else item for item in items]
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        message = f"inputs is {kinds.show(text)}, which is no array of texts or ids"
        raise InvalidValueError(message, option="inputs") from None
