"""The wrappers of the prefix language models: PLATO's UnifiedTransformer, UNIMO and MIRO."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import paddle
from paddlenlp import transformers

from fast_generation.options.layers import Layer
from fast_generation.wrappers.base import Wrapper
from fast_generation.wrappers.call import WrapperCall
from fast_generation.wrappers.paddle_op import Tensor


def _split_last(name: str, decoder_name: str, ids: Tensor | None) -> dict[str, Tensor | None]:
    if ids is None:
        return {name: None, decoder_name: None}
    ids = ids.astype("int32")
    return {name: ids[:, :-1], decoder_name: ids[:, -1:]}


class _PrefixLM(Wrapper):
    _restarts_positions: ClassVar[bool]

    @property
    def logits_mask(self) -> Tensor:
        return self.generate_logits_mask(self.use_fp16_decoding)

    def generate_logits_mask(self, use_fp16_decoding: bool) -> Tensor:
        """An additive [vocabulary] mask of the unknown, start and pad tokens."""
        dtype, lowest = ("float16", -1e4) if use_fp16_decoding else ("float32", -1e9)
        mask = np.zeros(self._fused.vocab_size, dtype)
        tokens = (self.config.unk_token_id, self.config.bos_token_id, self.config.pad_token_id)
        mask[[token for token in tokens if token is not None]] = lowest
        return paddle.to_tensor(mask)

    def _without_start_token(
        self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor, seq_len: Tensor
    ) -> dict[str, Tensor | None]:
        dtype = "float16" if self.use_fp16_decoding else "float32"
        return {
            "input_ids": input_ids[:, :-1].astype("int32"),
            "attention_mask": (attention_mask[..., :-1, :-1] == 0).astype(dtype),
            "seq_len": None if seq_len is None else (seq_len - 1).astype("int32"),
            **_split_last("token_type_ids", "decoder_type_ids", token_type_ids),
        }

    def _adapt(self, bos_token_id: int | None, call: WrapperCall) -> None:
        call.defaults = call.defaults.merge(Layer.LIBRARY, {"return_scores": True})
        call.layout["padding_side"] = "left"
        # Without `bos_token_id` the prompt runs as in native `generate`. With it, that token opens
        # the target, where UNIMO's tokenizer counts positions from 0 again.
        if bos_token_id is not None:
            call.layout["last_token_id"] = bos_token_id
            call.layout["restart_positions"] = self._restarts_positions


class FasterUnifiedTransformer(_PrefixLM):
    _model_class = transformers.UnifiedTransformerLMHeadModel
    _restarts_positions = False

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor,
        attention_mask: Tensor,
        seq_len: Tensor | None = None,
        role_ids: Tensor | None = None,
        position_ids: Tensor | None = None,
        max_length: int = 128,
        min_length: int = 0,
        top_k: int = 4,
        top_p: float = 0.0,
        decode_strategy: str = "sampling",
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        num_beams: int = 4,
        diversity_rate: float = 0.0,
        temperature: float = 1.0,
        num_return_sequences: int = 1,
        length_penalty: float = 0.6,
        early_stopping: bool = False,
        forced_eos_token_id: int | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples] or [time, batch, 2 * beams], and their scores."""
        return self._generate(locals())

    def prepare_inputs_for_generation(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor,
        attention_mask: Tensor,
        seq_len: Tensor | None = None,
        position_ids: Tensor | None = None,
        role_ids: Tensor | None = None,
        **kwargs: Any,
    ) -> dict[str, Tensor | None]:
        """Splits the inputs' last column off, as the decoder's type, position and role."""
        return (
            self._without_start_token(input_ids, token_type_ids, attention_mask, seq_len)
            | _split_last("position_ids", "decoder_position_ids", position_ids)
            | _split_last("role_ids", "decoder_role_ids", role_ids)
        )


class FasterUNIMOText(_PrefixLM):
    """With `trans_out=True`, time is the last axis of the ids."""

    _model_class = transformers.UNIMOLMHeadModel
    _restarts_positions = True
    _takes_trans_out = True

    def forward(
        self,
        input_ids: Tensor,
        token_type_ids: Tensor,
        attention_mask: Tensor,
        seq_len: Tensor | None = None,
        max_length: int = 128,
        min_length: int = 0,
        top_k: int = 4,
        top_p: float = 0.0,
        num_beams: int = 4,
        decode_strategy: str = "sampling",
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        diversity_rate: float = 0.0,
        temperature: float = 1.0,
        num_return_sequences: int = 1,
        length_penalty: float = 0.6,
        early_stopping: bool = False,
        forced_eos_token_id: int | None = None,
        position_ids: Tensor | None = None,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [time, batch * samples] or [time, batch, 2 * beams], and their scores."""
        return self._generate(locals())

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, token_type_ids: Tensor, attention_mask: Tensor, **kwargs: Any
    ) -> dict[str, Tensor | None]:
        """Splits the inputs' last column off, as the decoder's type."""
        seq_len = kwargs.get("seq_len")
        return self._without_start_token(input_ids, token_type_ids, attention_mask, seq_len)


class FasterMIRO(FasterUNIMOText):
    """MIRO is a UNIMO model whose encoder ends in a norm, which the snapshot picks up."""
