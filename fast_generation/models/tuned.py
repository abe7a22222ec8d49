"""Adds a `Tuning` to the blueprint of its base model.

A tuning names modules as the library that trained it does, which need not be how the base is
stored. So the family's adapter describes that library's model too, and the two blueprints meet in
the engine's tensor names.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from fast_generation.checkpoints import Checkpoint
from fast_generation.checkpoints.checkpoint import Layout
from fast_generation.checkpoints.tuning import LoraPair, Tuning
from fast_generation.checkpoints.weights import Array
from fast_generation.models.blueprint import Blueprint, LowRank, Stored, fused_name
from fast_generation.models.config import LIMITS

Describe = Callable[[Checkpoint], Blueprint]

# PaddleNLP can generate with a prefix only from these. Their positions start at 0 after it.
_TAKE_A_PREFIX = ("llama", "qwen2")


def describe(checkpoint: Checkpoint, describe_plain: Describe) -> Blueprint:
    tuning, base = checkpoint.tuning, replace(checkpoint, tuning=None)
    assert tuning
    if tuning.of_formers and base.library == "transformers":
        # It was trained on what PaddleFormers makes of the checkpoint.
        base = replace(base, formers=base.formers or "hugging_face")
    model = describe_plain(base)
    if tuning.pairs or tuning.weights or tuning.copies:
        trained = _describe_trained(base, tuning, describe_plain)
        if (size := _new_vocabulary(trained, tuning)) is not None:
            model = _resized(base, model, size, describe_plain)
            trained = _describe_trained(base, tuning, describe_plain, size)
        _replace_weights(model, trained, tuning)
        for key, pair in tuning.pairs.items():
            _add_pair(model, trained, tuning, key, pair)
    if tuning.prefix is not None:
        _add_prefix(model, checkpoint.family, tuning, tuning.prefix)
    return model


def _describe_trained(
    base: Checkpoint, tuning: Tuning, describe_plain: Describe, vocab_size: int | None = None
) -> Blueprint:
    """Describes the model that was tuned. Of its weights there are only those that were saved."""
    config, library = tuning.model_config, tuning.library
    layout: Layout | None = "paddle" if tuning.of_formers else None
    if config is None and base.formers:
        in_paddle = tuning.is_live or library == "paddlenlp"
        library, layout = base.library, "paddle" if in_paddle else "hugging_face"
    if config is None and library != base.library:
        raise ValueError(
            f"{tuning.name} was trained in {tuning.library}, and the model is one of "
            f"{base.library}; load it with the checkpoint that it was trained on"
        )
    config = (config or base.config) | ({"vocab_size": vocab_size} if vocab_size else {})
    family = str(config.get("model_type", base.family)) if tuning.model_config else base.family
    # The extra keys show the adapter whether the model's own keys have a prefix.
    marks = {f"{key}.mark": pair.left for key, pair in tuning.pairs.items()}
    weights = base.weights if tuning.is_live else tuning.weights | tuning.copies | marks
    return describe_plain(
        replace(
            base, library=library, family=family, config=config, weights=weights, formers=layout
        )
    )


def _name_of(trained: Blueprint, tuning: Tuning, key: str) -> str:
    """The engine's name for the tensor of just this module, and of none that is tied to it."""
    if key == "lm_head.weight":
        return "head.weight"
    names = [n for n, stored in trained.stored.items() if stored.key == key and n != "head.weight"]
    if len(names) != 1:
        raise ValueError(
            f"{tuning.name} has tuned {key}, for which the model has no place; it must have been "
            "trained on this model, and on its linear layers, its norms or a decoder-only "
            "model's word embedding"
        )
    return names[0]


def _new_vocabulary(trained: Blueprint, tuning: Tuning) -> int | None:
    """The rows of the tuning's embedding, if it has one."""
    key = trained.stored["decoder.embedding"].key
    tensor = tuning.copies.get(key) or tuning.weights.get(key)
    return tensor.shape[0] if tensor and len(tensor.shape) == 2 else None


def _resized(base: Checkpoint, model: Blueprint, size: int, describe_plain: Describe) -> Blueprint:
    old = model.stack("decoder").vocab_size
    if size == old:
        return model
    resized = describe_plain(replace(base, config=base.config | {"vocab_size": size}))
    if bias := model.stored.get("head.bias"):  # the libraries give new tokens a bias of zero
        padding = [(0, 0)] * (len(bias.shape) - 1) + [(0, max(size - old, 0))]
        resized.stored["head.bias"] = replace(
            bias, convert=lambda b: np.pad(b, padding)[..., :size]
        )
    return resized


