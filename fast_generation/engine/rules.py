"""The engine's rules and limits. They are defined in C++, and read from it once."""

from __future__ import annotations

import ctypes
import functools
import json
from dataclasses import dataclass
from typing import Any

from fast_generation.engine import library


@dataclass(frozen=True)
class BeamRule:
    """What callers must know of a row of the table in `ops/search/beam_rules.cc`."""

    penalises_length: bool
    has_early_stopping: bool
    has_groups: bool
    draws: bool
    """It draws its beams at random, unless `deterministic` is set."""
    greedy_with_one_beam: bool
    """Its own library runs greedy search when it is given one beam."""
    sees_only_new_tokens: bool
    """Repetition penalties and bans ignore the prompt."""


@dataclass(frozen=True)
class Limits:
    """The largest values that the engine accepts."""

    threads: int
    length: int
    top_log_probs: int
    layers: int
    heads: int
    head_size: int
    width: int
    """Of hidden states and feed-forward layers."""
    rows: int
    """Of a vocabulary, or a table of positions."""
    tuned_prefix: int


@functools.cache
def _rules() -> dict[str, Any]:
    text = ctypes.c_char_p()
    library.call("fg_rules", ctypes.byref(text))
    rules: dict[str, Any] = json.loads(text.value or b"")
    rules["beam_rules"] = {name: BeamRule(**row) for name, row in rules["beam_rules"].items()}
    rules["limits"] = Limits(**rules["limits"])
    return rules


def beam_rules() -> dict[str, BeamRule]:
    """By name. The first is the engine's default."""
    return dict(_rules()["beam_rules"])


def precisions() -> tuple[str, ...]:
    return tuple(_rules()["drafts"])


def drafts(precision: str) -> tuple[str, ...]:
    """The precisions that are narrow enough for a draft of a model in `precision`."""
    return tuple(_rules()["drafts"].get(precision, ()))


def head_gains(decoder_layers: int) -> list[str]:
    """The tensors that may be the weight of the last norm before the head. The first that a model
    has is that weight."""
    return [name.format(decoder_layers - 1) for name in _rules()["head_gains"]]


def limits() -> Limits:
    found: Limits = _rules()["limits"]
    return found
