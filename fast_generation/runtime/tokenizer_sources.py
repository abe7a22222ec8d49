"""The `tokenizer` argument in each of its forms: opening it, and saving it in an export."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fast_generation import text
from fast_generation.checkpoints import Checkpoint
from fast_generation.checkpoints.hub import tokenizer_folder
from fast_generation.common.files import find_file
from fast_generation.errors import blamed_on
from fast_generation.runtime.prompt_encoder import PromptEncoder
from fast_generation.spec import Spec
from fast_generation.text.words import WordTokenizer

_WORDS, _UNSPLIT = "words.json", "special_tokens.txt"
SAVED_FILES = (*text.FILES, _WORDS, _UNSPLIT)
"""Patterns of all the names that `save_tokenizer` may use."""
_PROBE = "Hello, World! It's 3.5 cafés. 你好，世界。"


@dataclass(frozen=True)
class ModelFacts:
    """What reading a tokenizer needs to know of its model."""

    library: str
    family: str
    token_ids: Mapping[str, int]

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> ModelFacts:
        return cls.from_settings(
            checkpoint.library, checkpoint.family, checkpoint.generation_config
        )

    @classmethod
    def from_settings(cls, library: str, family: str, settings: Mapping[str, Any]) -> ModelFacts:
        ids = {
            name: settings.get(name) for name in ("bos_token_id", "eos_token_id", "pad_token_id")
        }
        return cls(library, family, {k: v for k, v in ids.items() if isinstance(v, int)})

    def encoder(self, spec: Spec, tokenizer: text.Tokenizer | None) -> PromptEncoder:
        dialogue, end = self.family == "unified_transformer", self.token_ids.get("eos_token_id")
        return PromptEncoder(spec, tokenizer, dialogue, end_token=end)


@blamed_on(option="tokenizer", code="invalid_source")
def open_tokenizer(source: Any, facts: ModelFacts) -> text.Tokenizer | None:
    """Opens a folder, a hub name, a PaddleNLP tokenizer or the Transformer's vocabulary."""
    if not isinstance(source, str | os.PathLike):
        if facts.family == "transformer" and not hasattr(source, "tokenize"):
            return WordTokenizer(source, facts.token_ids)
        return text.adopt_tokenizer(source, facts.family)
    path, library = Path(source).expanduser(), facts.library
    if path.is_file():
        if facts.family == "transformer":
            return WordTokenizer(path, facts.token_ids)
        raise ValueError(
            f"tokenizer is the file {str(path)!r}; it must be the folder that holds it"
        )
    if not (source and path.is_dir()):
        path, library = tokenizer_folder(os.fspath(source)), "transformers"
    if (tokenizer := text.read_tokenizer(path, library, facts.family)) is None:
        raise ValueError(
            f"tokenizer is {os.fspath(source)!r}, which holds none; "
            f"it needs one of {', '.join(text.VOCABULARIES)}"
        )
    return tokenizer


def checkpoint_tokenizer(source: Any, checkpoint: Checkpoint) -> text.Tokenizer | None:
    """Opens `source`, or without one the checkpoint's own tokenizer, if it has one."""
    if source is not None:
        return open_tokenizer(source, ModelFacts.of(checkpoint))
    # An adapter's folder has the tokenizer that it was trained with, which may have more tokens.
    tuning = checkpoint.tuning
    if tuning and tuning.folder and find_file(tuning.folder, text.VOCABULARIES):
        return text.read_tokenizer(tuning.folder, tuning.library, checkpoint.family)
    own = checkpoint.folder
    return text.read_tokenizer(own, checkpoint.library, checkpoint.family) if own else None


@blamed_on(option="tokenizer", code="invalid_source")
def save_tokenizer(tokenizer: text.Tokenizer, source: Any, facts: ModelFacts, folder: Path) -> None:
    """Writes what `open_tokenizer` made of `source` into an empty folder."""
    if isinstance(tokenizer, WordTokenizer):
        (folder / _WORDS).write_bytes(_words_json(tokenizer))
        return
    if hasattr(source, "save_pretrained"):
        source.save_pretrained(str(folder))
    else:
        for path in _own_files(tokenizer):
            shutil.copyfile(path, folder / path.name)
    _complete_config(tokenizer, folder)
    refusal = ValueError(
        f"tokenizer is a {type(source).__name__}, whose saved files do not give its own ids "
        "without PaddleNLP; pass a folder with a tokenizer.json, or leave it out and use ids"
    )
    try:
        saved = text.read_tokenizer(folder, tokenizer.files.library, facts.family)
    except ValueError as error:
        raise refusal from error
    if saved is None or _behaviour(saved) != _behaviour(tokenizer):
        raise refusal


def tokenizer_contents(tokenizer: text.Tokenizer) -> bytes:
    """The files of a tokenizer that was read from a folder or an export."""
    if isinstance(tokenizer, WordTokenizer):
        return _words_json(tokenizer)
    return b"".join(path.read_bytes() for path in _own_files(tokenizer))


def _words_json(tokenizer: WordTokenizer) -> bytes:
    words = {"source": tokenizer.source, "target": tokenizer.target}
    return json.dumps(words | {"unk_token": tokenizer.special["unk_token"]}).encode()


def _own_files(tokenizer: text.Tokenizer) -> list[Path]:
    files = tokenizer.files
    home = files.folder if tokenizer.kind == "byt5" else files.path(*text.VOCABULARIES).parent
    return [path for path in text.files_in(home) if path.is_file()] if home else []


def _complete_config(tokenizer: text.Tokenizer, folder: Path) -> None:
    """Brings what lies elsewhere: PLATO's file of special tokens, and a class in config.json."""
    path = folder / "tokenizer_config.json"
    config = json.loads(path.read_bytes()) if path.is_file() else {}
    if (name := tokenizer.files.config.get("tokenizer_class")) and not config.get(
        "tokenizer_class"
    ):
        config["tokenizer_class"] = name
        path.write_text(json.dumps(config))
    if listed := tokenizer.files.find(config.get("special_tokens_file") or ""):
        shutil.copyfile(listed, folder / _UNSPLIT)
        path.write_text(json.dumps(config | {"special_tokens_file": _UNSPLIT}))


def _behaviour(tokenizer: text.Tokenizer) -> list[int]:
    return [*tokenizer.head, *tokenizer.encode(_PROBE), *tokenizer.tail]


def read_saved_tokenizer(folder: Path, facts: ModelFacts) -> text.Tokenizer | None:
    if not (folder / _WORDS).is_file():
        return text.read_tokenizer(folder, facts.library, facts.family)
    saved = json.loads((folder / _WORDS).read_bytes())
    tokenizer = WordTokenizer((saved["source"], saved["target"]), facts.token_ids)
    tokenizer.special["unk_token"] = saved["unk_token"]
    return tokenizer
