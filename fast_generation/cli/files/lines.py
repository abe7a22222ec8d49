"""The numbered lines of an input file, and the rows that every format makes of them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TextIO

LONGEST_ROW = 4_000_000  # characters: about a million tokens
LONGEST_SKIPPED = 32_000_000  # finding the end of a still longer line would delay its refusal

_UNDECODED = re.compile("[\udc80-\udcff]")  # what "surrogateescape" makes of a bad byte


class Line(NamedTuple):
    number: int
    text: str
    """The line, without its line break."""
    fault: str | None = None


@dataclass(frozen=True)
class Row:
    line: int | None
    """The line where it starts, or None for a text on the command line."""
    input: Any = None
    fields: dict[str, Any] = field(default_factory=dict)
    """Its own `prefix`, `title`, `seed` or `target`."""
    fault: str | None = None
    """Why it cannot be used."""


def read_lines(file: TextIO, name: str) -> Iterator[Line]:
    """Yields the lines of `file`. Open it with errors="surrogateescape", to locate bad bytes."""
    begun = False
    for number in itertools.count(1):
        try:
            text = file.readline(LONGEST_ROW + 1)
        except UnicodeError:
            raise _not_text(file, name, f"from line {number} on") from None
        if not text:
            return
        if (not text.isascii() and _UNDECODED.search(text)) or ("\0" in text and not begun):
            raise _not_text(file, name, f"line {number}")
        begun |= not text.isspace()
        if len(text := text.removesuffix("\n")) > LONGEST_ROW:
            fault = f"it has more than {LONGEST_ROW:,} characters, the limit for one row"
            if not _skip_rest(file):
                raise ValueError(
                    f"line {number} of {name}: {fault}; put each input on its own line"
                )
            yield Line(number, "", fault)
        elif "\0" in text:
            yield Line(number, "", "it holds a NUL character")
        else:
            yield Line(
                number, text.removeprefix("\ufeff")
            )  # concatenated files each start with a BOM


def _not_text(file: TextIO, name: str, where: str) -> ValueError:
    return ValueError(
        f"{name} is not {file.encoding.upper()} text ({where}); save it as UTF-8 text, or name "
        "its encoding with --encoding, such as gb18030, cp1252 or utf-16"
    )


def _skip_rest(file: TextIO) -> bool:
    """Skips the rest of the line, and returns whether it ended within `LONGEST_SKIPPED`."""
    for _ in range(LONGEST_SKIPPED // LONGEST_ROW - 1):
        if file.readline(LONGEST_ROW)[-1:] in ("", "\n"):
            return True
    return False
