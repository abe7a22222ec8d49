"""Opens a model's config and weights, wherever they are. Nothing here knows an architecture."""

from __future__ import annotations

from fast_generation.checkpoints.checkpoint import Checkpoint
from fast_generation.checkpoints.live import open_state_dict
from fast_generation.checkpoints.pdparams import read_pdparams
from fast_generation.checkpoints.sources import open_checkpoint

__all__ = ["Checkpoint", "open_checkpoint", "open_state_dict", "read_pdparams"]
