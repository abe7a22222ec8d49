"""The wrappers of GPT, OPT, GPT-J and CodeGen."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import paddle
from paddlenlp import transformers

from fast_generation.wrappers.base import Wrapper
from fast_generation.wrappers.call import WrapperCall
from fast_generation.wrappers.paddle_op import Tensor, gpu_of
from fast_generation.wrappers.state import load_state


class _DecoderOnly(Wrapper):
    def _adapt(self, bos_token_id: int | None, call: WrapperCall) -> None:
        bos = self._settings.get("bos_token_id") if bos_token_id is None else bos_token_id
        call.layout.update(bos_token_id=bos, full_length=True)


class _GPT(_DecoderOnly):
    def forward(
        self,
        input_ids: Tensor,
        seq_len: Tensor | None = None,
        attention_mask: Tensor | None = None,
        top_k: int = 4,
        top_p: float = 0.0,
        max_length: int = 256,
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        forced_eos_token_id: int | None = None,
        temperature: float = 1.0,
        decode_strategy: str = "sample",
        num_return_sequences: int = 1,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [max_length, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())

    def export_params(self, state_to_load: Mapping[str, Any], place: object) -> None:
        """Packs a state dict of the model, and puts it into the static graph's global scope."""
        with paddle.base.dygraph.guard():
            model = self._blank_model()
            load_state(model, state_to_load, "state_to_load")
            self._fused.replace(self._pack(model), gpu_of(model))
            self._fused.fill_scope(place)

    def save_resources(self, tokenizer: Any, path: str | Path) -> None:
        """Writes the tokenizer's files beside an export, for a predictor that reads text."""
        Path(path).mkdir(parents=True, exist_ok=True)
        if isinstance(tokenizer, transformers.GPTTokenizer):
            tokens = sorted(tokenizer.encoder, key=tokenizer.encoder.get)
            Path(path, "vocab.txt").write_text("".join(f"{t}\n" for t in tokens), encoding="utf-8")
            shutil.copyfile(tokenizer._merges_file, Path(path, "merges.txt"))
        elif isinstance(tokenizer, transformers.GPTChineseTokenizer):
            tokenizer.save_resources(str(path))

    def _source(self) -> paddle.nn.Layer:
        # A static model has no values. The graph needs only shapes, until `export_params`.
        return self._model if paddle.in_dynamic_mode() else self._blank_model()

    def _blank_model(self) -> paddle.nn.Layer:
        with paddle.base.dygraph.guard():
            return type(self._model)(self.config)


class FasterGPT(_GPT):
    _model_class = transformers.GPTForCausalLM


class FasterOPT(_GPT):
    _model_class = transformers.OPTForCausalLM


class _Rotary(_DecoderOnly):
    def forward(
        self,
        input_ids: Tensor,
        seq_len: Tensor | None = None,
        attention_mask: Tensor | None = None,
        top_k: int = 4,
        top_p: float = 0.0,
        min_length: int = 0,
        max_length: int = 256,
        bos_token_id: int | None = None,
        eos_token_id: int | list[int] | None = None,
        pad_token_id: int | None = None,
        forced_eos_token_id: int | None = None,
        temperature: float = 1.0,
        repetition_penalty: float = 1.0,
        decode_strategy: str = "sampling",
        num_return_sequences: int = 1,
        **model_kwargs: Any,
    ) -> Any:
        """Ids [max_length, batch * samples], or [time, batch, 2 * beams] from beam search."""
        return self._generate(locals())


class FasterGPTJ(_Rotary):
    _model_class = transformers.GPTJForCausalLM


class FasterCodeGen(_Rotary):
    _model_class = transformers.CodeGenForCausalLM
