"""The settings of the cache of keys and values: `cache_precision` and `prefix_cache`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral

from fast_generation.common import kinds
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.spec import PackedModel

CACHE_PRECISIONS = ("auto", "float32", "float16", "bfloat16", "int8")


def _size(value: object) -> str | int:
    if isinstance(value, str) and value == "auto":
        return value
    if isinstance(value, bool) or not isinstance(value, Integral | str):
        raise TypeError
    if isinstance(value, str) or not 0 <= int(value) <= 2**62:
        raise ValueError
    return int(value)


SIZE = kinds.Kind(
    "'auto' or a number of bytes, where 0 is off", _size, lambda w: w if w == "auto" else int(w)
)


@dataclass(frozen=True)
class Caching:
    """The two arguments as a caller gave them. It checks them before any weights are read."""

    cache_precision: str = "auto"
    prefix_cache: str | int = "auto"

    def __post_init__(self) -> None:
        if kinds.TEXT.check("cache_precision", self.cache_precision) not in CACHE_PRECISIONS:
            message = f" is {self.cache_precision!r}; it must be one of {list(CACHE_PRECISIONS)}"
            raise InvalidValueError(OptionName("cache_precision"), message)
        SIZE.check("prefix_cache", self.prefix_cache)

    def apply(self, model: PackedModel, exported: bool = False) -> PackedModel:
        """With "auto", the engine chooses for its device, and an export keeps what it names."""
        precision = self.cache_precision
        if precision == "auto" and (exported or model.precision == "float32"):
            precision = model.cache_precision
        size = model.prefix_cache if self.prefix_cache == "auto" else int(self.prefix_cache)
        return replace(model, cache_precision=precision, prefix_cache=size)
