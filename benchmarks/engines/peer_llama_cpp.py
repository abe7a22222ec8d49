"""The adapter for llama.cpp's C interface. A token costs one `llama_decode` and one `argmax`."""

from __future__ import annotations

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from benchmarks.engines.adapter import Verdicts, timed, verdicts
from benchmarks.processes import gguf_file
from benchmarks.workloads import MODELS, Batch, Search

_POSITIONS = 256  # the smallest cache that llama.cpp allocates


class LlamaCpp:
    def __init__(
        self, model: str, threads: int, kind: str, flash_attention: bool, thread_share: float
    ) -> None:
        self._model = next(known for known in MODELS if known.name == model)
        llama_cpp.llama_backend_init()
        weights = llama_cpp.llama_model_load_from_file(
            bytes(gguf_file(model, kind)), llama_cpp.llama_model_default_params()
        )
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = settings.n_ubatch = _POSITIONS
        settings.n_threads = max(1, int(threads * thread_share))
        settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        settings.no_perf = True
        self._context = weights and llama_cpp.llama_init_from_model(weights, settings)
        if not self._context:
            raise RuntimeError(f"llama.cpp could not load {gguf_file(model, kind)}")
        self._batch = llama_cpp.llama_batch_init(_POSITIONS, 0, 1)

    def _decode(self, tokens: list[int], position: int, outputs: int = 1) -> NDArray[np.float32]:
        """Returns a view of the last `outputs` tokens' logits. Position 0 empties the cache."""
        if position == 0:
            llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        if position + len(tokens) > _POSITIONS:
            raise ValueError(f"{position + len(tokens)} tokens do not fit in {_POSITIONS}")
        batch = self._batch
        batch.n_tokens = len(tokens)
        for index, token in enumerate(tokens):
            batch.token[index], batch.pos[index] = token, position + index
            batch.n_seq_id[index], batch.seq_id[index][0] = 1, 0
            batch.logits[index] = index >= len(tokens) - outputs
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (outputs, self._model.vocab_size))

    def _greedy(self, prompt: list[int], count: int) -> list[int]:
        ids: list[int] = []
        tokens, position = prompt, 0
        while len(ids) < count:
            logits = self._decode(tokens, position)[0]
            logits[self._model.end] = -np.inf
            position += len(tokens)
            tokens = [int(logits.argmax())]
            ids += tokens
        return ids

    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        if len(rows) != 1 or search != Search(search.new_tokens):
            raise ValueError(f"this adapter is greedy on one row, not {search} on {len(rows)}")
        seconds, ids = timed(self._greedy, rows[0], search.new_tokens)
        return seconds, [ids]

    def judge(self, rows: Batch, targets: Batch) -> tuple[float, Verdicts]:
        logits = (
            self._decode(row + target[:-1], 0, len(target)) for row, target in zip(rows, targets)
        )
        return timed(verdicts, logits, targets)
