"""The command's inputs: texts from the command line, a prompt a line, or JSON Lines."""

from __future__ import annotations

import json
import re
import sys
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from fast_generation.options import NAMES

_INPUT_KEYS = ("text", "prompt", "input", "ids", "input_ids", "messages")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*"|\d+(\s*,\s*\d+)*\s*\]\s*$))')


@dataclass
class Records:
    inputs: list[Any] = field(default_factory=list)
    columns: dict[str, dict[int, Any]] = field(default_factory=dict)
    """Such as "prefix" to the inputs that have their own."""
    source: str | None = None
    lines: array[int] = field(default_factory=lambda: array("q"))
    """Each input's line in `source`."""

    def column(self, name: str, default: Any) -> list[Any]:
        return [self.columns[name].get(index, default) for index in range(len(self.inputs))]

    def locate(self, message: str) -> str:
        """Adds the line to a message about "input 7"."""

        def with_line(match: re.Match[str]) -> str:
            index = int(match[1])
            known = index < len(self.lines)
            return f"{match[0]} (line {self.lines[index]} of {self.source})" if known else match[0]

        return re.sub(r"\b(?:input|target) (\d+)", with_line, message, count=1)


def read_records(path: str, columns: Sequence[str]) -> Records:
    """Blank lines are skipped. `columns` are the fields that a JSON object may add to its input."""
    piped = path == "-"
    records = Records(source="standard input" if piped else path)
    try:
        with open(
            sys.stdin.fileno() if piped else path, encoding="utf-8-sig", closefd=not piped
        ) as f:
            _read(f, path.lower().endswith(_JSON_SUFFIXES), columns, records)
    except UnicodeDecodeError as error:
        raise ValueError(f"{records.source} is not UTF-8 text; save it as UTF-8") from error
    return records


def _read(lines: Iterable[str], is_json: bool, columns: Sequence[str], records: Records) -> None:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        if not records.inputs:
            is_json |= bool(_JSON_START.match(line))
        try:
            if "\0" in line:
                raise ValueError("holds a NUL character; save the file as UTF-8 text")
            item = _from_json(line, columns, records) if is_json else line.removesuffix("\n")
        except ValueError as error:
            raise ValueError(f"line {number} of {records.source} {error}") from None
        records.inputs.append(item)
        records.lines.append(number)


def _from_json(line: str, columns: Sequence[str], records: Records) -> Any:
    try:
        value = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(
            f"is not JSON ({error.msg}, column {error.colno}); JSON Lines hold one value a line"
        ) from None
    if not isinstance(value, dict):
        return value
    keys = [key for key in _INPUT_KEYS if key in value]
    if len(keys) != 1:
        raise ValueError(f"has the fields {list(value)}; it needs one of {', '.join(_INPUT_KEYS)}")
    for key, content in value.items():
        if key in columns:
            if content is not None:
                records.columns.setdefault(key, {})[len(records.inputs)] = content
        elif key in NAMES:
            flag = "--" + key.replace("_", "-")
            raise ValueError(f"sets {key}, which cannot differ between lines; use {flag}")
    return value[keys[0]]
