"""The least work that decoding needs: each pass reads the weights once and multiplies each row."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fast_generation.engine import Input
from fast_generation.spec import PackedModel

Cost = tuple[float, float]
"""The bytes read, and the arithmetic, counted in float32 operations of equal duration."""

# The bytes of one weight, and how many times more products an instruction does than in float32.
_FORMATS = {
    "float32": (4, 1),
    "bfloat16": (2, 2),
    "float16": (2, 1),
    "int8": (1, 4),
    "int4": (9 / 16, 4),
}
_SOURCE_MATRICES = r"encoder\.layers\..*\.(qkv|out|up|down)\.weight|.*\.cross\.kv\.weight"
_STEP_MATRICES = r"decoder\.layers\..*\.(qkv|q|out|up|down)\.weight"


def least_passes(
    model: PackedModel, rows: Sequence[Input], outputs: Sequence[Any], beams: int | None
) -> Iterator[Cost]:
    """Yields the cost of each pass that gave a batch its `outputs`. `beams` is for beam search.

    Attention is left out.
    """
    weight_size, products = _FORMATS[model.precision]

    def cost(pattern: str, size: float = weight_size) -> Cost:
        indices = [index for name, index in model.tensors.items() if re.fullmatch(pattern, name)]
        stored = sum(model.buffers[index].nbytes for index in indices)
        return stored, 2 * stored / size / products

    source, body = cost(_SOURCE_MATRICES), cost(_STEP_MATRICES)
    head = cost(r"head\.weight", max(weight_size, 1))  # it keeps at least 8 bits
    given = sum(len(row.tokens) for row in rows)
    if model.spec.encoder:
        yield source[0], source[1] * given
        given = len(rows)
    given += sum(len(row.prefix) for row in rows)
    yield body[0] + head[0], body[1] * given + head[1] * len(rows)

    lengths: list[int] = []
    for row, output in zip(rows, outputs, strict=True):
        own = [len(hypothesis.ids) - len(row.prefix) for hypothesis in output.hypotheses]
        lengths += [max(own, default=0)] * beams if beams else own
    for step in range(1, max(lengths, default=0)):
        yield body[0] + head[0], (body[1] + head[1]) * sum(length > step for length in lengths)
