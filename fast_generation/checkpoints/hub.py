"""Fetches the files of a Hugging Face Hub repository that generation needs, and no others."""

from __future__ import annotations

from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants

from fast_generation import text
from fast_generation.checkpoints.folder import CONFIG_FILES, WEIGHT_FILES, find_file, shards

_SMALL_FILES = (*CONFIG_FILES, "generation_config.json", *text.FILES)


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


def _cached(name: str) -> Path | None:
    """Follows the cache's documented layout: the client's own look-up is slow to import."""
    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    if not (main := repository / "refs" / "main").is_file():
        return None
    folder = repository / "snapshots" / main.read_text()
    has_small_files = find_file(folder, CONFIG_FILES) and find_file(folder, text.VOCABULARIES)
    return folder if has_small_files and _has_weights(folder) else None


def hub_folder(name: str) -> Path:
    """A checkpoint that is in the cache is opened without asking the network."""
    if folder := _cached(name):
        return folder
    from huggingface_hub import errors

    try:
        return _download(name)
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise ValueError(
            f"source is {name!r}, which is neither a folder nor a Hugging Face Hub model that you "
            "can read; it must be one of these (such as 'google-t5/t5-small') or a PaddleNLP model"
        ) from error
    except (errors.LocalEntryNotFoundError, errors.OfflineModeIsEnabled) as error:
        raise ValueError(
            f"source is {name!r}, which is no folder and is not downloaded, and the Hugging Face "
            "Hub did not serve it; check the name, the connection and HF_HUB_OFFLINE"
        ) from error
