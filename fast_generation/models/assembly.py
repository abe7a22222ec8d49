"""Follows a blueprint: checks the whole checkpoint, then packs it a tensor at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import partial
from itertools import combinations

import numpy as np

from fast_generation.checkpoints.weights import Array
from fast_generation.engine import rules
from fast_generation.engine.packing import Packer, alternate_panels, gated_width, is_finite
from fast_generation.errors import InvalidValueError
from fast_generation.models.blueprint import Blueprint
from fast_generation.spec import PackedModel

_TIEABLE = (
    ("encoder.embedding", "decoder.embedding", "head.weight"),
    ("encoder.positions", "decoder.positions"),
)
_COMPARED_COLUMNS = 256  # at a time, so that unequal matrices are told apart at once


def check(blueprint: Blueprint) -> None:
    """Raises unless the checkpoint holds exactly the model that its config describes."""
    for stored in blueprint.stored.values():
        tensor = blueprint.weights.get(stored.key)
        if tensor is None:
            raise ValueError(f"the checkpoint has no {stored.key}, which its config calls for")
        if tensor.shape != stored.shape:
            raise ValueError(
                f"{stored.key} has shape {list(tensor.shape)}; "
                f"by the model's config it must be {list(stored.shape)}"
            )
        if not tensor.is_float:
            raise ValueError(
                f"{stored.key} has dtype {tensor.dtype}; it must be float32, float16 or bfloat16"
            )
    used = {stored.key for stored in blueprint.stored.values()}
    for key in sorted(blueprint.weights.keys() - used - blueprint.replaced):
        if remedy := _why_needed(blueprint, key):
            raise ValueError(
                f"the checkpoint has {key}, for which its config has no place; {remedy}"
            )


def _why_needed(blueprint: Blueprint, key: str) -> str | None:
    """Returns a remedy, or None if the unused tensor is a buffer or part of another task's head."""
    if key.removesuffix(".weight").rpartition(".")[0] in blueprint.modules:
        return "merge any adapter or quantisation scale into the weights, and leave it out"
    for container, layers in blueprint.containers.items():
        if match := re.match(rf"{re.escape(container)}\.(\d{{1,9}})\.", key):
            if int(match[1]) >= layers:
                return f"it gives {container} a length of {layers}, so it is another model's config"
            # The first T5 checkpoints carry a table for cross-attention that no library reads.
            if key.endswith(".weight") and "EncDecAttention.relative" not in key:
                return "check the config's model_type, as this family has no such part"
    return None


def refuse_unless_finite(blueprint: Blueprint, names: Iterable[str]) -> None:
    for name in names:
        key = blueprint.stored[name].key
        finite = is_finite(name, read_stored(blueprint, name))
        blueprint.weights[key].release()
        if not finite:
            raise ValueError(
                f"{key} holds a weight that is NaN or infinite; "
                "the file is damaged or its training diverged, so use another checkpoint"
            ) from None


def read_stored(blueprint: Blueprint, name: str) -> Array:
    """Reads a tensor as float32, and a matrix as [inputs, outputs]."""
    stored = blueprint.stored[name]
    try:
        values = blueprint.weights[stored.key].read()
    except ValueError as error:
        raise ValueError(f"{stored.key} is damaged ({error}); fetch its file again") from error
    return values.T if stored.transposed else values


def _read(blueprint: Blueprint, name: str) -> Array:
    values, convert = read_stored(blueprint, name), blueprint.stored[name].convert
    return convert(values) if convert else values


def _identity(blueprint: Blueprint, name: str) -> Hashable:
    key = blueprint.stored[name].key
    return blueprint.weights[key].identity or key


def _equal(blueprint: Blueprint, first: str, second: str) -> bool:
    if first in blueprint.updates or second in blueprint.updates:
        return False
    one, other = blueprint.stored[first], blueprint.stored[second]
    same_source = _identity(blueprint, first) == _identity(blueprint, second)
    if same_source and (one.transposed, one.convert) == (other.transposed, other.convert):
        return True
    left, right = _read(blueprint, first), _read(blueprint, second)
    for start in range(0, max(left.shape[1], right.shape[1]), _COMPARED_COLUMNS):
        columns = slice(start, start + _COMPARED_COLUMNS)
        equal = np.array_equal(left[:, columns], right[:, columns])
        for stored in (one, other):
            blueprint.weights[stored.key].release()
        if not equal:
            return False
    return True


