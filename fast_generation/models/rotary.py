"""Rotary positions: a config's settings, and the frequencies that each kind of scaling gives."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from fast_generation.checkpoints import Checkpoint
from fast_generation.models.config import LIMITS, Config

Frequencies = NDArray[np.float32]


@dataclass(frozen=True)
class Rotary:
    frequencies: Frequencies
    """[size / 2], or with `short_positions` two such rows."""
    scale: float = 1.0
    short_positions: int = 0

    @property
    def size(self) -> int:
        return 2 * int(self.frequencies.shape[-1])


@dataclass(frozen=True)
class _Scaling:
    """What a kind of scaling starts from."""

    settings: Config
    size: int
    base: float
    positions: int
    original_positions: int

    @property
    def plain(self) -> Frequencies:
        return rotary_frequencies(self.size, self.base)

    @property
    def factor(self) -> float:
        return self.settings.number("factor", self.positions / self.original_positions)


def rotary_frequencies(size: int, base: float) -> Frequencies:
    """Computes the rotary frequencies, rounding to float32 wherever the libraries do."""
    return np.reciprocal(_wavelengths(size, base))


def _wavelengths(size: int, base: float) -> Frequencies:
    exponents = np.arange(0, size, 2, dtype=np.float32) / np.float32(size)
    return (base ** exponents.astype(np.float64)).astype(np.float32)


def _llama3(scaling: _Scaling) -> Rotary:
    """Divides low frequencies by `factor`, keeps high ones, and blends the rest."""
    rope, frequencies = scaling.settings, scaling.plain
    low, high = rope.number("low_freq_factor"), rope.number("high_freq_factor")
    if high <= low:
        rope.refuse("high_freq_factor", f"above low_freq_factor, {low}")
    turns = scaling.original_positions / (2 * np.pi / frequencies)
    kept = np.clip((turns - low) / (high - low), 0, 1)
    blended = (1 - kept) * frequencies / rope.number("factor") + kept * frequencies
    return Rotary(blended.astype(np.float32))


def _yarn(scaling: _Scaling) -> Rotary:
    """As Llama 3, but it blends by the channel's index, and makes attention sharper."""
    rope, size, factor = scaling.settings, scaling.size, scaling.factor
    if scaling.base <= 1:
        rope.refuse("rope_theta", "above 1")

    def channel(key: str, usual: float) -> float:
        """The channel that makes this many turns over the original positions."""
        turns = rope.number(key) if rope.get(key) else usual
        wavelength = scaling.original_positions / (2 * math.pi * turns)
        return size / 2 * math.log(wavelength, scaling.base)

    first, last = channel("beta_fast", 32), channel("beta_slow", 1)
    if rope.flag("truncate", True):
        first, last = math.floor(first), math.ceil(last)
    first, last = max(first, 0), min(last, size - 1)
    divided = np.clip((np.arange(size // 2) - first) / (last - first or 0.001), 0, 1)
    blended = scaling.plain * (divided / factor + 1 - divided)

    def growth(rate: float) -> float:
        return 1 + 0.1 * rate * math.log(max(factor, 1))

    scale = growth(1)
    if rope.get("mscale") and rope.get("mscale_all_dim"):
        scale = growth(rope.number("mscale")) / growth(rope.number("mscale_all_dim"))
    return Rotary(blended.astype(np.float32), rope.number("attention_factor", scale, most=1e6))


def _longrope(scaling: _Scaling) -> Rotary:
    """Each frequency has a divisor of its own for short sequences, and another for long ones."""
    rope, count, original = scaling.settings, scaling.size // 2, scaling.original_positions
    keys = ("short_factor", "long_factor")
    for key in keys:
        given = rope.get(key)
        fits = isinstance(given, list) and len(given) == count
        if not (fits and all(isinstance(value, Real) and not value < 1e-30 for value in given)):
            rope.refuse(key, f"a list of {count} positive numbers")
    divisors = np.array([rope.get(key) for key in keys], np.float32)
    scale = math.sqrt(1 + math.log(max(scaling.factor, 1), max(original, 2)))
    return Rotary(
        np.reciprocal(divisors * _wavelengths(scaling.size, scaling.base)),
        rope.number("attention_factor", scale, most=1e6),
        original,
    )


_KINDS: dict[str, Callable[[_Scaling], Rotary]] = {
    "default": lambda scaling: Rotary(scaling.plain),
    # Dynamic scaling begins only past the last position, so it changes nothing here.
    "dynamic": lambda scaling: Rotary(scaling.plain),
    "linear": lambda s: Rotary(s.plain / np.float32(s.settings.number("factor", 1.0))),
    "llama3": _llama3,
    "yarn": _yarn,
    "longrope": _longrope,
}
_PHI3_KINDS = {"default": _KINDS["default"], **dict.fromkeys(("longrope", "su", "yarn"), _longrope)}


def rotary_settings(config: Config) -> Config:
    """transformers' settings for all layers, under their older name or their newer one."""
    return config.section("rope_scaling" if config.get("rope_scaling") else "rope_parameters")


def read_rotary(
    config: Config, rope: Config, head_size: int, base: float, share: float | None = None
) -> Rotary:
    """Reads `rope` as transformers does. `base` and `share` apply unless it has its own.

    `share` is the part of a head that turns. None means that the model turns whole heads only.
    """
    if share is None:
        for owner in (config, rope):
            owner.require(partial_rotary_factor=1)
    share = config.number("partial_rotary_factor", share or 1, most=1)
    size = int(head_size * rope.number("partial_rotary_factor", share, most=1))
    if size % 2 or size == 0:
        owner = rope if rope.get("partial_rotary_factor") else config
        owner.refuse("partial_rotary_factor", "such that it leaves an even number of channels")
    positions, key = config.size("max_position_embeddings"), "original_max_position_embeddings"
    original = config.size(key) if config.get(key) else rope.size(key, positions)
    kinds = _PHI3_KINDS if config.get("model_type") == "phi3" else _KINDS
    kind = rope.choice(rope.spelling("rope_type", "type"), "default", kinds)
    return kind(_Scaling(rope, size, rope.number("rope_theta", base), positions, original))


def read_paddlenlp_rotary(checkpoint: Checkpoint, size: int) -> tuple[Rotary, int]:
    """Also returns the number of positions that the frequencies are meant for."""
    config = Config(checkpoint.config)
    positions, base = config.size("max_position_embeddings"), config.number("rope_theta", 10000.0)
    if checkpoint.family != "llama":  # only that one reads any scaling
        return Rotary(rotary_frequencies(size, base)), positions
    kinds = {kind: kind for kind in ("default", "dynamic_ntk", "linear", "ntk")}
    kind = config.choice("rope_scaling_type", "default", kinds)
    if (rope := config.section("rope_scaling")).get("rope_type") == "llama3":
        original = rope.size("original_max_position_embeddings")
        return _llama3(_Scaling(rope, size, base, positions, original)), positions
    factor = config.number("rope_scaling_factor", 1.0)
    if kind in ("linear", "ntk"):
        positions = min(int(positions * factor), LIMITS.rows)
    if kind == "ntk":
        base *= factor ** (size / max(size - 2, 1))
    divisor = np.float32(factor if kind == "linear" else 1)
    return Rotary(rotary_frequencies(size, base) / divisor), positions
