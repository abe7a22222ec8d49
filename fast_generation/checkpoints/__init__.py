"""Opens a model's config and weights, wherever they are. Nothing here knows an architecture."""

from __future__ import annotations

import os
from pathlib import Path

from fast_generation.checkpoints.checkpoint import Checkpoint
from fast_generation.checkpoints.folder import open_folder
from fast_generation.checkpoints.hub import hub_folder
from fast_generation.checkpoints.live import open_model, open_state_dict
from fast_generation.checkpoints.pdparams import read_pdparams

__all__ = ["Checkpoint", "open_checkpoint", "open_state_dict", "read_pdparams"]


def open_checkpoint(source: object) -> Checkpoint:
    """Opens a hub name, a folder or a PaddleNLP model, without reading any weight yet."""
    if not isinstance(source, str | os.PathLike):
        return open_model(source)
    path = Path(source).expanduser()
    if source != "" and path.is_dir():
        return open_folder(path)
    if path.is_file():
        raise ValueError(f"source is the file {str(path)!r}; it must be a checkpoint's folder")
    if not isinstance(source, str):
        raise ValueError(f"source is {str(path)!r}, and there is no such folder")
    return open_folder(hub_folder(source))