def find_ties(blueprint: Blueprint) -> dict[str, str]:
    """Maps each tensor that equals another to the name under which both are stored."""
    ties: dict[str, str] = {}
    for group in _TIEABLE:
        for first, second in combinations([name for name in group if name in blueprint.stored], 2):
            if first not in ties and second not in ties and _equal(blueprint, first, second):
                ties[second] = first
    return ties


def _head_gain(blueprint: Blueprint) -> Array | None:
    """The weight of the last norm before the head, which shows which of its inputs are large."""
    decoder = blueprint.spec.decoder
    for name in rules.head_gains(decoder.layers) if decoder else ():
        if name in blueprint.stored:
            return np.array(_read(blueprint, name))
    return None


def _is_gated(blueprint: Blueprint, name: str) -> bool:
    return ".ffn.up." in name and blueprint.stack(name).gated


def _fuse(blueprint: Blueprint, name: str, parts: list[str]) -> Array:
    """Reads the parts of one of the engine's tensors, and joins them with what an adapter adds."""
    pieces = [_read(blueprint, part) for part in parts]
    updates = blueprint.updates.get(name, ())
    if _is_gated(blueprint, name) and len(pieces) == 2 and not updates:
        return alternate_panels(*pieces)
    values = pieces[0] if len(pieces) == 1 else np.concatenate(pieces, axis=-1)
    del pieces
    if ".qkv." in name and blueprint.qkv_columns is not None:
        values = values[..., blueprint.qkv_columns]
    if updates:
        left = np.concatenate([update.left() for update in updates], axis=1)
        right = np.concatenate([update.right() for update in updates])
        # The sum has the memory order of `values`, as adding across orders is slow.
        added = (right.T @ left.T).T if values.flags.f_contiguous else left @ right
        values = np.add(added, values, out=added)
    return alternate_panels(*np.split(values, 2, -1)) if _is_gated(blueprint, name) else values


def _pack_one(
    packer: Packer, blueprint: Blueprint, name: str, parts: list[str], gain: Array | None
) -> None:
    shown = " or ".join(blueprint.stored[part].key for part in parts)
    shown += " or its adapter" * (name in blueprint.updates)
    try:
        if _matrix_shape(blueprint, name, parts):
            packer.matrix(name, _fuse(blueprint, name, parts), gain, shown)
        else:
            packer.table(name, _fuse(blueprint, name, parts), shown)
    except InvalidValueError:
        refuse_unless_finite(blueprint, parts)  # this names the very part, if one is NaN
        raise
    for part in parts:
        blueprint.weights[blueprint.stored[part].key].release()


def _matrix_shape(blueprint: Blueprint, name: str, parts: list[str]) -> tuple[int, int] | None:
    """The [inputs, outputs] of a fused matrix, or None for a table."""
    shapes = [blueprint.stored[part].engine_shape for part in parts]
    if len(shapes[0]) != 2 or not name.endswith((".weight", ".embedding")):
        return None
    outputs = sum(shape[1] for shape in shapes)
    return shapes[0][0], gated_width(outputs // 2) if _is_gated(blueprint, name) else outputs


def assemble(blueprint: Blueprint, packer: Packer, take_weights: bool) -> PackedModel:
    check(blueprint)
    if take_weights:  # packing would find it only after freeing the tensors before it
        refuse_unless_finite(blueprint, blueprint.stored)
    ties = find_ties(blueprint)
    gains = {ties.get("head.weight", "head.weight"): _head_gain(blueprint)}
    uses_left = Counter(_identity(blueprint, name) for name in blueprint.stored)
    for name, parts in blueprint.parts().items():
        pack = partial(_pack_one, packer, blueprint, name, parts, gains.get(name))
        if name not in ties and (shape := _matrix_shape(blueprint, name, parts)):
            packer.add_matrix(name, shape, pack)
        elif name not in ties:
            pack()
        for part in parts:
            tensor = blueprint.weights[blueprint.stored[part].key]
            uses_left[_identity(blueprint, part)] -= 1
            if take_weights and not uses_left[_identity(blueprint, part)]:
                tensor.take()
    for name, existing in ties.items():
        packer.tie(name, existing)
    for name, compute in blueprint.computed.items():
        packer.table(name, compute())
    return packer.finish(blueprint.spec)
