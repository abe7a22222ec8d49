"""Finds out which kind of tuning a folder holds."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from fast_generation.checkpoints import paddle_tuning, peft
from fast_generation.checkpoints.tuning import Tuning
from fast_generation.common.files import find_file

_READERS: dict[str, Callable[[Path], Tuning] | None] = {
    peft.CONFIG: peft.read_peft,
    paddle_tuning.LORA_CONFIG: paddle_tuning.read_lora,
    paddle_tuning.PREFIX_CONFIG: paddle_tuning.read_prefix,
    "vera_config.json": None,
    "lokr_config.json": None,
}
TUNING_CONFIGS = tuple(_READERS)
TUNING_WEIGHTS = (*peft.WEIGHT_FILES, *paddle_tuning.WEIGHT_FILES)


def open_tuning(folder: Path) -> Tuning:
    config = find_file(folder, TUNING_CONFIGS)
    if config is None or (read := _READERS[config.name]) is None:
        found = (
            f"holds {config.name}, whose method is not implemented" if config else "is no adapter"
        )
        known = ", ".join(name for name, reader in _READERS.items() if reader)
        raise ValueError(f"{folder} {found}; it needs one of {known}")
    tuning = read(folder)
    tensors = tuning.tensors()
    if not tensors and tuning.prefix is None:
        raise ValueError(f"{tuning.name} holds no weights; save it again")
    for key, tensor in tensors.items():
        if not tensor.is_float:
            raise ValueError(
                f"{key} has dtype {tensor.dtype}; it must be float32, float16 or bfloat16"
            )
    return tuning
