"""The adapter for transformers on PyTorch."""

from __future__ import annotations

import torch
import transformers

from benchmarks.engines.adapter import padded, timed, until_end
from benchmarks.workloads import Batch, Search


class Transformers:
    def __init__(self, model: str, threads: int) -> None:
        torch.set_num_threads(threads)
        self._config = transformers.AutoConfig.from_pretrained(model)
        auto = (
            transformers.AutoModelForSeq2SeqLM
            if self._config.is_encoder_decoder
            else transformers.AutoModelForCausalLM
        )
        self._model = auto.from_pretrained(model, dtype=torch.float32)

    @torch.inference_mode()
    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        input_ids = torch.tensor(padded(rows, self._config.pad_token_id))
        mask = torch.tensor(padded([[1] * len(row) for row in rows], 0))
        seconds, ids = timed(
            self._model.generate, input_ids, attention_mask=mask, **search.options()
        )
        start = 1 if self._config.is_encoder_decoder else input_ids.shape[1]
        return seconds, until_end(ids[:, start:].tolist(), self._config.eos_token_id)
