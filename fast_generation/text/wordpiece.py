"""BERT's word splitting as PaddleNLP does it, which also splits off symbols and emoji."""

from __future__ import annotations

import functools
import string
import unicodedata

_CHINESE = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
_LETTERS_USED_AS_SYMBOLS = "\u00ad\u00b2\u00ba\u3007\u00b5\u00d8\u014b\u01b1"


@functools.lru_cache(2**15)
def is_chinese(char: str) -> bool:
    return any(first <= ord(char) <= last for first, last in _CHINESE)


def is_punctuation(char: str) -> bool:
    return char in string.punctuation or unicodedata.category(char)[0] == "P"


def is_control(char: str) -> bool:
    return unicodedata.category(char)[0] == "C" and char not in "\t\n\r"


def _stands_alone(char: str) -> bool:
    symbol = unicodedata.category(char)[0] == "S" or char in _LETTERS_USED_AS_SYMBOLS
    return symbol or is_punctuation(char)


def split_words(text: str, *, lower: bool, strip_accents: bool, split_chinese: bool) -> list[str]:
    kept = (char for char in text if char != "\ufffd" and not is_control(char))
    text = "".join(f" {char} " if split_chinese and is_chinese(char) else char for char in kept)
    if lower:
        text = text.lower()
    if strip_accents:
        decomposed = unicodedata.normalize("NFD", text)
        text = "".join(char for char in decomposed if unicodedata.category(char) != "Mn")
    return "".join(f" {char} " if _stands_alone(char) else char for char in text).split()
