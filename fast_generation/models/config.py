"""Reads a checkpoint's config, with errors that name the key whose value is unsupported."""

from __future__ import annotations

from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any, NoReturn, TypeVar

from fast_generation.common.kinds import show
from fast_generation.engine.rules import limits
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

# The engine's limits. They are checked here too, before a config's sizes allocate any memory.
LIMITS = limits()


class Config:
    """A model's config, with getters that check each value. A null value counts as missing."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self._values = {key: value for key, value in values.items() if value is not None}

    def get(self, key: str, default: Any = None) -> Any:
        return self._values.get(key, default)

    def spelling(self, *keys: str) -> str:
        """Returns the one of a setting's alternative names that this config uses."""
        return next((key for key in keys if key in self._values), keys[0])

    def refuse(self, key: str, wanted: str) -> NoReturn:
        found = show(self._values[key]) if key in self._values else "missing"
        raise ValueError(f"{key} in the model's config is {found}; it must be {wanted}")

    def size(
        self, key: str, default: int | None = None, *, least: int = 1, most: int = LIMITS.rows
    ) -> int:
        value = self.get(key, default)
        if isinstance(value, bool) or not (
            isinstance(value, Integral) and least <= int(value) <= most
        ):
            self.refuse(key, f"an integer from {least} to {most:,}")
        return int(value)

    def width(self, key: str, default: int | None = None) -> int:
        return self.size(key, default, most=LIMITS.width)

    def layers(self, key: str, default: int | None = None) -> int:
        return self.size(key, default, most=LIMITS.layers)

    def divisor(self, key: str, whole: int, default: int | None = None) -> int:
        if whole % (value := self.size(key, default, most=LIMITS.heads)):
            self.refuse(key, f"a divisor of {whole}")
        return value

    def heads(self, key: str, hidden: int, alias: str | None = None) -> int:
        """Returns the number of attention heads, which must divide the hidden size."""
        heads = self.divisor(key, hidden)
        if hidden // heads > LIMITS.head_size:
            self.refuse(
                key, f"enough to keep a head within {LIMITS.head_size} of the {hidden} channels"
            )
        if alias:
            self.agree(alias, key)
        return heads

    def agree(self, alias: str, key: str) -> None:
        """Refuses an `alias` that contradicts `key`, since the library would use the alias."""
        if self.get(alias, self.get(key)) != self.get(key):
            self.refuse(alias, f"{self.get(key)}, as {key} is, which is the same setting")

    def number(self, key: str, default: float | None = None, *, most: float = 1e12) -> float:
        value = self.get(key, default)
        if not (isinstance(value, Real) and not value < 1e-30 and value <= most):
            self.refuse(key, f"a positive number, at most {most:g}")
        return float(value)

    def epsilon(self, key: str, default: float) -> float:
        return self.number(key, default, most=1)

    def flag(self, key: str, default: bool) -> bool:
        """Returns a boolean. Strings are refused, since "false" would count as true."""
        if (value := self.get(key, default)) not in (False, True):
            self.refuse(key, "true or false")
        return bool(value)

    def section(self, key: str) -> Config:
        values = self.get(key) or {}
        if not isinstance(values, Mapping) or any(isinstance(v, Mapping) for v in values.values()):
            self.refuse(key, "one set of named settings, the same for every layer")
        return Config(values)

    def updated(self, other: Config) -> Config:
        return Config(self._values | other._values)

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
