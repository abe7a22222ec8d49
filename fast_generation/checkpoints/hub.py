"""Fetches the files of a Hugging Face Hub repository that generation needs, and no others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants

from fast_generation import text
from fast_generation.checkpoints.folder import CONFIG_FILES, WEIGHT_FILES, shards

_SMALL_FILES = (*CONFIG_FILES, "generation_config.json", *text.FILES)


def hub_folder(name: str) -> Path:
    """Returns a hub model's local folder. The network is used only if the cache lacks files."""
    cached = _cached(name)
    whole = cached if cached and _first(cached, CONFIG_FILES) and _has_weights(cached) else None
    if whole and _first(whole, text.VOCABULARIES):
        return whole
    try:
        folder = _download("source", name, _SMALL_FILES)
    except ValueError:
        if whole:  # a model without a tokenizer still works on token ids
            return whole
        raise
    if not _first(folder, CONFIG_FILES):
        raise ValueError(f"{name} is no model: it needs one of {', '.join(CONFIG_FILES)}")
    if not _has_weights(folder):  # weights come last, so a partial download never looks complete
        _download_weights(name, folder)
    return folder


def tokenizer_folder(name: str) -> Path:
    try:
        return _download("tokenizer", name, text.FILES)
    except ValueError:
        if (cached := _cached(name)) and _first(cached, text.VOCABULARIES):
            return cached
        raise


def _cached(name: str) -> Path | None:
    """Finds a model's folder in the cache by hand, since the client's look-up is slow to import."""
    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    main = repository / "refs" / "main"
    return repository / "snapshots" / main.read_text() if main.is_file() else None


def _first(folder: Path, names: Sequence[str]) -> Path | None:
    """Returns the first of the files that exists. A dangling link counts as not yet fetched."""
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _has_weights(folder: Path) -> bool:
    entry = _first(folder, WEIGHT_FILES)
    return entry is not None and all(path.is_file() for path in shards(entry))


def _download(argument: str, name: str, files: Sequence[str]) -> Path:
    with _hub_errors(argument, name, "it"):
        # Ask first, because snapshot_download has no timeout, and when a request fails it silently
        # returns whatever part of the repository is in the cache.
        hub.model_info(name, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.snapshot_download(name, allow_patterns=list(files)))


def _download_weights(name: str, folder: Path) -> None:
    def fetch(file: str) -> Path:
        with _hub_errors("source", name, file):
            return Path(hub.hf_hub_download(name, file, revision=folder.name))

    with _hub_errors("source", name, "its list of files"):
        available = hub.list_repo_files(name, revision=folder.name)
    if (entry := next((file for file in WEIGHT_FILES if file in available), None)) is None:
        raise ValueError(f"{name} has no weights: it needs one of {', '.join(WEIGHT_FILES)}")
    for path in shards(fetch(entry)):
        fetch(path.name)


@contextmanager
def _hub_errors(argument: str, name: str, what: str) -> Iterator[None]:
    """Turns any error of the hub client into a ValueError. Their types vary with its version."""
    from huggingface_hub import errors

    start = f"{argument} is {name!r}, which is"
    try:
        yield
    except errors.GatedRepoError as error:
        raise ValueError(
            f"{start} a gated model; accept its terms on the Hugging Face Hub, and set HF_TOKEN"
        ) from error
    except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
        raise ValueError(
            f"{start} neither a folder nor a Hugging Face Hub model that you can read; it must be "
            "one of these (such as 'google-t5/t5-small') or a PaddleNLP object"
        ) from error
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise ValueError(
            f"{start} no folder and is not downloaded, and the Hugging Face Hub did not serve "
            f"{what} ({cause}); check the name, the connection, HF_HUB_OFFLINE and the free space"
        ) from error
