"""Tokenizers for transformers and PaddleNLP checkpoints, which import neither library."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

from fast_generation.errors import InvalidTypeError
from fast_generation.text.base import Tokenizer
from fast_generation.text.files import TokenizerFiles
from fast_generation.text.kinds import DEFAULT_SPECIAL, kind_of, kind_of_name

__all__ = ["FILES", "VOCABULARIES", "Tokenizer", "adopt_tokenizer", "files_in", "read_tokenizer"]

VOCABULARIES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
FILES = (
    *VOCABULARIES,
    "merges.txt",
    "*.spm",
    "spm.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.*",
)
_CHINESE = {
    "unimo": "UnimoTokenizer",
    "unifiedtransformer": "PlatoTokenizer",
    "pegasuschinese": "PegasusChineseTokenizer",
    "gptchinese": "CpmTokenizer",
}


def read_tokenizer(folder: Path, library: str, family: str) -> Tokenizer | None:
    """Reads the tokenizer in `folder`, if any. `family` chooses the class if no file names it."""
    try:
        files = TokenizerFiles(folder, library)
        kind = kind_of(files, family)
        return _build(files, kind) if kind == "byt5" or files.find(*VOCABULARIES) else None
    except Exception as error:  # a setting of the wrong type can raise anything
        cause = str(error)
        if isinstance(error, KeyError):
            cause = f"its vocabulary ({_present(folder)}) lacks {error}"
        elif not isinstance(error, ValueError | OSError):
            cause = f"one of {_present(folder)} holds a value of the wrong kind ({error})"
        raise ValueError(
            f"cannot read the tokenizer in {folder}: {cause}. "
            "Repair it, or pass another as tokenizer"
        ) from error


def files_in(folder: Path) -> list[Path]:
    """Lists the tokenizer files in `folder`, in the same order on every machine."""
    return [path for pattern in FILES for path in sorted(folder.glob(pattern))]


def _present(folder: Path) -> str:
    return ", ".join(path.name for path in files_in(folder))


def adopt_tokenizer(own: Any, family: str) -> Tokenizer | None:
    """Wraps a live PaddleNLP tokenizer in our own interface."""
    if not hasattr(own, "build_inputs_with_special_tokens"):
        raise InvalidTypeError(
            f"tokenizer is of type {type(own).__name__}; "
            "it must be a folder, a hub name or a PaddleNLP tokenizer",
            option="tokenizer",
        )
    if kind_of_name(type(own).__name__) in (*_CHINESE, "llama3"):
        with tempfile.TemporaryDirectory() as folder:
            own.save_pretrained(folder)
            return read_tokenizer(Path(folder), "paddlenlp", family)
    from fast_generation.text.paddle_object import PaddleTokenizer

    return PaddleTokenizer(own)


def _build(files: TokenizerFiles, kind: str) -> Tokenizer:
    """Builds a tokenizer of the given kind, importing only the libraries that it needs."""
    if kind in _CHINESE:
        from fast_generation.text import chinese

        tokenizer: Tokenizer = getattr(chinese, _CHINESE[kind])(files, kind)
        return tokenizer
    if kind == "byt5":
        from fast_generation.text.byt5 import ByteTokenizer

        return ByteTokenizer(files, kind)
    converted = files.find("tokenizer.json")
    if name := _class_of_pieces(files, kind, bool(converted)):
        from fast_generation.text import pieces

        of_pieces: Tokenizer = getattr(pieces, name)(files, kind)
        return of_pieces
    if kind not in DEFAULT_SPECIAL:
        if not converted:
            name = files.config.get("tokenizer_class") or kind
            raise ValueError(f"its class {name} is not supported without a tokenizer.json")
        kind = ""
    from fast_generation.text.huggingface import LibraryTokenizer

    return LibraryTokenizer(files, kind)


def _class_of_pieces(files: TokenizerFiles, kind: str, converted: bool) -> str | None:
    """The name of the class, if SentencePiece itself runs this tokenizer."""
    if kind in ("marian", "m2m100"):
        return "MarianTokenizer" if kind == "marian" else "M2M100Tokenizer"
    if converted:
        return None
    if kind in ("t5", "pegasus", "mbart", "mbart50", "nllb") or (
        kind == "llama" and files.find("sentencepiece.bpe.model")
    ):
        return "PieceTokenizer"
    return "BareTokenizer" if kind in ("", "gemma") and files.find("tokenizer.model") else None
