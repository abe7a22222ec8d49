"""`paddle.nn.TransformerEncoder` and its layers, run by the engine's encoder."""

from __future__ import annotations

import types
import warnings
from itertools import chain
from typing import Any

import numpy as np
import paddle
from paddle.nn import LayerNorm, Linear, TransformerEncoder, TransformerEncoderLayer, functional

from fast_generation.common import kinds
from fast_generation.engine.packing import Array, Packer
from fast_generation.errors import InvalidTypeError, InvalidValueError
from fast_generation.models.blueprint import make_stack
from fast_generation.spec import PackedModel, Spec, Stack
from fast_generation.verification.suspects import hooks, own_methods
from fast_generation.wrappers.accelerate_weights import Layer, LiveWeights
from fast_generation.wrappers.base import ignore_library
from fast_generation.wrappers.paddle_op import Tensor

_WEIGHTS = "_fast_encoder_weights"
_TRACED = "_fast_encoder_traced"
_ACTIVATIONS = {functional.relu: "relu", functional.gelu: "gelu", functional.silu: "silu"}
_ANY_LENGTH = 2**20  # there is no position table to outgrow
_HIDDEN_BELOW = -1e4  # the mildest value that Paddle's models hide a token with


def enable_fast_encoder(
    self: Layer, use_fp16: bool = False, encoder_lib: str | None = None
) -> Layer:
    """Runs each `TransformerEncoder` and `TransformerEncoderLayer` in `self` on the engine.

    Returns `self`, whose weights stay its own. In training mode nothing is enabled, and an
    enabled layer runs its own code. A warning names whatever the engine cannot run.
    """
    encoders = _encoders(self)
    ignore_library("encoder_lib", encoder_lib)
    precision = "float16" if kinds.SWITCH.check("use_fp16", use_fp16) else None
    if self.training:
        warnings.warn("the fast encoder is not enabled in training mode; call eval()", stacklevel=2)
        return self
    enabled: dict[Layer, LiveWeights] = {}
    covered: set[Layer] = set()
    for path, encoder in encoders.items():  # an encoder comes before its layers
        if cause := _why_unsupported(encoder):
            name = path or type(encoder).__name__
            warnings.warn(f"{name} keeps its own forward: {cause}", stacklevel=2)
            continue
        enabled[encoder] = LiveWeights(_pack, precision)
        if encoder not in covered:  # the others are packed only if they are called directly
            enabled[encoder].current(encoder)
            covered.update(_layers(encoder))
    for encoder, weights in enabled.items():
        encoder.__dict__.update({_WEIGHTS: weights, "forward": types.MethodType(forward, encoder)})
    return self


def disable_fast_encoder(self: Layer) -> Layer:
    """Undoes `enable_fast_encoder`, frees the packed weights, and returns `self`."""
    for encoder in _encoders(self).values():
        if encoder.__dict__.pop(_WEIGHTS, None) is not None:
            del encoder.__dict__["forward"]
            encoder._sub_layers.pop(_TRACED, None)
    return self


@paddle.jit.not_to_static  # type: ignore[untyped-decorator]
def forward(
    self: Layer, src: Tensor, src_mask: Tensor = None, cache: Any = None, **reports: bool
) -> Any:
    """An enabled encoder's `forward`. Padding gives zeros. `reports` are PaddleNLP's keywords."""
    if self.training:
        return type(self).forward(self, src, src_mask, cache, **reports)
    return_dict = reports.pop("return_dict", False)
    wanted = {"cache": cache is not None or getattr(self, "_use_cache", False), **reports}
    for name, asked in wanted.items():
        if asked:
            raise InvalidValueError(
                f"{name} is set, but the fast encoder gives only the last hidden states; "
                "call disable_fast_encoder first",
                option=name,
                code="not_applicable",
            )
    with paddle.base.dygraph.guard():  # a trace has no values to read
        fused = vars(self)[_WEIGHTS].current(self)
    if not paddle.in_dynamic_mode():
        self.add_sublayer(_TRACED, fused)  # where `paddle.jit.save` looks for a graph's weights
    mask = None if src_mask is None else _padding_mask(src_mask, src)
    _, states = fused(
        {"task": "encode"}, {}, encoder_output=src.detach().astype("float32"), attention_mask=mask
    )
    states = states.astype(src.dtype)
    if return_dict:
        from paddlenlp.transformers import model_outputs  # only its models ask for this

        return model_outputs.BaseModelOutputWithPastAndCrossAttentions(last_hidden_state=states)
    return states


