"""Loads a state dict completely or not at all. Paddle itself only warns about a missing weight."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle

from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName


def load_state(model: paddle.nn.Layer, state: Mapping[str, Any], argument: str) -> None:
    if not isinstance(state, Mapping):
        message = f" is a {type(state).__name__}; it must be a state dict"
        raise InvalidTypeError(OptionName(argument), message)
    own = model.state_dict()
    present = {id(parameter) for name, parameter in own.items() if name in state}
    for name, parameter in own.items():
        if id(parameter) not in present:  # tied weights need only one of their names
            message = f" lacks {name}; it must hold every weight of the model"
            raise InvalidValueError(OptionName(argument), message, code="invalid_source")
        if name in state and list(state[name].shape) != list(parameter.shape):
            raise InvalidValueError(
                f"{name} in {argument} has shape {list(state[name].shape)}; "
                f"the model needs {list(parameter.shape)}",
                option=argument,
                code="invalid_source",
            )
    for name, parameter in own.items():
        if name in state:
            parameter.set_value(paddle.to_tensor(state[name]).astype(parameter.dtype))


class RepackOnLoad(paddle.nn.Layer):
    """A layer that owns its parameters, and calls its own `refresh` whenever they are loaded."""

    def set_state_dict(self, *args: Any, **kwargs: Any) -> Any:
        result = super().set_state_dict(*args, **kwargs)
        self.refresh()
        return result

    set_dict = load_dict = set_state_dict
