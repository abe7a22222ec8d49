"""The time that no engine can beat: each phase reads its weights once, or computes at peak."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

from benchmarks.workloads import Model, Search
from fast_generation.engine.binding import measure_peak

_PROBED_BYTES = 1 << 30  # far more than any cache holds


@dataclass(frozen=True)
class Peak:
    bytes_per_second: float
    flops: float
    int8_operations: float = 0
    best_bytes_per_second: float = 0
    """The best single reading, which no limit uses."""

    @classmethod
    def of(cls, readings: Iterable[dict[str, Any]]) -> Peak:
        """The medians of `probe`'s readings; for memory, the best access pattern's."""
        *patterns, flops, int8_operations = zip(*(reading["value"] for reading in readings))
        best = max(map(max, patterns))
        return cls(max(map(median, patterns)), median(flops), median(int8_operations), best)


def probe(threads: int, _round: int) -> dict[str, Any]:
    """One turn: a rate per access pattern, then float32's and int8's."""
    peak = measure_peak(threads, _PROBED_BYTES, repeats=1)
    return {"value": [*peak.bytes_per_second, peak.flops, peak.int8_operations]}


def limit_seconds(
    model: Model,
    search: Search,
    lengths: list[int],
    peak: Peak,
    weight_size: float = 4,
    *,
    value_size: float = 0,
    cached: int = 0,
) -> float:
    """For inputs of `lengths` tokens, with `weight_size` bytes a weight.

    A phase also reads the cache, at `value_size` bytes a value. In a decoder-only model, the first
    `cached` tokens of each input are in the cache already.
    """

    operations = peak.int8_operations if weight_size <= 1 else peak.flops

    def phase(weights: int, multiply_adds: int, positions: int = 0) -> float:
        values = positions * model.decoder_layers * 2 * (model.key_size or model.hidden_size)
        read = weights * weight_size + values * value_size
        return max(read / peak.bytes_per_second, 2 * multiply_adds / operations)

    size, rows, tokens = model.hidden_size, len(lengths), sum(lengths)
    layer = size * (2 * size + 2 * (model.key_size or size) + (2 + model.gated) * model.ffn_size)
    head = size * model.vocab_size
    per_key = 2 * size  # a query meets a key, then its value, in one layer

    if model.encoder_layers:
        cross = model.decoder_layers * 2 * size**2  # keys and values once; q and out each step
        encoder = model.encoder_layers * layer + cross
        pairs = sum(length**2 for length in lengths)
        seconds = phase(encoder, encoder * tokens + model.encoder_layers * per_key * pairs)
        decoder = model.decoder_layers * layer + cross + head
        first_step = 0
    else:  # the prompt's pass yields the first token
        body = model.decoder_layers * layer
        pairs = sum((length * (length + 1) - cached * (cached + 1)) // 2 for length in lengths)
        decoder = body + head
        attention = model.decoder_layers * per_key * pairs
        reused = cached * rows
        seconds = phase(decoder, body * (tokens - reused) + head * rows + attention, reused)
        first_step = 1

    for step in range(first_step, search.new_tokens):
        beams = search.num_beams if step else 1
        keys = tokens + rows * (step + 1 - first_step)
        multiply_adds = beams * (decoder * rows + model.decoder_layers * per_key * keys)
        seconds += phase(decoder, multiply_adds, keys)
    return seconds
