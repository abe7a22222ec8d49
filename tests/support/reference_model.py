"""Tiny random transformers in plain NumPy and float64, and the same weights packed for the engine.

Nothing is cached between tokens, and no size is a multiple of a vector's width.
"""

import math
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from fast_generation.engine.packing import Packer
from fast_generation.spec import Spec, Stack

VOCABULARY = 53
END_TOKENS = (2, 5)
START_TOKEN = 1

_STACK = Stack(
    layers=2,
    heads=3,
    kv_heads=3,
    head_size=7,
    ffn_size=45,
    vocab_size=VOCABULARY,
    max_positions=2048,
    activation="gelu_tanh",
    attention_scale=7**-0.5,
)
_ROTARY = replace(
    _STACK, heads=4, kv_heads=2, head_size=10, rotary_size=6, norm="rms", activation="silu"
)
_WINDOWED = replace(
    _ROTARY, window=5, windowed_layers=(0,), qk_norms=True, output_norms=True, rotary_scale=1.2
)
_RELATIVE = replace(_STACK, relative_distance=5, norm="rms", activation="relu", gated=True)
_POST_NORM = replace(_STACK, norm_placement="post", activation="gelu", embedding_scale=1.5)


def _spec(kind, decoder, **switches):
    return Spec(kind=kind, hidden_size=27, embedding_size=27, decoder=decoder, **switches)


SPECS = {
    "decoder": _spec("decoder", _STACK),
    "rotary": _spec("decoder", replace(_ROTARY, gated=True)),
    "windowed": _spec("decoder", replace(_WINDOWED, window_rotary_scale=0.8)),
    "post_norm": _spec("encoder_decoder", _POST_NORM, encoder=_POST_NORM),
    "relative": _spec("encoder_decoder", _RELATIVE, encoder=_RELATIVE, head_scale=0.9),
    "prefix_lm": _spec("prefix_lm", _POST_NORM, masked_tokens=(0, 7)),
}
# These have tests of their own, and stay out of those that take every spec.
SPECIAL_SPECS = {
    "sliding": _spec("decoder", replace(_WINDOWED, window=600, windowed_layers=(0, 1))),
    "long_rope": _spec("decoder", replace(_WINDOWED, short_positions=12)),
    "prefixed": _spec("decoder", replace(_ROTARY, tuned_prefix=19)),
}

_ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + np.vectorize(math.erf)(x / 2**0.5)) / 2,
    "gelu_tanh": lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
}


