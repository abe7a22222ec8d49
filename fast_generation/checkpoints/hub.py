"""Fetches the files of a Hugging Face Hub repository that generation needs, and no others."""

from __future__ import annotations

from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import HFValidationError, RepositoryNotFoundError

from fast_generation.checkpoints.folder import CONFIG_FILES, WEIGHT_FILES, find_file, shards

_VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.json",
    "vocab.txt",
    "spiece.model",
    "spm.model",
    "tokenizer.model",
    "sentencepiece.model",
    "sentencepiece.bpe.model",
)
_SMALL_FILES = (
    *CONFIG_FILES,
    *_VOCABULARY_FILES,
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "source.spm",
    "target.spm",
    "target_vocab.json",
    "chat_template.jinja",
    "chat_template.json",
)


def _has_weights(folder: Path) -> bool:
    entry = find_file(folder, WEIGHT_FILES)
    return entry is not None and all(path.is_file() for path in shards(entry))


def _download(name: str) -> Path:
    """The weights come last, so an interrupted download never looks complete."""
    folder = Path(hub.snapshot_download(name, allow_patterns=list(_SMALL_FILES)))
    if not _has_weights(folder):
        available = hub.list_repo_files(name, revision=folder.name)
        entry = next((file for file in WEIGHT_FILES if file in available), None)
        if entry is None:
            raise ValueError(f"{name} has no weights: it needs one of {', '.join(WEIGHT_FILES)}")
        for path in shards(Path(hub.hf_hub_download(name, entry, revision=folder.name))):
            hub.hf_hub_download(name, path.name, revision=folder.name)
    return folder


def hub_folder(name: str) -> Path:
    """A checkpoint that is in the cache is opened without asking the network."""
    try:
        for file in CONFIG_FILES:
            if isinstance(cached := hub.try_to_load_from_cache(name, file), str):
                folder = Path(cached).parent
                if _has_weights(folder) and find_file(folder, _VOCABULARY_FILES):
                    return folder
        return _download(name)
    except (HFValidationError, RepositoryNotFoundError) as error:
        raise ValueError(
            f"source is {name!r}, which is neither a folder nor a Hugging Face Hub model that you "
            "can read; it must be one of these (such as 'google-t5/t5-small') or a PaddleNLP model"
        ) from error
