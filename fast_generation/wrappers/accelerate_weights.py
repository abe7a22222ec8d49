"""Packed weights that follow a live Paddle layer, which may be trained or reloaded at any time."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

import paddle

from fast_generation.engine.binding import checksum
from fast_generation.engine.caching import Caching
from fast_generation.errors import InvalidValueError
from fast_generation.spec import PackedModel
from fast_generation.wrappers.base import choose_precision
from fast_generation.wrappers.paddle_op import FusedModel, gpu_of

Layer = Any


@dataclass
class LiveWeights:
    """A cache of a layer's packed weights. It does not hold the layer, and copies start empty."""

    pack: Callable[[Layer, str], PackedModel]
    precision: str | None = None
    """The precision that the user asked for. None follows the layer's dtype."""
    threads: int | None = None
    frozen: bool = False
    draft: str | None = "auto"
    caching: Caching = field(default_factory=Caching)
    _packed: tuple[FusedModel, object] | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return LiveWeights, tuple(getattr(self, f.name) for f in fields(self) if f.init)

    def current(self, layer: Layer, use_fp16: bool = False) -> FusedModel:
        """Returns `layer` in packed form, repacking it if it has changed and is not frozen."""
        precision = choose_precision(self.precision, use_fp16, layer)
        fused, packed_from = self._packed or (None, None)
        if fused is not None and (fused.precision, fused.draft) != (precision, self.draft):
            fused = None
        if fused is not None and self.frozen:
            return fused
        fingerprint = _fingerprint(layer)
        if fused is None or fingerprint != packed_from:
            packed = self.caching.apply(self.pack(layer, precision))
            fused = FusedModel(packed, self.threads, self.draft, gpu_of(layer))
            self._packed = fused, fingerprint
        return fused


def _fingerprint(layer: Layer) -> object:
    """Checksums all weights, since `set_value` and optimisers leave no other trace of a change."""
    layout = []
    distinct: dict[tuple[int, int], tuple[int, paddle.Tensor]] = {}  # tied weights are read once
    for name, tensor in layer.state_dict().items():
        if not tensor._is_initialized():
            raise InvalidValueError(
                f"the weight {name} holds no data (take_weights=True frees it); "
                "build or load the model again",
                option="model",
                code="invalid_source",
            )
        host = tensor.cpu().contiguous()  # `distinct` keeps it alive, if it is a copy
        span = host.data_ptr(), host._numel() * host.element_size()
        index, _ = distinct.setdefault(span, (len(distinct), host))
        layout.append((name, tensor.shape, tensor.dtype, str(tensor.place), index))
    return layout, checksum(list(distinct))


def find_custom_code(layer: Layer, methods: tuple[str, ...]) -> str | None:
    """Describes the first piece of a user's Python in `layer`, which the engine cannot run."""
    for name in methods:
        # The class is asked too, because Paddle's tools and ours set methods on the instance.
        for method in (getattr(type(layer), name), vars(layer).get(name)):
            module = getattr(getattr(method, "func", method), "__module__", None) or ""
            library = module.partition(".")[0] in ("paddle", "paddlenlp", "fast_generation")
            if method is not None and not library:
                return f"{type(layer).__name__} has its own {name}()"
    for path, part in layer.named_sublayers(include_self=True):
        if part._forward_pre_hooks or part._forward_post_hooks:
            return f"{path or type(layer).__name__} has a forward hook"
    return None
