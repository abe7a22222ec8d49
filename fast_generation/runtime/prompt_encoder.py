"""A user's inputs (text, ids or chat messages) as the rows that the engine takes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fast_generation.common import kinds, limits
from fast_generation.common.forking import no_fork
from fast_generation.engine import Input
from fast_generation.spec import Spec, Stack
from fast_generation.text import Tokenizer

_RELATIVE_OFFSET = 128  # dialogue_encode's max_response_len


def _rows(value: Any) -> Any:
    """As `plain`, but a large array's rows stay arrays until each is measured."""
    if hasattr(value, "__array__") and kinds.entries(value) > limits.ENTRIES:
        array = np.asarray(value)
        if array.ndim > 1 or array.dtype.kind in "OU":
            return list(array)
        return [array]  # too long for one input, and that is what it will be told
    return [value] if isinstance(value, range) and value[limits.ENTRIES :] else kinds.plain(value)


def as_list(name: str, inputs: Any) -> Sequence[Any]:
    """`inputs` as one item per input. A lone string is a list of one."""
    if isinstance(inputs := _rows(inputs), str):
        return [inputs]
    if isinstance(inputs, bytes | Mapping | set) or not isinstance(inputs, Iterable):
        raise TypeError(
            f"{name} is {kinds.show(inputs)}; it must be a string, or a list of strings or id lists"
        )
    return inputs if isinstance(inputs, list) else list(inputs)


def _is_id(value: Any) -> bool:
    return type(value) is int or (kinds.entries(value) == 1 and isinstance(kinds.plain(value), int))


def per_input(name: str, value: Any, count: int) -> Sequence[Any]:
    """An option that holds one text or id list for all inputs, or one for each."""
    value = _rows(value)
    if not isinstance(value, list) or all(map(_is_id, value[: limits.ENTRIES])):
        return [value] * count
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries for {count} inputs; pass one for each")
    return value


def is_conversation(item: Any) -> bool:
    return isinstance(item, list | tuple) and bool(item) and isinstance(item[0], Mapping)


def _check_messages(messages: Sequence[Any]) -> None:
    limits.check("messages", len(messages), "entries", limits.MESSAGES)
    for index, message in enumerate(messages):
        fields = message if isinstance(message, Mapping) else {}
        if not all(isinstance(fields.get(key), str) for key in ("role", "content")):
            raise TypeError(
                f"messages[{index}] is {kinds.show(message)}; "
                "it must be like {'role': 'user', 'content': 'Hello'}"
            )
    size = sum(len(message["role"]) + len(message["content"]) for message in messages)
    limits.check("messages", size, "characters", limits.CHARACTERS)