def _padding_mask(mask: Tensor, src: Tensor) -> Tensor:
    """Converts Paddle's mask, which may be additive and is broadcast, to a 4-D one of 0 and 1."""
    if paddle.is_floating_point(mask):
        if paddle.in_dynamic_mode() and ((mask != 0) & (mask > _HIDDEN_BELOW)).any():
            raise InvalidValueError(
                "src_mask holds floats that bias attention; for the fast encoder they must be 0 "
                f"(attend) or at most {_HIDDEN_BELOW:g} (padding), or the mask must be of booleans",
                option="src_mask",
            )
        mask = mask == 0
    mask = mask.astype("int32")
    for _ in range(4 - mask.ndim):
        mask = mask.unsqueeze(0)
    return mask + paddle.zeros_like(src[:, :, 0], "int32").unsqueeze([1, 2])


def _encoders(root: Layer) -> dict[str, Layer]:
    if not isinstance(root, paddle.nn.Layer):
        message = f"the model is a {type(root).__name__}; it must be a paddle.nn.Layer"
        raise InvalidTypeError(message, option="self")
    parts = root.named_sublayers(include_self=True)
    kind = (TransformerEncoder, TransformerEncoderLayer)
    return {path: part for path, part in parts if isinstance(part, kind)}


def _layers(encoder: Layer) -> list[Layer]:
    return list(encoder.layers) if isinstance(encoder, TransformerEncoder) else [encoder]


def _parts(layer: Layer) -> tuple[dict[str, list[Layer]], dict[str, Layer]]:
    """A layer's linears and norms, by the engine's names."""
    attention = layer.self_attn
    linears = {
        "attention.qkv": [attention.q_proj, attention.k_proj, attention.v_proj],
        "attention.out": [attention.out_proj],
        "ffn.up": [layer.linear1],
        "ffn.down": [layer.linear2],
    }
    return linears, {"attention.norm": layer.norm1, "ffn.norm": layer.norm2}


def _why_unsupported(encoder: Layer) -> str | None:
    """Returns why the engine cannot compute what `encoder` computes, or None if it can."""
    layers = _layers(encoder)
    known = {encoder: TransformerEncoder} | dict.fromkeys(layers, TransformerEncoderLayer)
    for part, kind in known.items():
        if type(part).forward is not kind.forward:
            return f"{type(part).__name__} has its own forward()"
        if cause := next(chain(own_methods(part, ["forward"]), hooks(part)), None):
            return cause
    norms = [] if getattr(encoder, "norm", None) is None else [encoder.norm]
    for layer in layers:
        if layer.activation not in _ACTIVATIONS:
            return f"its activation is none of {', '.join(_ACTIVATIONS.values())}"
        if type(layer.self_attn) is not paddle.nn.MultiHeadAttention:
            return f"its attention is a {type(layer.self_attn).__name__}"
        linears, layer_norms = _parts(layer)
        if any(type(linear) is not Linear for group in linears.values() for linear in group):
            return "it has linear layers other than paddle.nn.Linear"
        norms += layer_norms.values()
    if any(type(norm) is not LayerNorm or norm.weight is None for norm in norms):
        return "it has norms other than paddle.nn.LayerNorm with a weight"
    if len({norm._epsilon for norm in norms}) != 1 or len({_stack(one) for one in layers}) != 1:
        return "its layers or norms differ in more than their weights"
    return None


def _stack(layer: Layer, count: int = 1) -> Stack:
    return make_stack(
        layer.self_attn.embed_dim,
        layer.self_attn.num_heads,
        layers=count,
        ffn_size=layer.linear1.weight.shape[1],
        vocab_size=0,
        max_positions=_ANY_LENGTH,
        activation=_ACTIVATIONS[layer.activation],
        norm_epsilon=layer.norm1._epsilon,
        norm_placement="pre" if layer.normalize_before else "post",
    )


def _weight_and_bias(*parts: Layer) -> list[Array]:
    """Concatenates the parts' weights, and their biases if they have any."""
    fused = []
    for tensors in ([part.weight for part in parts], [part.bias for part in parts]):
        if tensors[0] is not None:
            fused.append(np.concatenate([one.astype("float32").numpy() for one in tensors], -1))
    return fused


def _pack(encoder: Layer, precision: str) -> PackedModel:
    if cause := _why_unsupported(encoder):
        message = f"the encoder has changed, and {cause}; call disable_fast_encoder"
        raise InvalidValueError(message, code="invalid_source")
    packer, layers = Packer(precision), _layers(encoder)
    for index, layer in enumerate(layers):
        linears, norms = _parts(layer)
        for name, group in linears.items():
            packer.linear(f"encoder.layers.{index}.{name}", *_weight_and_bias(*group))
        for name, norm in norms.items():
            packer.norm(f"encoder.layers.{index}.{name}", *_weight_and_bias(norm))
    if getattr(encoder, "norm", None) is not None:
        packer.norm("encoder.final_norm", *_weight_and_bias(encoder.norm))
    hidden = layers[0].self_attn.embed_dim
    stack = _stack(layers[0], len(layers))
    return packer.finish(
        Spec(kind="encoder", hidden_size=hidden, embedding_size=hidden, encoder=stack, decoder=None)
    )
