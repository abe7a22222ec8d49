"""Converts a tiktoken file, as PaddleNLP saves Llama 3's, for the `tokenizers` library."""

from __future__ import annotations

import base64

import tokenizers
from tokenizers import decoders, models

from fast_generation.text.base import INVISIBLE_BYTES
from fast_generation.text.files import TokenizerFiles, blaming

_VISIBLE = {byte: 256 + index for index, byte in enumerate(INVISIBLE_BYTES)}
_NAMED = {0: "begin_of_text", 1: "end_of_text", 6: "start_header_id", 7: "end_header_id"}
_NAMED[9] = "eot_id"


def merges_of(ids: dict[str, int]) -> list[tuple[str, str]]:
    """Every way to join two tokens to a third. A merge's rank is the id of what it makes."""
    return [
        (token[:cut], token[cut:])
        for token in sorted(ids, key=ids.__getitem__)
        for cut in range(1, len(token))
        if token[:cut] in ids and token[cut:] in ids
    ]


def from_tiktoken(files: TokenizerFiles) -> tokenizers.Tokenizer:
    """Each line has a token's bytes in base 64, and its id. 256 special tokens follow the last."""
    lines = [line.split() for line in files.lines("tokenizer.model") if line]
    with blaming(files.path("tokenizer.model")):
        ids = {
            base64.b64decode(token, validate=True).decode("latin-1").translate(_VISIBLE): int(rank)
            for token, rank in lines
        }
        if len(ids) < 256 or sorted(ids.values()) != list(range(len(ids))):
            raise ValueError("it lacks some ids")
    backend = tokenizers.Tokenizer(models.BPE(ids, merges_of(ids), ignore_merges=True))
    backend.decoder = decoders.ByteLevel()
    reserved = (f"reserved_special_token_{number}" for number in range(256))
    backend.add_special_tokens([f"<|{_NAMED.get(i) or next(reserved)}|>" for i in range(256)])
    return backend