class TinyModel:
    def __init__(self, spec, seed=0):
        self.spec = spec
        self._rng = np.random.default_rng(seed)
        self._weights = {}
        self._packer = Packer()
        for name, stack in (("encoder", spec.encoder), ("decoder", spec.decoder)):
            if stack:
                self._add_stack(name, stack, cross=name == "decoder" and bool(spec.encoder))
        vocabulary = spec.decoder.vocab_size
        self._add("matrix", "head.weight", (spec.hidden_size, vocabulary), 0.35)
        # Likely enough end tokens that rows end at different steps, and some run to the limit.
        self._add(
            "table", "head.bias", vocabulary, 0.1, 2.2 * np.isin(range(vocabulary), END_TOKENS)
        )
        self.packed = self._packer.finish(spec)
        self._problem = lru_cache(maxsize=32)(self._problem)  # tests share inputs, and so logits

    def logits(self, tokens, memory=None, bidirectional=0):
        """[len(tokens), vocabulary]. The first `bidirectional` tokens all see each other."""
        hidden = self._run("decoder", self.spec.decoder, tokens, bidirectional, memory)
        return self._linear("head", hidden * self.spec.head_scale)

    def encode(self, source):
        return self._run("encoder", self.spec.encoder, source, len(source), None)

    def problem(self, tokens):
        """The arguments of `decode` or `Problem` that say what the model does with `tokens`."""
        return self._problem(tuple(tokens))

    def _problem(self, tokens):
        memory = self.encode(tokens) if self.spec.encoder else None
        bidirectional = len(tokens) - 1 if self.spec.kind == "prefix_lm" else 0
        last_row = cache(lambda ids: self.logits(ids, memory, bidirectional)[-1])
        return {
            "next_logits": lambda ids: last_row(tuple(ids)),
            "prompt": (START_TOKEN,) if self.spec.encoder else tuple(tokens),
            "masked_tokens": self.spec.masked_tokens,
        }

    # ---- Weights ----

    def _add(self, kind, name, shape, deviation, mean=0.0):
        values = self._rng.normal(mean, deviation, shape).astype(np.float32)
        self._weights[name] = values.astype(np.float64)
        if kind:
            getattr(self._packer, kind)(name, values)
        return values

    def _add_linear(self, name, inputs, outputs):
        # Small steps on the residual path keep the output from settling on one token.
        gain = 0.5 if name.endswith(("out", "down")) else 1.3
        self._add("matrix", f"{name}.weight", (inputs, outputs), gain / inputs**0.5)
        self._add("table", f"{name}.bias", outputs, 0.1)

    def _add_norm(self, name, stack, size=None):
        self._add("table", f"{name}.weight", size or self.spec.hidden_size, 0.1, mean=1.0)
        if stack.norm == "layer":
            self._add("table", f"{name}.bias", self.spec.hidden_size, 0.1)

    def _add_stack(self, name, stack, cross):
        size = self.spec.hidden_size
        q_size, kv_size = stack.heads * stack.head_size, 2 * stack.kv_heads * stack.head_size
        self._add("matrix", f"{name}.embedding", (size, stack.vocab_size), 1.5)
        if stack.rotary_size:
            count = stack.rotary_size // 2 * (2 if stack.short_positions else 1)
            self._add("table", f"{name}.rotary_frequencies", count, 0.1, 0.3)
            if stack.window_rotary_scale != 1:
                self._add("table", f"{name}.window_rotary_frequencies", count, 0.1, 0.3)
        elif distance := stack.relative_distance:
            self._add("table", f"{name}.relative_bias", (stack.heads, 2 * distance + 1), 1.5)
        else:
            self._add("table", f"{name}.positions", (stack.max_positions, size), 1.5)
        if stack.tuned_prefix:
            count = stack.layers * stack.tuned_prefix * kv_size
            self._add("table", f"{name}.tuned_prefix", count, 1.5)
        outer_norm = "final_norm" if stack.norm_placement == "pre" else "embedding_norm"
        self._add_norm(f"{name}.{outer_norm}", stack)
        for layer in (f"{name}.layers.{index}" for index in range(stack.layers)):
            self._add_norm(f"{layer}.attention.norm", stack)
            self._add_linear(f"{layer}.attention.qkv", size, q_size + kv_size)
            self._add_linear(f"{layer}.attention.out", q_size, size)
            for part in ("q", "k") * stack.qk_norms:
                self._add_norm(f"{layer}.attention.{part}_norm", stack, stack.head_size)
            for part in ("attention", "ffn") * stack.output_norms:
                self._add_norm(f"{layer}.{part}.out_norm", stack)
            if cross:
                self._add_norm(f"{layer}.cross.norm", stack)
                self._add_linear(f"{layer}.cross.q", size, q_size)
                self._add_linear(f"{layer}.cross.kv", size, kv_size)
                self._add_linear(f"{layer}.cross.out", q_size, size)
            self._add_norm(f"{layer}.ffn.norm", stack)
            if stack.gated:
                shape = (size, stack.ffn_size)
                pair = [
                    self._add(None, f"{layer}.ffn.{n}.weight", shape, 0.2) for n in ("gate", "up")
                ]
                self._packer.gated_linear(f"{layer}.ffn.up", *pair)
            else:
                self._add_linear(f"{layer}.ffn.up", size, stack.ffn_size)
            self._add_linear(f"{layer}.ffn.down", stack.ffn_size, size)

    # ---- Arithmetic ----

    def _linear(self, name, x):
        return x @ self._weights[f"{name}.weight"] + self._weights.get(f"{name}.bias", 0)

    def _norm(self, name, stack, x):
        if f"{name}.weight" not in self._weights:
            return x
        if stack.norm == "layer":
            x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + stack.norm_epsilon)
        return x * self._weights[f"{name}.weight"] + self._weights.get(f"{name}.bias", 0)

    def _run(self, name, stack, tokens, bidirectional, memory):
        positions = np.arange(len(tokens))
        x = self._weights[f"{name}.embedding"].T[list(tokens)] * stack.embedding_scale
        if f"{name}.positions" in self._weights:
            x = x + self._weights[f"{name}.positions"][positions]
        x = self._norm(f"{name}.embedding_norm", stack, x)

        offsets = positions[None, :] - positions[:, None]  # key - query
        bias = np.where((offsets <= 0) | (positions < bidirectional), 0.0, -np.inf)
        if distance := stack.relative_distance:
            columns = distance + offsets.clip(-distance, distance)
            bias = bias + self._weights[f"{name}.relative_bias"][:, columns]

        def rotate(x, windowed):
            own = "window_" * (windowed and f"{name}.window_rotary_frequencies" in self._weights)
            frequencies = self._weights.get(f"{name}.{own}rotary_frequencies", np.empty(0))
            if stack.short_positions:
                frequencies = np.split(frequencies, 2)[len(tokens) > stack.short_positions]
            scale = getattr(stack, f"{own}rotary_scale")
            return _rotate(x, positions[:, None] * frequencies, scale)

        def attention(block, x):
            q, k, v = np.split(
                _heads(stack, self._linear(f"{block}.qkv", x)),
                [stack.heads, stack.heads + stack.kv_heads],
            )
            layer = int(block.split(".")[2])
            windowed = layer in stack.windowed_layers
            q = rotate(self._norm(f"{block}.q_norm", stack, q), windowed)
            k = rotate(self._norm(f"{block}.k_norm", stack, k), windowed)
            seen = np.where(offsets > -stack.window, bias, -np.inf) if windowed else bias
            if count := stack.tuned_prefix:
                prefix = self._weights[f"{name}.tuned_prefix"].reshape(stack.layers, count, -1)
                keys, values = np.split(_heads(stack, prefix[layer]), 2)
                k, v = np.hstack([keys, k]), np.hstack([values, v])
                seen = np.pad(seen, ((0, 0), (count, 0)))
            return self._linear(f"{block}.out", _attend(stack, q, k, v, seen))

        def cross(block, x):
            k, v = np.split(_heads(stack, self._linear(f"{block}.kv", memory)), 2)
            q = _heads(stack, self._linear(f"{block}.q", x))
            return self._linear(f"{block}.out", _attend(stack, q, k, v, 0))

        def ffn(block, x):
            activation, up = _ACTIVATIONS[stack.activation], self._linear(f"{block}.up", x)
            inner = (
                activation(self._linear(f"{block}.gate", x)) * up if stack.gated else activation(up)
            )
            return self._linear(f"{block}.down", inner)

        for index in range(stack.layers):
            for part in (attention, ffn) if memory is None else (attention, cross, ffn):
                block = f"{name}.layers.{index}.{part.__name__}"
                if stack.norm_placement == "pre":
                    output = part(block, self._norm(f"{block}.norm", stack, x))
                    x = x + self._norm(f"{block}.out_norm", stack, output)
                else:
                    x = self._norm(f"{block}.norm", stack, x + part(block, x))
        return self._norm(f"{name}.final_norm", stack, x)


def _heads(stack, x):
    """[tokens, heads * head size] to [heads, tokens, head size]."""
    return x.reshape(len(x), -1, stack.head_size).swapaxes(0, 1)


def _rotate(x, angles, scale):
    half = angles.shape[1]
    first, second, rest = np.split(x, [half, 2 * half], axis=-1)
    cos, sin = np.cos(angles) * scale, np.sin(angles) * scale
    return np.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)


def _attend(stack, q, k, v, bias):
    k, v = (np.repeat(x, stack.heads // stack.kv_heads, axis=0) for x in (k, v))
    scores = q @ k.swapaxes(1, 2) * stack.attention_scale + bias
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    mixed = weights / weights.sum(-1, keepdims=True) @ v
    return mixed.swapaxes(0, 1).reshape(q.shape[1], -1)


@cache
def tiny_model(name, vocabulary=VOCABULARY):
    spec = (SPECS | SPECIAL_SPECS)[name]
    return TinyModel(replace(spec, decoder=replace(spec.decoder, vocab_size=vocabulary)))
