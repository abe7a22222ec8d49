"""The errors that refuse bad input. Programs read their fields, and people their messages.

A message is kept in parts, so that a front end can name options and inputs as its users do.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class OptionName:
    """The place where a message mentions an option."""

    name: str
    aside: str = ""
    """Another name for it, such as " (max_length)". It is dropped once the user's own is known."""

    def __str__(self) -> str:
        return self.name + self.aside


@dataclass(frozen=True)
class InputName:
    """The place where a message mentions one input, as in "input_ids of input 3"."""

    index: int
    noun: str = "input"
    lead: str = ""

    def __str__(self) -> str:
        return f"{self.lead}{self.noun} {self.index}"


class EntryName(InputName):
    """One input's entry in an option's list, as in "seed[3]". `noun` is the option."""

    def __str__(self) -> str:
        return f"{self.noun}[{self.index}]"


def the_only_one(name: InputName) -> str:
    """Names the input of a call that has no other."""
    return f"{name.lead}the {name.noun}"


Subject = str | InputName | tuple[Any, ...]
"""What a message is about: an option's name, an input, or the parts of a longer phrase."""


def mention(subject: Subject) -> Any:
    return OptionName(subject) if isinstance(subject, str) else subject


class InvalidArgumentError(Exception):
    """`option` is the argument at fault as the caller spelled it, and `index` is the input at
    fault, from 0. Either may be None. `code` names the kind of fault; docs/reference/errors.md
    lists the codes."""

    code = "invalid_value"

    def __init__(
        self, *parts: Any, option: str | None = None, index: int | None = None, code: str = ""
    ) -> None:
        """Each part is a string, an `OptionName`, an `InputName` or a tuple of those."""
        self.parts = [p for part in parts for p in (part if isinstance(part, tuple) else [part])]
        super().__init__("".join(map(str, self.parts)))
        options = (part.name for part in self.parts if isinstance(part, OptionName))
        entries = (part.noun for part in self.parts if isinstance(part, EntryName))
        indices = (part.index for part in self.parts if isinstance(part, InputName))
        self.option = option or next(options, None) or next(entries, None)
        self.index = next(indices, None) if index is None else index
        self.code = code or self.code

    def describe(self, name_input: Callable[[InputName], str]) -> str:
        """The message, with other words for its inputs, such as a file's line numbers."""
        return "".join(name_input(p) if isinstance(p, InputName) else str(p) for p in self.parts)


class InvalidValueError(InvalidArgumentError, ValueError):
    pass


class InvalidTypeError(InvalidArgumentError, TypeError):
    code = "invalid_type"


class LengthWarning(UserWarning):
    """A default length limit, which the caller never chose, cut a text."""


class UnverifiedWarning(UserWarning):
    """A live model could not run its own forward pass, so it was not compared with the engine."""


@contextlib.contextmanager
def restated(spellings: Mapping[str, str] = {}, first_index: int = 0) -> Iterator[None]:
    """Restates errors in the caller's terms: with the keywords in `spellings` for the options, and
    with the inputs counted from `first_index`."""

    def restate(part: Any) -> Any:
        if isinstance(part, OptionName) and part.name in spellings:
            return OptionName(spellings[part.name])
        return (
            replace(part, index=first_index + part.index) if isinstance(part, InputName) else part
        )

    try:
        yield
    except InvalidArgumentError as error:
        raise type(error)(
            *map(restate, error.parts),
            option=spellings.get(error.option or "", error.option),
            index=None if error.index is None else first_index + error.index,
            code=error.code,
        ).with_traceback(error.__traceback__) from error.__cause__


@contextlib.contextmanager
def blamed_on(**fields: Any) -> Iterator[None]:
    """Gives these fields to the plain errors of code that reads files or runs templates."""
    try:
        yield
    except InvalidArgumentError:
        raise
    except (ValueError, TypeError) as error:
        kind = InvalidValueError if isinstance(error, ValueError) else InvalidTypeError
        raise kind(str(error), **fields).with_traceback(error.__traceback__) from error.__cause__
