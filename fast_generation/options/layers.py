"""Where an option's value comes from: the layers of settings, and the merge that stacks them."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple

from fast_generation.common import kinds
from fast_generation.errors import InvalidTypeError
from fast_generation.options.definition import NAMES, OPTIONS
from fast_generation.options.foreign import WAIVABLE, advice_for


class Layer(enum.IntEnum):
    """A higher layer overrides a lower one."""

    LIBRARY = 0
    CHECKPOINT = 1
    EXPORT = 2
    DEFAULTS = 3
    """`with_defaults`, or a server's flags."""
    CALL = 4


class Setting(NamedTuple):
    value: Any
    layer: Layer
    keyword: str
    """The option's name or alias, as that layer spelled it."""


class Settings(dict[str, Setting]):
    """The options that are set, under their own names."""

    def value(self, name: str, fallback: Any = None) -> Any:
        return self[name].value if name in self else fallback

    def checked(self, name: str) -> Any:
        """The value in plain Python types, or None. Refuses a value of the wrong type."""
        if name not in self:
            return None
        return OPTIONS[name].kind.check(self[name].keyword, self[name].value)

    def given(self, name: str) -> bool:
        """Whether the call itself sets it."""
        return name in self and self[name].layer is Layer.CALL

    def chosen(self, name: str) -> bool:
        """Whether a person set it for this use, as opposed to the library or the checkpoint."""
        return name in self and self[name].layer > Layer.CHECKPOINT

    def spellings(self, lowest: Layer = Layer.CALL) -> dict[str, str]:
        return {name: s.keyword for name, s in self.items() if s.layer >= lowest}

    def merge(
        self, layer: Layer, keywords: Mapping[str, Any], none_is_off: bool = False
    ) -> Settings:
        """These settings with `keywords` on top. Every layer is applied here and nowhere else.

        None sets nothing. With `none_is_off`, it removes the options that transformers turns off
        that way.
        """
        own: dict[str, Setting] = {}
        below = dict(self)
        for keyword, value in keywords.items():
            if keyword not in NAMES:
                if value is None and keyword in WAIVABLE:
                    if keyword == "stop_strings" and not self.chosen("stop"):
                        below.pop("stop", None)
                    continue
                message = f"{keyword}={kinds.show(value)} is not a generation option; "
                advice = advice_for(keyword) or f"known: {', '.join(OPTIONS)}"
                raise InvalidTypeError(message, advice, option=keyword, code="unknown_option")
            option = NAMES[keyword]
            if value is None:
                if none_is_off and option.none_is_off:
                    below.pop(option.name, None)
            elif other := own.get(option.name):
                raise InvalidTypeError(
                    f"{other.keyword}={kinds.show(other.value)} and {keyword}={kinds.show(value)} "
                    "are the same option; pass one of them",
                    option=keyword,
                    code="conflicting_options",
                )
            else:
                own[option.name] = Setting(value, layer, keyword)
        return Settings(below | own)


def given_settings(keywords: Mapping[str, Any]) -> Settings:
    """A call's keywords alone. This refuses unknown names, and needs no model."""
    return Settings().merge(Layer.CALL, keywords)
