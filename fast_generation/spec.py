"""A model as data: the switches of the engine's one transformer, and its packed weights."""

from __future__ import annotations

import json
from dataclasses import dataclass, field, fields
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

FORMAT_VERSION = 1

# The fields of `Spec` and `Stack` that export format 1 has. Never add to this set.
# fmt: off
FORMAT_1_FIELDS = frozenset({
    "kind", "hidden_size", "embedding_size", "decoder", "encoder", "head_scale", "head_activation",
    "head_norm_epsilon", "masked_tokens", "layers", "heads", "kv_heads", "head_size", "ffn_size",
    "vocab_size", "max_positions", "activation", "attention_scale", "gated", "norm", "norm_epsilon",
    "norm_placement", "embedding_scale", "types", "roles", "relative_distance", "rotary_size",
})
# fmt: on

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]


@dataclass(frozen=True, kw_only=True)
class Stack:
    """An encoder or a decoder. Biases and outer norms are on when their tensors are present."""

    layers: int
    heads: int
    kv_heads: int
    head_size: int
    ffn_size: int
    vocab_size: int
    max_positions: int
    """The longest sequence; also the row count of the `positions` table, if there is one."""
    activation: Activation
    attention_scale: float
    gated: bool = False
    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float = 1e-5
    norm_placement: Literal["pre", "post", "parallel"] = "pre"
    """With "parallel", attention and feed-forward both read `attention.norm`'s output."""
    embedding_scale: float = 1.0
    types: int = 0
    roles: int = 0
    relative_distance: int = 0
    """D of the `relative_bias` table. Longer distances use its first or last column."""
    rotary_size: int = 0
    """Channels (i, i + rotary_size / 2) of each q and k head turn together."""
    rotary_scale: float = 1.0
    """Multiplies the cosines and sines."""
    short_positions: int = 0
    """LongRoPE: a longer sequence has the second row of `rotary_frequencies`, from its start."""
    qk_norms: bool = False
    """Each q and k head has a norm, before it is turned."""
    output_norms: bool = False
    """The output of attention and of the feed-forward has a norm, before it is added."""
    window: int = 0
    """How many keys each of the `windowed_layers` sees, the token's own included."""
    windowed_layers: tuple[int, ...] = ()
    window_rotary_scale: float = 1.0
    """As `rotary_scale`, for the `window_rotary_frequencies` if there are any."""
    unplaced_token: int = -1
    """A token to which no row of the `positions` table is added."""
    tuned_prefix: int = 0
    """How many keys and values of prefix tuning stand in front of every sequence."""


@dataclass(frozen=True, kw_only=True)
class Spec:
    kind: Literal["decoder", "encoder_decoder", "prefix_lm", "encoder"]
    """A lone "encoder" has no embedding: it takes hidden states, and its `vocab_size` is 0."""
    hidden_size: int
    embedding_size: int
    """Differs from `hidden_size` only with `project_in` and `head.transform`."""
    decoder: Stack | None
    encoder: Stack | None = None
    head_scale: float = 1.0
    """Multiplies the hidden state before the output matrix."""
    head_activation: Activation | None = None
    """Follows `head.transform`."""
    head_norm_epsilon: float = 1e-5
    masked_tokens: tuple[int, ...] = ()
    """Tokens that the model's own search removes before the softmax."""

    def to_json(self) -> dict[str, Any]:
        """The fields, for the engine and for exports. One that format 1 lacks is left out while it
        is at its default, so that older releases can still run the model."""
        return _to_json(self)


def _to_json(part: Spec | Stack) -> dict[str, Any]:
    return {
        f.name: _to_json(value) if isinstance(value, Stack) else value
        for f in fields(part)
        if (value := getattr(part, f.name)) != f.default or f.name in FORMAT_1_FIELDS
    }


@dataclass(frozen=True)
class PackedModel:
    """What the engine runs. `docs/architecture.md` lists the tensor names."""

    spec: Spec
    precision: str
    buffers: list[NDArray[np.uint8]] = field(repr=False)
    tensors: dict[str, int] = field(repr=False)
    """Tensor name to index in `buffers`. Tied tensors share an index."""
    cache_precision: str = "float32"
    prefix_cache: int | None = None
    """Its size in bytes. With None, the engine chooses."""

    @property
    def weight_bytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers)

    def spec_json(self) -> str:
        header = {"format": FORMAT_VERSION, "precision": self.precision, "tensors": self.tensors}
        return json.dumps(header | self.spec.to_json() | self.cache_settings())

    def cache_settings(self) -> dict[str, Any]:
        """Those that differ from the defaults, since the first release knows neither."""
        names = ("cache_precision", "prefix_cache")
        return {n: getattr(self, n) for n in names if getattr(self, n) != getattr(PackedModel, n)}
