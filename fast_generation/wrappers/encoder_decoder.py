"""The wrappers of BART, mBART, Pegasus and T5.

The engine runs the encoder whatever `enable_fast_encoder` says, and gives the model's own result.
A constructor's `kwargs` are the keywords of `Wrapper`.
"""

from __future__ import annotations

from typing import Any

import paddle
from paddlenlp import transformers
from paddlenlp.transformers.model_outputs import ModelOutput

from fast_generation.options.layers import Layer
from fast_generation.wrappers.base import Wrapper
from fast_generation.wrappers.call import WrapperCall
from fast_generation.wrappers.paddle_op import Tensor


class _EncoderDecoder(Wrapper):
    def get_encoder(self) -> paddle.nn.Layer:
        return self._model.get_encoder()

    def get_decoder(self) -> paddle.nn.Layer:
        return self._model.get_decoder()

    encoder = property(get_encoder)
    decoder = property(get_decoder)

    def _adapt(self, bos_token_id: int | None, call: WrapperCall) -> None:
        own = self._settings
        starts = (own.get("decoder_start_token_id"), bos_token_id, own.get("bos_token_id"))
        start = next((token for token in starts if token is not None), None)
        ids = {
            "decoder_start_token_id": start,
            "forced_bos_token_id": own.get("forced_bos_token_id"),
        }
        call.defaults = call.defaults.merge(Layer.CHECKPOINT, ids)
        if isinstance(output := call.arguments["encoder_output"], tuple | ModelOutput):
            call.arguments["encoder_output"] = output[0]


class FasterBART(_EncoderDecoder):
    _model_class = transformers.BartForConditionalGeneration

    def __init__(
        self,
        model: paddle.nn.Layer,
        decoding_lib: str | None = None,
        use_fp16_decoding: bool = False,
        enable_fast_encoder: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, decoding_lib, use_fp16_decoding, **kwargs)
        self.enable_fast_encoder = enable_fast_encoder

    def forward(
        self,
        input_ids: Tensor | None = None,
        encoder_output: Tensor | None = None,
        seq_len: Tensor | None = None,
        num_beams: int = 4,
        top_k: int = 1,
        top_p: float = 0.0,
        temperature: float = 1.0,
        decode_strategy: str = "beam_search",
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        decoder_start_token_id: int | None = None,
        min_length: int = 0,
        max_length: int = 20,
        diversity_rate: float = 0.0,
        length_penalty: float = 0.6,
        num_return_sequences: int = 1,
        early_stopping: bool = False,
        forced_eos_token_id: int | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())


class _WithEncoderSwitch(_EncoderDecoder):
    def __init__(
        self,
        model: paddle.nn.Layer,
        decoding_lib: str | None = None,
        use_fp16_decoding: bool = False,
        enable_fast_encoder: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, decoding_lib, use_fp16_decoding, **kwargs)
        self.enable_fast_encoder = enable_fast_encoder


class FasterMBART(_WithEncoderSwitch):
    _model_class = transformers.MBartForConditionalGeneration

    def forward(
        self,
        input_ids: Tensor | None = None,
        encoder_output: Tensor | None = None,
        seq_len: Tensor | None = None,
        forced_bos_token_id: int | Tensor | None = None,
        num_beams: int = 4,
        top_k: int = 1,
        top_p: float = 0.0,
        decode_strategy: str = "beam_search_v3",
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        decoder_start_token_id: int | None = None,
        max_length: int = 256,
        diversity_rate: float = 0.0,
        length_penalty: float = 0.6,
        temperature: float = 1.0,
        num_return_sequences: int = 1,
        early_stopping: bool = False,
        forced_eos_token_id: int | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())


class FasterPegasus(_WithEncoderSwitch):
    """With `trans_out=True`, time is the last axis of the ids."""

    _model_class = transformers.PegasusForConditionalGeneration
    _takes_trans_out = True

    def forward(
        self,
        input_ids: Tensor | None = None,
        encoder_output: Tensor | None = None,
        seq_len: Tensor | None = None,
        min_length: int = 0,
        max_length: int = 256,
        num_beams: int = 4,
        decode_strategy: str = "beam_search_v3",
        decoder_start_token_id: int | None = None,
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        diversity_rate: float = 0.0,
        length_penalty: float = 0.6,
        top_k: int = 1,
        top_p: float = 0.0,
        temperature: float = 1.0,
        num_return_sequences: int = 1,
        early_stopping: bool = False,
        forced_bos_token_id: int | Tensor | None = None,
        forced_eos_token_id: int | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())


class FasterT5(_EncoderDecoder):
    _model_class = transformers.T5ForConditionalGeneration

    def forward(
        self,
        input_ids: Tensor | None = None,
        encoder_output: Tensor | None = None,
        seq_len: Tensor | None = None,
        max_length: int = 128,
        min_length: int = 0,
        top_k: int = 4,
        top_p: float = 0.0,
        num_beams: int = 4,
        decode_strategy: str = "sampling",
        decoder_start_token_id: int | None = None,
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        diversity_rate: float = 0.0,
        temperature: float = 1.0,
        num_return_sequences: int = 1,
        length_penalty: float = 0.6,
        early_stopping: bool = False,
        forced_eos_token_id: int | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())
