"""The command's inputs from a file or a pipe: a text a line, JSON Lines, or a table."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

from fast_generation.cli.files.lines import Line, Row, read_lines
from fast_generation.cli.files.tables import HEADER_SEARCH, Table, is_bare_list, name_key
from fast_generation.cli.flags import UsageError, flag_of
from fast_generation.common import kinds
from fast_generation.options.definition import FIRST_NAMES

_INPUT_KEYS = ("text", "prompt", "input", "ids", "input_ids", "messages")
_SUFFIXES = dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl") | {".csv": "csv", ".tsv": "tsv"}
_JSON_START = re.compile(r'\s*(\{\s*"|\[\s*(\{\s*"|\d+(\s*,\s*\d+)*\s*\]\s*$))')
_ONE_A_LINE = "the file must hold one input a line, as `jq -c '.[]'` writes a list"


class Source:
    """The rows of `--input` or of standard input. `fields` are the options that a row may set.

    A file is scanned first, so that a fault of the whole file is refused before any work.
    A pipe can be read only once, so its `count` and `digest` stay None.
    """

    def __init__(self, arguments: Namespace, fields: Sequence[str]) -> None:
        piped = arguments.input in (None, "-")
        if piped and (sys.stdin is None or (arguments.input is None and sys.stdin.isatty())):
            raise UsageError("there is no prompt; pass TEXT or --input FILE, or pipe lines in")
        self.name: str = "standard input" if piped else arguments.input
        self._format: str | None = arguments.format
        self._column: str | None = arguments.column
        chosen = {"target": getattr(arguments, "target_column", None)}
        self._chosen = {field: name for field, name in chosen.items() if name is not None}
        self._fields = {field: field for field in fields} | self._chosen
        self.count: int | None = None
        self.digest: str | None = None
        self.notices: dict[str, str] = {}
        """Notices on how the file was read, by topic. They are complete once it has been read."""
        self._file = open(  # noqa: SIM115
            sys.stdin.fileno() if piped else arguments.input,
            encoding=arguments.encoding or "utf-8",
            errors="surrogateescape",
            closefd=not piped,
        )

    def __enter__(self) -> Source:
        if self._file.seekable():
            try:
                self._scan()
            except BaseException:
                self._file.close()
                raise
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Row]:
        lines = read_lines(self._file, self.name)
        if (first := next(filter(_is_filled, lines), None)) is None:
            return
        lines = itertools.chain([first], lines)
        named = self._column is not None or bool(self._chosen)
        form = self._format or _SUFFIXES.get(PurePath(self.name).suffix.lower())
        if form in ("csv", "tsv") and not (named or self._format):
            top = list(itertools.islice(lines, HEADER_SEARCH))
            lines = itertools.chain(top, lines)
            if is_bare_list(top):
                form = None
                self.notices["header"] = (
                    f"each line of {self.name} is an input; if one is a header, pass --column"
                )
        form = form or ("jsonl" if _JSON_START.match(first.text) else None)
        if form in ("csv", "tsv") or (form is None and named):
            yield from self._table_rows(lines, first)
            return
        if form == "text" and named:
            raise UsageError("--format text has no columns; leave out the format or the column")
        if form == "jsonl" and first.text.strip() in ("[", "{", "[{"):
            raise ValueError(f"{self.name} is one JSON value on many lines; {_ONE_A_LINE}")
        for count, line in enumerate(filter(_is_filled, lines), 1):
            if blank := line.number - count:
                self.notices["skipped"] = f"blank lines skipped in {self.name}: {blank}"
            if form == "jsonl" and not line.fault:
                yield self._json_row(line)
            else:
                yield Row(line.number, line.text, fault=line.fault)

    def _scan(self) -> None:
        start, digest, self.count = self._file.tell(), hashlib.sha256(), 0
        for row in self:
            self.count += 1
            digest.update(ascii(row).encode())
        self.digest = digest.hexdigest()
        self._file.seek(start)

    def _table_rows(self, lines: Iterator[Line], first: Line) -> Iterator[Row]:
        # Tables of articles have a column "title", which few models could take.
        fields = {field: name for field, name in self._fields.items() if field != "title"}
        table = Table(lines, self.name, self._column, fields, list(self._chosen))
        if table.first_line > first.number:
            self.notices["skipped"] = (
                f"skipped in {self.name}: everything above the header on line {table.first_line}"
            )
        if table.implicit_columns:
            self.notices["columns"] = (
                f"also used from {self.name}: {', '.join(map(repr, table.implicit_columns))}; "
                "rename a column that means something else"
            )
        return iter(table)

    def _json_row(self, line: Line) -> Row:
        try:
            value = json.loads(line.text)
            if isinstance(value, dict):
                return Row(line.number, *self._from_object(value))
            if isinstance(value, list) and value and _is_whole_input(value[0]):
                raise ValueError(f"it is a list of inputs; {_ONE_A_LINE}")
            return Row(line.number, value)
        except json.JSONDecodeError as error:
            fault = f"it is not JSON ({error.msg}, column {error.colno}); a line holds one value"
        except (ValueError, TypeError, RecursionError) as error:
            fault = str(error)
        return Row(line.number, fault=fault)

    def _from_object(self, value: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        input_key = _one_key(value, _INPUT_KEYS if self._column is None else [self._column])
        keys = self._fields | {f: _one_key(value, [name]) for f, name in self._chosen.items()}
        for key in value:  # fields named like later options are ignored, as they always were
            if key in FIRST_NAMES and key != input_key and key not in keys.values():
                remedy = f"use {flag_of(key)}"
                raise ValueError(f"it sets {key}, which cannot differ between lines; {remedy}")
        fields = {
            field: (kinds.INTEGER if field == "seed" else kinds.PROMPT).check(key, value[key])
            for field, key in keys.items()
            if key != input_key and (value.get(key) is not None or field in self._chosen)
        }
        return value[input_key], fields


def _is_filled(line: Line) -> bool:
    return bool(line.fault or line.text.strip())


def _is_whole_input(item: Any) -> bool:
    """Whether a list's item is an input of its own, and not an id or a chat message."""
    return isinstance(item, str | list) or (isinstance(item, dict) and "role" not in item)


def _one_key(value: dict[str, Any], names: Sequence[str]) -> str:
    keys = [key for key in names if key in value]
    keys = keys or [key for key in value if name_key(key) in map(name_key, names)]
    if len(keys) != 1:
        raise ValueError(
            f"it has the fields {kinds.show(list(value))}; it needs one of {', '.join(names)}, "
            "or the one that --column names"
        )
    return keys[0]
