"""`TransformerGenerator`: the fused translation Transformer, or PaddleNLP's own on request."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle
from paddlenlp.transformers import InferTransformerModel, TransformerBeamSearchDecoder

from fast_generation.common import kinds
from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName
from fast_generation.wrappers.call import SignatureDefault
from fast_generation.wrappers.paddle_op import Tensor
from fast_generation.wrappers.state import RepackOnLoad
from fast_generation.wrappers.transformer import FasterTransformer, load_checkpoint

_FUSED_ONLY = {
    "diversity_rate": 0.0,
    "use_fp16_decoding": False,
    "precision": None,
    "threads": None,
    "draft": "auto",
    "cache_precision": "auto",
    "prefix_cache": "auto",
}
_SETTINGS = {
    "output_time_major": True,
    "use_ft": True,
    "beam_search_version": "v1",
    "rel_len": False,
    "alpha": 0.6,
    **_FUSED_ONLY,
}


class _RepairedDecoder(TransformerBeamSearchDecoder):
    def _merge_batch_beams_with_var_dim(self, c: Tensor) -> Tensor:
        """Avoids a reshape with 0 for "keep this size", which Paddle 3 gets wrong when empty."""
        return c.flatten(0, 1)


class TransformerGenerator(RepackOnLoad):
    """A translator that uses `FasterTransformer` if `use_ft`, ReLU and `normalize_before` hold.

    Otherwise it uses PaddleNLP's `InferTransformerModel`, with that class's result layout.
    """

    def __init__(
        self,
        src_vocab_size: int,
        trg_vocab_size: int,
        max_length: int,
        num_encoder_layers: int,
        num_decoder_layers: int,
        n_head: int,
        d_model: int,
        d_inner_hid: int,
        dropout: float,
        weight_sharing: bool,
        bos_id: int = 0,
        eos_id: int = 1,
        pad_id: int | None = None,
        beam_size: int = 4,
        max_out_len: int = SignatureDefault(256),
        activation: str = "relu",
        normalize_before: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        for name in kwargs.keys() - _SETTINGS.keys():
            raise InvalidTypeError(
                f"{name}={kinds.show(kwargs[name])} is not a setting of TransformerGenerator; "
                f"known: {', '.join(_SETTINGS)}",
                option=name,
                code="unknown_option",
            )
        settings = _SETTINGS | kwargs
        if (version := settings["beam_search_version"]) not in ("v1", "v2"):
            message = f" is {version!r}; it must be 'v1' or 'v2'"
            raise InvalidValueError(OptionName("beam_search_version"), message)
        self.d_model, self.max_length = d_model, max_length
        self.output_time_major = settings["output_time_major"]
        architecture = (
            *(src_vocab_size, trg_vocab_size, max_length, num_encoder_layers, num_decoder_layers),
            *(n_head, d_model, d_inner_hid, dropout, weight_sharing),
        )
        common: dict[str, Any] = {"bos_id": bos_id, "eos_id": eos_id, "pad_id": pad_id}
        common.update(beam_size=beam_size, rel_len=settings["rel_len"], alpha=settings["alpha"])

        if settings["use_ft"] and activation == "relu" and normalize_before:
            common.update({name: settings[name] for name in _FUSED_ONLY})
            strategy = "beam_search_v2" if version == "v2" else "beam_search"
            self.transformer = FasterTransformer(
                *architecture, decoding_strategy=strategy, max_out_len=max_out_len, **common
            )
            return
        unused = _FUSED_ONLY | ({"rel_len": False} if version == "v1" else {})
        for name, off in unused.items():
            if settings[name] != off:
                raise InvalidValueError(
                    f"{name}={settings[name]!r} cannot be honoured by PaddleNLP's own {version} "
                    "search; it needs use_ft=True, activation='relu' and normalize_before=True",
                    option=name,
                    code="not_applicable",
                )
        self.transformer = InferTransformerModel(
            *architecture,
            max_out_len=int(max_out_len),
            output_time_major=self.output_time_major,
            beam_search_version=version,
            activation=activation,
            normalize_before=normalize_before,
            **common,
        )
        if not paddle.__version__.startswith("2."):  # there the original works, and `flatten` fails
            self.transformer.decode.__class__ = _RepairedDecoder

    def forward(self, src_word: Tensor, trg_word: Tensor | None = None, **keywords: Any) -> Any:
        """Ids [time, batch, slots], or [batch, time, slots] without `output_time_major`."""
        result = self.transformer(src_word, trg_word=trg_word, **keywords)
        if self.output_time_major or not isinstance(self.transformer, FasterTransformer):
            return result
        if isinstance(result, tuple):
            return paddle.moveaxis(result[0], 0, 1), result[1]
        return paddle.moveaxis(result, 0, 1)

    def load(
        self, path: str | Path | None = None, state_dict: Mapping[str, Any] | None = None
    ) -> None:
        """Loads a checkpoint of `TransformerModel`."""
        if isinstance(self.transformer, FasterTransformer) and (path, state_dict) != (None, None):
            self.transformer.load(path, state_dict)
        else:
            load_checkpoint(self.transformer, path, state_dict, "path")

    def refresh(self) -> None:
        """Repacks the parameters, after they were changed other than by loading."""
        if isinstance(self.transformer, FasterTransformer):
            self.transformer.refresh()