@dataclass(frozen=True)
class PromptEncoder:
    spec: Spec
    tokenizer: Tokenizer | None
    dialogue: bool
    """Whether a prefix LM is laid out as PLATO is, and not as UNIMO."""

    @property
    def decoder(self) -> Stack:
        assert self.spec.decoder, "only a lone encoder has none, and no checkpoint is one"
        return self.spec.decoder

    @property
    def _positions(self) -> int:
        """The most tokens that an input can have."""
        return (self.spec.encoder or self.decoder).max_positions

    def _encode(
        self, name: str, text: str, most: int, *, keep_end: bool = False, target: bool = False
    ) -> list[int]:
        """Of a text with far more than `most` tokens, only the start or the end is read."""
        tokenizer = self.need_tokenizer(name, text)
        limits.check(name, len(text), "characters", limits.CHARACTERS)
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise ValueError(f"{name} is {kinds.show(text)}, which is no valid text") from error
        encode = tokenizer.encode_target if target else tokenizer.encode
        return limits.encode_enough(encode, text, most, keep_end)

    def need_tokenizer(self, name: str, value: object) -> Tokenizer:
        if self.tokenizer is None:
            raise ValueError(
                f"{name} is {kinds.show(value)}, but the model has no tokenizer; "
                "use ids, or pass tokenizer to load"
            )
        return self.tokenizer

    def continuation(
        self, name: str, item: Any, head: Sequence[int] = (), *, target: bool = True
    ) -> list[int]:
        """A prefix, a target or a static prompt. `head` goes before text; ids stay as they are."""
        ids = item = kinds.PROMPT.check(name, item)
        positions = self.decoder.max_positions
        if isinstance(item, str):
            ids = [*head, *self._encode(name, item, positions, target=target)] if item else []
        _refuse_excess(name, len(ids), positions, "shorten it")
        return list(ids)

    def token_limit(self, truncate: bool | int | None, reserved: int) -> int | None:
        """The most tokens that `truncate` leaves an input, with `reserved` positions to follow."""
        if truncate is not True:
            return truncate or None
        if self.spec.encoder is None:
            return max(self.decoder.max_positions - reserved, 1)
        trained = self.tokenizer and self.tokenizer.files.config.get("model_max_length")
        return int(min(self.spec.encoder.max_positions, trained or float("inf")))

    def row(
        self,
        name: str,
        item: Any,
        limit: int | None = None,
        *,
        continued: bool = True,
        framed: bool = True,
        title: Any = None,
        position_style: str = "continuous",
    ) -> Input:
        """Beyond `limit` tokens, a decoder's prompt loses its start if it is to be `continued`,
        a dialogue its oldest turns, and any other input its end."""
        if is_conversation(item):
            _check_messages(item)
        else:
            item = kinds.PROMPT.check(name, item)
        if title is not None and not (isinstance(title, str) and isinstance(item, str)):
            raise TypeError(f"title is {kinds.show(title)}; it and {name} must both be text")
        if self.spec.kind == "prefix_lm":
            row = self._prefix_lm_row(name, item, limit, title, position_style)
        else:
            row = self._plain_row(name, item, limit, continued and not self.spec.encoder, framed)
        _refuse_excess(name, len(row.tokens), self._positions, "shorten it, or pass truncate=True")
        return row

    def _plain_row(
        self, name: str, item: Any, limit: int | None, keep_end: bool, framed: bool
    ) -> Input:
        head: Sequence[int] = ()
        tail: Sequence[int] = ()
        if isinstance(item, str):
            body = self._encode(name, item, self._positions, keep_end=keep_end)
            tokenizer = self.need_tokenizer(name, item)
            head, tail = tokenizer.head if framed else (), tokenizer.tail
        elif is_conversation(item):
            with no_fork:
                from fast_generation.text import chat

            text = chat.render(self.need_tokenizer(name, item), item)
            body = self._encode(name, text, self._positions, keep_end=keep_end)
        else:
            body = item
            end = list(self.tokenizer.tail) if self.tokenizer else []
            if end and body[-len(end) :] == end:
                body, tail = body[: -len(end)], end
        if limit is not None:
            room = _room(name, limit, len(head) + len(tail))
            body = body[-room:] if keep_end else body[:room]
        return Input([*head, *body, *tail])

    def _prefix_lm_row(
        self, name: str, item: Any, limit: int | None, title: str | None, position_style: str
    ) -> Input:
        """The context, whose tokens all see each other, and then the start token."""
        roles: list[int] = []
        if isinstance(item, str) and not self.dialogue:
            tokens = self._source_tokens(name, item, limit, title)
        elif isinstance(item, str):
            tokens, roles = self._dialogue_tokens(name, [{"role": "user", "content": item}], limit)
        elif is_conversation(item):
            if not self.dialogue:
                raise ValueError("messages need a dialogue model, and this is none; use generate")
            tokens, roles = self._dialogue_tokens(name, item, limit)
        elif limit is not None and len(item) > limit:
            room = _room(name, limit, 3)
            kept = item[-2 - room : -2] if self.dialogue else item[1 : 1 + room]
            tokens = [item[0], *kept, *item[-2:]]
        else:
            tokens = item
        if not tokens:
            return Input()
        context = len(tokens) - 1
        positions = [*range(context), context if self.dialogue else 0]
        if position_style == "relative":
            positions = [*reversed(range(_RELATIVE_OFFSET, _RELATIVE_OFFSET + context)), 0]
        types = [0] * context + [1]
        return Input(tokens, positions, types, roles if self.decoder.roles else ())

    def _marks(self, name: str, item: object) -> tuple[int, int]:
        tokenizer = self.need_tokenizer(name, item)
        start, separator = tokenizer.special_id("cls_token"), tokenizer.special_id("sep_token")
        if start is None or separator is None:
            raise ValueError(f"{name} is text, but the tokenizer has no [CLS] and [SEP]; use ids")
        return start, separator

    def _source_tokens(
        self, name: str, source: str, limit: int | None, title: str | None
    ) -> list[int]:
        start, separator = self._marks(name, source)
        head = [start]
        if title is not None:
            head += [*self._encode("title", title, self._positions), separator]
        room = None if limit is None else _room(name, limit, len(head) + 2)
        return [*head, *self._encode(name, source, self._positions)[:room], separator, start]

    def _dialogue_tokens(
        self, name: str, messages: Sequence[Mapping[str, str]], limit: int | None
    ) -> tuple[list[int], list[int]]:
        """Tokens and their roles. A first, system message is PLATO's knowledge."""
        start, separator = self._marks(name, messages[-1]["content"])
        for index, message in enumerate(messages):
            if message["role"] not in ("user", "assistant", *["system"] * (index == 0)):
                raise ValueError(
                    f"messages[{index}] has the role {message['role']!r}; "
                    "it must be user or assistant, or system in the first message"
                )

        def ids_of(message: Mapping[str, str]) -> list[int]:
            ids = self._encode(name, message["content"], self._positions, keep_end=True)
            return [*ids, separator]

        head = [start]
        if messages[0]["role"] == "system":
            head, messages = head + ids_of(messages[0]), messages[1:]
        room = _room(name, limit, len(head) + 2) + 1 if limit is not None and messages else None
        turns: list[tuple[list[int], int]] = []
        count = 0
        for message in reversed(messages):
            count += len(ids := ids_of(message))
            if room is not None and count > room and turns:
                break
            turns.insert(0, (ids[-room:] if room else ids, int(message["role"] == "user")))
            if count > self._positions:
                break
        tokens = [*head, *(token for ids, _ in turns for token in ids), start]
        return tokens, [*[0] * len(head), *(role for ids, role in turns for _ in ids), 0]


def _room(name: str, limit: int, fixed: int) -> int:
    if limit <= fixed:
        raise ValueError(
            f"truncate leaves {name} only {limit} tokens, and {fixed} of them are fixed; "
            "allow more, or ask for fewer new tokens"
        )
    return limit - fixed


def _refuse_excess(name: str, count: int, positions: int, remedy: str) -> None:
    """Here and now, before the rest of a long text or of a long list of inputs is read."""
    if count > positions:
        raise ValueError(
            f"{name} has {count} tokens or more, but the model has {positions} positions; {remedy}"
        )
