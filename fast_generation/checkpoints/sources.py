"""The arguments `source`, `adapter` and `revision`, in each of their forms."""

from __future__ import annotations

import logging
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from fast_generation.checkpoints import peft
from fast_generation.checkpoints.checkpoint import Checkpoint
from fast_generation.checkpoints.folder import WEIGHT_FILES, open_folder
from fast_generation.checkpoints.hub import hub_folder
from fast_generation.checkpoints.live import open_model
from fast_generation.checkpoints.tuning import Tuning
from fast_generation.checkpoints.tuning_folder import TUNING_CONFIGS, open_tuning
from fast_generation.common import kinds
from fast_generation.common.files import find_file
from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName, blamed_on

_log = logging.getLogger("fast_generation")
# Their makers' checkpoints carry the code that transformers has since taken in.
_ADOPTED_CODE = {
    "phi3": "modeling_phi3.Phi3ForCausalLM",
    "ernie4_5": "modeling_ernie4_5.Ernie4_5_ForCausalLM",
}


def open_checkpoint(
    source: object, adapter: Any = None, revision: str | None = None, verify: bool = True
) -> Checkpoint:
    """Opens a hub name, a folder or a Paddle model, without reading any weight yet."""
    if revision is not None:
        kinds.TEXT.check("revision", revision)
    tuning = None if adapter is None else _open_adapter(adapter)
    if isinstance(source, str | os.PathLike):
        checkpoint = _open_saved(_folder("source", source, revision), tuning is not None)
        if verify:
            _refuse_own_code(checkpoint)
    else:
        refuse_revision(revision)
        checkpoint = open_model(source)
    if tuning and checkpoint.tuning:
        message = f" is given, but source has {checkpoint.tuning.name} already; pass its base model"
        raise InvalidValueError(OptionName("adapter"), message, code="conflicting_options")
    return replace(checkpoint, tuning=tuning) if tuning else checkpoint


def refuse_revision(revision: str | None) -> None:
    if revision is not None:
        message = f" is {kinds.show(revision)}, but only a hub name has revisions; leave it out"
        raise InvalidValueError(OptionName("revision"), message, code="not_applicable")


def _folder(argument: str, given: str | os.PathLike[str], revision: str | None = None) -> Path:
    path = Path(given).expanduser()
    if given != "" and path.is_dir():
        refuse_revision(revision)
        return path
    if path.is_file():
        raise ValueError(f"{argument} is the file {str(path)!r}; it must be a checkpoint's folder")
    if not isinstance(given, str):
        raise ValueError(f"{argument} is {str(path)!r}, and there is no such folder")
    return hub_folder(given, revision, argument)


@blamed_on(option="adapter", code="invalid_source")
def _open_adapter(adapter: Any) -> Tuning:
    if not isinstance(adapter, str | os.PathLike):
        message = f" is {kinds.show(adapter)}; it must be a folder or a hub name"
        raise InvalidTypeError(OptionName("adapter"), message)
    return open_tuning(_folder("adapter", adapter))


def _open_saved(folder: Path, has_adapter: bool) -> Checkpoint:
    """Opens a folder that holds a model, an adapter, or both."""
    own = find_file(folder, TUNING_CONFIGS)
    if own is None:
        return open_folder(folder)
    if not find_file(folder, WEIGHT_FILES):
        return _with_its_base(open_tuning(folder))
    checkpoint = open_folder(folder)
    if has_adapter:
        return checkpoint
    if own.name == peft.CONFIG and checkpoint.conventions == "transformers":
        _log.warning("%s holds a model and an adapter; as in transformers, it is applied", folder)
        return replace(checkpoint, tuning=open_tuning(folder))
    _log.warning(
        "%s holds a model and %s; as in its own library, only the model is loaded. "
        "Pass the folder as adapter too, to apply that",
        folder,
        own.name,
    )
    return checkpoint


def _with_its_base(tuning: Tuning) -> Checkpoint:
    remedy = "pass the model as source, and this folder as adapter"
    if not (tuning.base and isinstance(tuning.base, str)):
        raise ValueError(f"{tuning.name} does not name its base model; {remedy}")
    try:
        revision = None if Path(tuning.base).expanduser().is_dir() else tuning.base_revision
        revision = revision and kinds.TEXT.check(("its revision",), revision)
        base = open_folder(_folder("its base model", tuning.base, revision))
    except (ValueError, TypeError, OSError, RuntimeError) as error:
        raise ValueError(f"cannot open {tuning.name}: {error}. Or {remedy}") from error
    return replace(base, tuning=tuning)


def _refuse_own_code(checkpoint: Checkpoint) -> None:
    """A checkpoint's `auto_map` names Python in its folder, which may compute anything."""
    classes = checkpoint.config.get("auto_map")
    if not isinstance(classes, dict):
        return
    code = classes.get("AutoModelForCausalLM") or classes.get("AutoModelForSeq2SeqLM")
    code = code or classes.get("AutoModel")
    if not code:
        return
    if str(code).rpartition("--")[2] != _ADOPTED_CODE.get(checkpoint.family):
        raise ValueError(
            f"auto_map in the model's config names code of its own, {code}, which cannot be run; "
            f"if that computes a plain {checkpoint.family} model, pass verify=False"
        )
    _log.warning("auto_map names %s; as in transformers, the built-in model is used", code)
