"""The time that no engine can beat: each phase reads its weights once, or computes at peak."""

from __future__ import annotations

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from benchmarks.processes import CACHE
from benchmarks.workloads import Model, Search


@dataclass(frozen=True)
class Peak:
    bytes_per_second: float
    flops: float


def measure_peak(threads: int) -> Peak:
    source, probe = Path(__file__).with_name("probe.cc"), CACHE / "probe"
    CACHE.mkdir(exist_ok=True)
    flags = ["-std=c++17", "-O2", "-march=native", "-ffp-contract=fast", "-pthread"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", probe], check=True)
    return Peak(**json.loads(subprocess.check_output([probe, str(threads)])))


def limit_seconds(
    model: Model, search: Search, lengths: list[int], peak: Peak, weight_size: float = 4
) -> float:
    """For inputs of `lengths` tokens, with `weight_size` bytes a weight."""

    def phase(weights: int, multiply_adds: int) -> float:
        return max(weights * weight_size / peak.bytes_per_second, 2 * multiply_adds / peak.flops)

    size, rows, tokens = model.hidden_size, len(lengths), sum(lengths)
    layer = 4 * size**2 + 2 * size * model.ffn_size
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
        pairs = sum(length * (length + 1) // 2 for length in lengths)
        decoder = body + head
        attention = model.decoder_layers * per_key * pairs
        seconds = phase(decoder, body * tokens + head * rows + attention)
        first_step = 1

    for step in range(first_step, search.new_tokens):
        beams = search.num_beams if step else 1
        keys = tokens + rows * (step + 1 - first_step)
        seconds += phase(decoder, beams * (decoder * rows + model.decoder_layers * per_key * keys))
    return seconds
