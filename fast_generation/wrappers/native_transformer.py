"""PaddleNLP's own translation Transformer, with the repair that its v1 search needs on Paddle 3."""

from __future__ import annotations

from typing import Any

import paddle
from paddlenlp.transformers import InferTransformerModel, TransformerBeamSearchDecoder

from fast_generation.wrappers.paddle_op import Tensor


class _Decoder(TransformerBeamSearchDecoder):
    def _merge_batch_beams_with_var_dim(self, c: Tensor) -> Tensor:
        """The original reshapes with 0 for "keep this size", which an empty cache takes as 0."""
        return c.flatten(0, 1)


def native_transformer(*args: Any, **kwargs: Any) -> InferTransformerModel:
    model = InferTransformerModel(*args, **kwargs)
    if not paddle.__version__.startswith("2."):  # there the original works, and `flatten` does not
        model.decode.__class__ = _Decoder
    return model