def _replace_weights(model: Blueprint, trained: Blueprint, tuning: Tuning) -> None:
    names = {n: s.key for n, s in trained.stored.items() if s.key in tuning.weights}
    for key in tuning.weights.keys() - set(names.values()):
        if not key.endswith(("shared.weight", "embed_tokens.weight", "lm_head.weight")):
            _name_of(trained, tuning, key)  # which refuses it
    tensors = {name: (key, tuning.weights[key]) for name, key in names.items()}
    tensors |= {_name_of(trained, tuning, key): (key, t) for key, t in tuning.copies.items()}
    model.weights = dict(model.weights)
    same_order = np.array_equal(model.qkv_columns, trained.qkv_columns)  # type: ignore[arg-type]
    for name, (key, tensor) in tensors.items():
        stored = trained.stored[name]
        if name not in model.stored or not (same_order or ".qkv." not in fused_name(name)):
            raise ValueError(
                f"{tuning.name} replaces {key}, which the model stores in another form; "
                "load it with the checkpoint that it was trained on"
            )
        if name == "head.weight" and tensor.shape == stored.shape[::-1] != stored.shape:
            stored = Stored(key, tensor.shape, not stored.transposed)
        # Its old key stays in `weights`, where nothing may be left over.
        model.replaced.add(model.stored[name].key)
        model.weights[own := f"{key} of {tuning.name}"] = tensor
        model.stored[name] = replace(stored, key=own)


def _add_pair(
    model: Blueprint, trained: Blueprint, tuning: Tuning, key: str, pair: LoraPair
) -> None:
    name = _name_of(trained, tuning, key)
    fused = fused_name(name)
    parts = trained.parts()[fused]
    widths = [trained.stored[part].engine_shape[-1] for part in parts]
    shape = trained.stored[name].engine_shape
    # The engine holds an embedding as it does the head, with a column for each token.
    is_embedding = name.endswith(".embedding")
    found = pair.shape[::-1] if is_embedding else pair.shape
    own = [model.stored[part].engine_shape for part in model.parts().get(fused, ())]
    fits = own and (own[0][0], sum(s[-1] for s in own)) == (shape[0], sum(widths))
    if found != shape or not fits or trained.stored[name].convert:
        raise ValueError(
            f"{tuning.name} adds a matrix of shape {list(pair.shape)} to {key}, which does not fit "
            "the model; it must have been trained on this one"
        )
    if is_embedding:
        update = LowRank(lambda: pair.read_right().T, lambda: pair.read_left().T)
    else:
        index = parts.index(name)
        margins = sum(widths[:index]), sum(widths[index + 1 :])
        columns = trained.qkv_columns if ".qkv." in fused else None
        update = LowRank(pair.read_left, partial(_widened, pair, margins, columns))
    model.updates.setdefault(fused, []).append(update)


def _widened(pair: LoraPair, margins: tuple[int, int], columns: NDArray[np.intp] | None) -> Array:
    """A pair's right factor, with the columns of the whole fused matrix."""
    right = np.pad(pair.read_right(), ((0, 0), margins))
    return right if columns is None else right[:, columns]


def _add_prefix(model: Blueprint, family: str, tuning: Tuning, prefix: Array) -> None:
    stack = model.stack("decoder")
    if family not in _TAKE_A_PREFIX or stack.window:
        raise ValueError(
            f"{tuning.name} is a tuned prefix, which needs a model of type "
            f"{' or '.join(_TAKE_A_PREFIX)} without a sliding window, and this one is {family!r}"
        )
    tokens, shape = len(prefix), [2 * stack.layers, stack.kv_heads, stack.head_size]
    if list(prefix.shape[1:]) != shape or not 0 < tokens <= LIMITS.tuned_prefix:
        raise ValueError(
            f"{tuning.name} has keys and values of shape {list(prefix.shape)}; for this model it "
            f"must be {shape} for each of 1 to {LIMITS.tuned_prefix} tokens"
        )
    # From [token, keys or values, layer, width] to [layer, token, keys or values, width].
    table = prefix.reshape(tokens, 2, stack.layers, -1).transpose(2, 0, 1, 3)
    model.computed["decoder.tuned_prefix"] = table.copy
    model.spec = replace(model.spec, decoder=replace(stack, tuned_prefix=tokens))
