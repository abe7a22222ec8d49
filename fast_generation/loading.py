"""`load`: from a name, a folder or a model to a `Generator`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from fast_generation import models, text
from fast_generation.checkpoints import Checkpoint, open_checkpoint
from fast_generation.defaults import read_defaults
from fast_generation.devices import choose_device
from fast_generation.engine import Engine, check_draft, thread_count
from fast_generation.generator import Generator
from fast_generation.packing import check_precision
from fast_generation.prompts import Layout


def load(
    source: Any,
    *,
    tokenizer: Any = None,
    precision: str = "float32",
    device: str = "auto",
    threads: int | None = None,
    draft: str | None = "auto",
) -> Generator:
    """Packs a model for the engine.

    `source` is a Hugging Face Hub name, a Hugging Face or PaddleNLP folder, or a PaddleNLP model.
    `tokenizer` is a folder, a hub name or a PaddleNLP tokenizer, and defaults to the checkpoint's
    own. A model without one works on ids. `threads` defaults to every CPU the process may use.
    `draft` guesses tokens for the real weights to check: it changes the speed, never the text.
    """
    check_precision(precision)
    check_draft(draft, precision)
    device = choose_device(device, draft)
    thread_count(threads)  # all refused before a download, not after it

    checkpoint = open_checkpoint(source)
    words = _open_tokenizer(tokenizer, checkpoint)
    model = models.pack(checkpoint, precision)
    return Generator(
        Engine(model, threads, draft, device),
        Layout(model.spec, words, dialogue=checkpoint.family == "unified_transformer"),
        read_defaults(
            checkpoint.library, checkpoint.generation_config, model.spec.encoder is not None
        ),
    )


def _open_tokenizer(source: Any, checkpoint: Checkpoint) -> text.Tokenizer | None:
    library, family = checkpoint.library, checkpoint.family
    if source is None:
        own = checkpoint.folder
        return text.read_tokenizer(own, library, family) if own else None
    if not isinstance(source, str | os.PathLike):
        return text.adopt_tokenizer(source, family)
    if not (source and (folder := Path(source).expanduser()).is_dir()):
        folder, library = _download_tokenizer(os.fspath(source)), "transformers"
    if (tokenizer := text.read_tokenizer(folder, library, family)) is None:
        raise ValueError(
            f"tokenizer is {os.fspath(source)!r}, which holds none; "
            f"it needs one of {', '.join(text.VOCABULARIES)}"
        )
    return tokenizer


def _download_tokenizer(name: str) -> Path:
    import huggingface_hub as hub
    from huggingface_hub import errors

    try:
        return Path(hub.snapshot_download(name, allow_patterns=list(text.FILES)))
    except (
        errors.HFValidationError,
        errors.RepositoryNotFoundError,
        errors.LocalEntryNotFoundError,
    ) as error:
        raise ValueError(
            f"tokenizer is {name!r}; it must be a folder, a Hugging Face Hub model that you can "
            "reach, or a PaddleNLP tokenizer"
        ) from error
