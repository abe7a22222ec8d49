"""Fetches the files of a Hugging Face Hub repository that generation needs, and no others."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub import constants

from fast_generation import text
from fast_generation.checkpoints.folder import CONFIG_FILES, WEIGHT_FILES, shards
from fast_generation.checkpoints.tuning_folder import TUNING_CONFIGS, TUNING_WEIGHTS
from fast_generation.errors import InvalidValueError, OptionName

_SMALL_FILES = (*CONFIG_FILES, *TUNING_CONFIGS, "generation_config.json", *text.FILES)
# A model loads without these, but with other results. So a cache must have each, or know that the
# repository lacks it.
_OPTIONAL_FILES = (
    "generation_config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "adapter_config.json",
)


def hub_folder(name: str, revision: str | None = None, argument: str = "source") -> Path:
    """Returns the local folder of a model or an adapter on the hub. The network is used only if the
    cache lacks files."""
    cached = _cached(name, revision)
    usable = cached if cached and _is_usable(cached) else None
    if usable and not _unknown_files(usable):
        return usable
    try:
        folder = _download(argument, name, _SMALL_FILES, revision)
    except ValueError:
        if not usable:
            raise
        logging.getLogger("fast_generation").warning(
            "the hub cannot be reached, so %s is loaded without whichever of these it has: %s",
            name,
            ", ".join(_unknown_files(usable)),
        )
        return usable
    if not _first(folder, (*CONFIG_FILES, *TUNING_CONFIGS)):
        raise ValueError(f"{name} is no model: it needs one of {', '.join(CONFIG_FILES)}")
    if not _is_usable(folder) or _unknown_files(folder):
        _download_weights(argument, name, folder)
    # This comes last, so a partial download never looks complete. A cache may be read-only.
    with suppress(OSError):
        for file in _unknown_files(folder):
            (mark := _mark_of_absence(folder, file)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return folder


def tokenizer_folder(name: str) -> Path:
    try:
        # The model's config may name the tokenizer's class.
        return _download("tokenizer", name, (*text.FILES, "config.json"))
    except ValueError:
        if (cached := _cached(name)) and _first(cached, text.VOCABULARIES):
            return cached
        raise


def _cached(name: str, revision: str | None = None) -> Path | None:
    """Finds a model's folder in the cache by hand, since the client's look-up is slow to import."""
    repository = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return repository / "snapshots" / revision
    reference = repository / "refs" / (revision or "main")
    return repository / "snapshots" / reference.read_text() if reference.is_file() else None


def _mark_of_absence(folder: Path, file: str) -> Path:
    """Where the hub's client notes that a revision has no such file."""
    return folder.parents[1] / ".no_exist" / folder.name / file


def _unknown_files(folder: Path) -> list[str]:
    """The files that the repository may have, although they are not in the cache."""
    wanted = [*_OPTIONAL_FILES, *([] if _first(folder, text.VOCABULARIES) else ["tokenizer.json"])]
    return [
        file
        for file in wanted
        if not ((folder / file).is_file() or _mark_of_absence(folder, file).exists())
    ]


def _first(folder: Path, names: Sequence[str]) -> Path | None:
    """Returns the first of the files that exists. A dangling link counts as not yet fetched."""
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _has_weights(folder: Path, names: Sequence[str]) -> bool:
    entry = _first(folder, names)
    return entry is not None and all(path.is_file() for path in shards(entry))


def _is_usable(folder: Path) -> bool:
    if _first(folder, TUNING_CONFIGS):
        return _has_weights(folder, TUNING_WEIGHTS)
    return bool(_first(folder, CONFIG_FILES)) and _has_weights(folder, WEIGHT_FILES)


def _download(argument: str, name: str, files: Sequence[str], revision: str | None = None) -> Path:
    with _hub_errors(argument, name, "it"):
        # Ask first, because snapshot_download has no timeout, and when a request fails it silently
        # returns whatever part of the repository is in the cache.
        hub.model_info(name, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(files)))


def _download_weights(argument: str, name: str, folder: Path) -> None:
    """Fetches the model's weights, and then an adapter's, unless the cache has them."""

    def fetch(file: str) -> Path:
        with _hub_errors(argument, name, file):
            return Path(hub.hf_hub_download(name, file, revision=folder.name))

    groups = [WEIGHT_FILES, *([TUNING_WEIGHTS] if _first(folder, TUNING_CONFIGS) else [])]
    if not (missing := [names for names in groups if not _has_weights(folder, names)]):
        return
    with _hub_errors(argument, name, "its list of files"):
        available = hub.list_repo_files(name, revision=folder.name)
    for names in missing:
        if entry := next((file for file in names if file in available), None):
            for path in shards(fetch(entry)):
                fetch(path.name)
        elif names is groups[-1]:
            raise ValueError(f"{name} has no weights: it needs one of {', '.join(names)}")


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
    except errors.RevisionNotFoundError as error:
        message = f" is no branch, tag or commit of {name} on the Hugging Face Hub"
        raise InvalidValueError(OptionName("revision"), message, code="invalid_source") from error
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
