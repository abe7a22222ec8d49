"""Reads a checkpoint's config, and names the key whenever it cannot be honoured."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

from fast_generation.spec import Activation

T = TypeVar("T")

ACTIVATIONS: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_python": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}


class Config:
    """A key that holds null counts as missing."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {key: value for key, value in values.items() if value is not None}

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def spelling(self, *keys: str) -> str:
        """Which of a setting's names this config uses."""
        return next((key for key in keys if key in self._values), keys[0])

    def refuse(self, key: str, wanted: str) -> NoReturn:
        found = repr(self._values[key]) if key in self._values else "missing"
        raise ValueError(f"{key} in the model's config is {found}; it must be {wanted}")

    def size(self, key: str, default: int | None = None) -> int:
        value = self.get(key, default)
        if not isinstance(value, Integral) or int(value) < 1:
            self.refuse(key, "a positive integer")
        return int(value)

    def number(self, key: str, default: float | None = None) -> float:
        value = self.get(key, default)
        if not isinstance(value, Real) or not float(value) > 0:
            self.refuse(key, "a positive number")
        return float(value)

    def divisor(self, key: str, whole: int, default: int | None = None) -> int:
        if whole % (value := self.size(key, default)):
            self.refuse(key, f"a divisor of {whole}")
        return value

    def choice(self, key: str, default: str, known: Mapping[str, T]) -> T:
        value = self.get(key, default)
        if not isinstance(value, str) or value not in known:
            self.refuse(key, f"one of {', '.join(known)}")
        return known[value]

    def activation(self, key: str, default: str) -> Activation:
        return self.choice(key, default, ACTIVATIONS)

    def require(self, **only_values: object) -> None:
        """Refuses the switches that the engine does not implement."""
        for key, value in only_values.items():
            if self.get(key, value) != value:
                self.refuse(key, f"{value!r}, as nothing else is implemented")
