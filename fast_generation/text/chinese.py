"""PaddleNLP's Chinese tokenizers, without Paddle. They decode text as its Taskflows do."""

from __future__ import annotations

import functools
import logging
import re
import unicodedata
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar

from tokenizers.models import WordPiece

from fast_generation.common.forking import no_fork
from fast_generation.text.base import VocabularyTokenizer
from fast_generation.text.files import TokenizerFiles, blaming
from fast_generation.text.kinds import DEFAULT_SPECIAL
from fast_generation.text.pieces import open_pieces, pieces_of
from fast_generation.text.wordpiece import is_chinese, is_control, is_punctuation, split_words


@functools.cache
def _jieba() -> Any:
    """Returns jieba's global segmenter, so that a user's dictionary applies as in PaddleNLP."""
    with no_fork, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import jieba

        jieba.setLogLevel(logging.WARNING)
        jieba.initialize()  # this holds a lock, which a forked child would never see released
    return jieba


def _numbered(lines: list[str]) -> dict[str, int]:
    """Parses a vocabulary. Each line has a token, and optionally a tab and the token's id."""
    fields = (line.rstrip().split("\t") for line in lines)
    return {row[0].strip(): int(row[1]) if row[1:] else i for i, row in enumerate(fields)}


class _WordPieceTokenizer(VocabularyTokenizer):
    def _set_vocabulary(self, vocabulary: dict[str, int], also_special: Iterable[str] = ()) -> None:
        super()._set_vocabulary(vocabulary, also_special)
        self._pieces = WordPiece(self._ids, unk_token=self.special["unk_token"])

    def _split(self, text: str) -> list[str]:
        config = self.files.config
        lower, strip_accents = config.get("do_lower_case", True), config.get("strip_accents")
        words = split_words(
            text,
            lower=lower,
            strip_accents=lower if strip_accents is None else strip_accents,
            split_chinese=config.get("tokenize_chinese_chars", True),
        )
        return [piece.value for word in words for piece in self._pieces.tokenize(word)]


class UnimoTokenizer(_WordPieceTokenizer):
    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        rows = (line.split("\t") for line in files.lines("vocab.txt"))
        with blaming(files.path("vocab.txt")):
            vocabulary = {token: int(index) for token, index in rows}
        self._set_vocabulary(vocabulary)

    def encode(self, text: str) -> list[int]:
        return self._look_up(self._split(text))  # gen_encode reads "[SEP]" as plain text

    def _merge(self, tokens: list[str]) -> str:
        return "".join(token.removeprefix("##") for token in tokens)


class PegasusChineseTokenizer(_WordPieceTokenizer):
    _NO_SPACE_AFTER = re.compile(
        "([\uff02-\uff0d\uff0f\uff1a-\uff1e\uff20\uff3b-\uff40\uff5b-\uff64\uff01\uff1f"
        "\u3000-\u3003\u3008-\u3011\u3014-\u301f\u3030\u303e\u303f\u2013\u2014\u2018\u2019"
        "\u201b-\u201f\u2026\u2027\ufe4f\ufe51\ufe54\u00b7+\\-/={(<\\[]) "
    )

    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        if not files.config.get("do_basic_tokenize", True):
            raise ValueError("do_basic_tokenize is false; only true is supported")
        sentence_mask = files.config.get("mask_token_sent", "<mask_1>")
        renamed = {
            "[unused1]": self.special["eos_token"],
            "[PAD]": self.special["pad_token"],
            "[UNK]": self.special["unk_token"],
        }
        if sentence_mask:
            renamed |= {"[unused2]": sentence_mask, "[unused3]": self.special["mask_token"]}
        tokens = (renamed.get(token, token) for token in files.lines("vocab.txt"))
        self._set_vocabulary({token: i for i, token in enumerate(tokens)}, renamed.values())
        self.tail = [self.token_id(self.special["eos_token"])]

    def _split(self, text: str) -> list[str]:
        if self.files.config.get("do_lower_case", True):
            text = "".join(char.lower() for char in text)
        tokens: list[str] = []
        for word in _jieba().cut(text, HMM=False):
            tokens += [word] if word in self._ids else super()._split(word)
        return tokens

    def _merge(self, tokens: list[str]) -> str:
        text = ""
        for token in tokens:
            if token.startswith("##"):
                text += token[2:]
            elif len(token) == 1 and is_punctuation(token):
                text += f"{token} "
            elif (len(token) == 1 and is_chinese(token)) or (text and is_chinese(text[-1])):
                text += token
            else:
                text += f" {token}"
        text = re.sub(r"' (re|m|s|t|ve|d|ll) ", r"'\1 ", re.sub(" +", " ", text))
        text = self._NO_SPACE_AFTER.sub(r"\1", text)
        return re.sub(r"(\d\.) (\d)", r"\1\2", text).strip()

    def decode_settled(self, ids: Sequence[int]) -> str:
        return re.sub(r"(?<=') \w{1,2}\Z", "", self._join(ids))  # "' s" may yet become "'s"


class PlatoTokenizer(VocabularyTokenizer):
    _LINE_MARKS: ClassVar = {"<s>": "", "</s>": "\n"}
    _PLAIN_MARKS = str.maketrans("\u201c\u201d\u2018\u2019\u2014", "\"\"''-")

    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        self._model = open_pieces(files, "spm.model")
        self._set_vocabulary(_numbered(files.lines("vocab.txt")))
        # Chinese models read words that jieba has cut, and their text has no spaces.
        self._chinese = any(is_chinese(token[-1]) for token in self._ids if token)
        listed = files.config.get("special_tokens_file") or ""
        self._unsplit = _numbered(files.lines(listed)) if files.find(listed) else {}
        self._words = re.compile("|".join([*map(re.escape, self._unsplit), r"\S+"]))

    def encode(self, text: str) -> list[int]:
        return self._look_up(self._split(text))  # dialogue_encode reads "[SEP]" as plain text

    def _split(self, text: str) -> list[str]:
        if self._chinese:
            text = " ".join(_jieba().cut(text))
        text = unicodedata.normalize("NFKD", text)
        text = "".join(char for char in text if not unicodedata.combining(char))
        if self.files.config.get("do_lower_case"):
            text = text.lower()
        tokens: list[str] = []
        for word in self._words.findall(text):
            plain = "".join(c for c in word.translate(self._PLAIN_MARKS) if not is_control(c))
            tokens += [word] if word in self._unsplit else self._model.encode(plain, out_type=str)
        return tokens

    def _merge(self, tokens: list[str]) -> str:
        text = "".join(self._LINE_MARKS.get(token, token) for token in tokens)
        return re.sub("▁+", "" if self._chinese else " ", text).replace("\n ", "\n").strip()


class CpmTokenizer(VocabularyTokenizer):
    """CPM's tokenizer. Spaces separate jieba's words, so spaces and newlines become ▂ and ▃."""

    _SIGNS = str.maketrans(" \n", "▂▃")
    _FROM_SIGNS = str.maketrans("▂▃", " \n", " ")

    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        self._model = open_pieces(files, "sentencepiece.model")
        self._set_vocabulary({piece: i for i, piece in enumerate(pieces_of(self._model))})

    def _split(self, text: str) -> list[str]:
        words = " ".join(word.translate(self._SIGNS) for word in _jieba().cut(text))
        return list(self._model.encode(words, out_type=str))

    def _merge(self, tokens: list[str]) -> str:
        return str(self._model.decode_pieces(tokens)).translate(self._FROM_SIGNS)
