"""FastGeneration's model-parallel settings. The engine runs a model in one process."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fast_generation.common import kinds
from fast_generation.errors import InvalidValueError, OptionName

_WORLD_SIZE_VARIABLES = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")


@dataclass
class FTParaConf:
    """The settings of a single process, which holds every layer and the whole of each weight."""

    layer_para_batch_size: int = 1
    is_partial_model: bool = False

    no_para = True
    world_size = tensor_para_size = layer_para_size = 1
    rank = tensor_para_rank = layer_para_rank = 0

    def is_last_group(self) -> bool:
        return True

    def is_load(self, i: int, num_layer: int) -> bool:
        return True

    def slice_weight(self, weight: Any, axis: int, phase: int = 1, out_param: bool = False) -> Any:
        return weight

    def set_partial_model(self, is_partial_model: bool) -> None:
        self.is_partial_model = is_partial_model

    def fit_partial_model(self, model: Any, state_to_load: Mapping[str, Any]) -> Mapping[str, Any]:
        return state_to_load


_conf = FTParaConf()


def get_ft_para_conf() -> FTParaConf:
    return _conf


def enable_ft_para(
    tensor_para_size: int | None = None,
    layer_para_size: int | None = None,
    layer_para_batch_size: int = 1,
) -> None:
    """Accepts the settings of one process, and refuses any split of the model."""
    if tensor_para_size is None:  # it stands for all the processes that were launched
        tensor_para_size = max(int(os.environ.get(name, 1)) for name in _WORLD_SIZE_VARIABLES)
    sizes = {"tensor_para_size": tensor_para_size, "layer_para_size": layer_para_size}
    for name, size in sizes.items():
        if size is not None and kinds.INTEGER.check(name, size) != 1:
            raise InvalidValueError(
                f"{name} is {size}; it must be 1, because a model runs in one process "
                "(`threads` sets how many CPUs it uses)",
                option=name,
            )
    if kinds.INTEGER.check("layer_para_batch_size", layer_para_batch_size) < 1:
        message = f" is {layer_para_batch_size}; it must be at least 1"
        raise InvalidValueError(OptionName("layer_para_batch_size"), message)
    _conf.layer_para_batch_size = layer_para_batch_size
