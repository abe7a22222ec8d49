"""A Hugging Face or PaddleNLP folder."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fast_generation.checkpoints.checkpoint import Checkpoint, Library
from fast_generation.checkpoints.pdparams import read_pdparams
from fast_generation.checkpoints.safetensors_file import read_safetensors, safetensors_format
from fast_generation.checkpoints.settings import paddlenlp_settings, transformers_settings
from fast_generation.checkpoints.torch_file import read_torch
from fast_generation.checkpoints.weights import Weights

CONFIG_FILES = ("config.json", "model_config.json")
_READERS: dict[str, Callable[[Path], Weights]] = {
    "model.safetensors": read_safetensors,
    "model_state.pdparams": read_pdparams,
    "pytorch_model.bin": read_torch,
}
WEIGHT_FILES = tuple(name + index for name in _READERS for index in ("", ".index.json"))
"""In order of preference."""


def _read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ValueError(f"{path} holds a {type(content).__name__}; it must hold a JSON object")
    return content


def find_file(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _require_file(folder: Path, names: tuple[str, ...]) -> Path:
    if (path := find_file(folder, names)) is None:
        raise ValueError(f"{folder} is not a whole checkpoint: it needs one of {', '.join(names)}")
    return path


def shards(entry: Path) -> list[Path]:
    """The files that one of `WEIGHT_FILES` stands for."""
    if entry.suffix != ".json":
        return [entry]
    if not (weight_map := _read_json(entry).get("weight_map")):
        raise ValueError(f"{entry} has no weight_map, which must give each tensor's file")
    return [entry.parent / Path(name).name for name in sorted(set(weight_map.values()))]


def _flatten(config: dict[str, Any]) -> dict[str, Any]:
    """Old PaddleNLP configs nest the base model's arguments, and name a class but no type."""
    for argument in config.pop("init_args", ()):
        if isinstance(argument, dict):
            config = argument | config
    if not config.get("model_type"):
        name = config.get("init_class") or (config.get("architectures") or [""])[0]
        family = re.sub(r"(LMHeadModel|Model|For[A-Z]\w*)$", "", name).lower()
        config["model_type"] = family.replace("unifiedtransformer", "unified_transformer")
    return config


def _library(first_file: Path, config: dict[str, Any]) -> Library:
    """The two lay out matrices differently. A converted config keeps its old version key."""
    if first_file.suffix != ".safetensors":
        is_paddle = first_file.suffix == ".pdparams"
    elif written_for := safetensors_format(first_file):
        is_paddle = written_for in ("np", "pd", "paddle")
    else:
        is_paddle = "paddlenlp_version" in config
    return "paddlenlp" if is_paddle else "transformers"


def open_folder(folder: Path) -> Checkpoint:
    config = _flatten(_read_json(_require_file(folder, CONFIG_FILES)))
    entry = _require_file(folder, WEIGHT_FILES)
    files = [_require_file(folder, (path.name,)) for path in shards(entry)]
    read = _READERS[entry.name.removesuffix(".index.json")]
    weights = {name: tensor for path in files for name, tensor in read(path).items()}
    library = _library(files[0], config)
    saved = find_file(folder, ("generation_config.json",))
    settings = transformers_settings if library == "transformers" else paddlenlp_settings
    generation_config = settings(config, _read_json(saved) if saved else None)
    return Checkpoint(library, config["model_type"], config, generation_config, folder, weights)
