"""The adapter for llama.cpp's C interface. A step costs one `llama_decode` and one `argmax`."""

from __future__ import annotations

import time

import llama_cpp
import numpy as np
from numpy.typing import NDArray

from benchmarks.engines.adapter import Streamed, Verdicts, timed, verdicts
from benchmarks.processes import gguf_file
from benchmarks.workloads import MODELS, Batch, Search

_LEAST_POSITIONS = 256  # the smallest cache that llama.cpp allocates


def _common_length(first: list[int], second: list[int]) -> int:
    differences = (index for index, (a, b) in enumerate(zip(first, second)) if a != b)
    return next(differences, min(len(first), len(second)))


class LlamaCpp:
    """With `prefix_cache`, a row reuses what it shares with the last call, as in llama-server."""

    def __init__(
        self,
        model: str,
        threads: int,
        kind: str,
        flash_attention: bool,
        thread_share: float,
        prefix_cache: bool = False,
    ) -> None:
        self._model = next(known for known in MODELS if known.name == model)
        self._prefix_cache = prefix_cache
        llama_cpp.llama_backend_init()
        self._weights = llama_cpp.llama_model_load_from_file(
            bytes(gguf_file(model, kind)), llama_cpp.llama_model_default_params()
        )
        if not self._weights:
            raise RuntimeError(f"llama.cpp could not load {gguf_file(model, kind)}")
        self._settings = settings = llama_cpp.llama_context_default_params()
        settings.n_threads = max(1, int(threads * thread_share))
        settings.n_threads_batch = threads
        settings.flash_attn_type = int(flash_attention)
        settings.no_perf = True
        self._open(1, _LEAST_POSITIONS)

    def _open(self, rows: int, positions: int) -> None:
        settings = self._settings
        settings.n_seq_max = rows
        settings.n_ctx = settings.n_batch = rows * positions
        self._context = llama_cpp.llama_init_from_model(self._weights, settings)
        if not self._context:
            raise RuntimeError(f"llama.cpp could not make {rows} rows of {positions} positions")
        self._batch = llama_cpp.llama_batch_init(rows * positions, 0, 1)
        self._positions = positions
        self._cached: Batch = [[] for _ in range(rows)]

    def _reserve(self, rows: int, positions: int) -> None:
        """Replaces the context unless it fits. It grows by doubling, so a chat keeps its cache."""
        if rows != len(self._cached) or positions > self._positions:
            llama_cpp.llama_batch_free(self._batch)
            llama_cpp.llama_free(self._context)
            self._open(rows, max(_LEAST_POSITIONS, 1 << (positions - 1).bit_length()))

    def _rewind(self, rows: Batch) -> Batch:
        """Drops what the rows cannot reuse from the cache, and returns their remaining tokens."""
        memory = llama_cpp.llama_get_memory(self._context)
        for index, (row, cached) in enumerate(zip(rows, self._cached, strict=True)):
            kept = _common_length(row[:-1], cached) if self._prefix_cache else 0
            llama_cpp.llama_memory_seq_rm(memory, index, kept, -1)
            del cached[kept:]
        return [row[len(cached) :] for row, cached in zip(rows, self._cached)]

    def _decode(self, rows: Batch, outputs: int = 1) -> NDArray[np.float32]:
        """Appends the rows to the cache. Returns a view of each one's last `outputs` logits."""
        batch, at = self._batch, 0
        for sequence, (row, cached) in enumerate(zip(rows, self._cached, strict=True)):
            for index, token in enumerate(row):
                batch.token[at], batch.pos[at] = token, len(cached) + index
                batch.n_seq_id[at], batch.seq_id[at][0] = 1, sequence
                batch.logits[at] = index >= len(row) - outputs
                at += 1
            cached += row
        batch.n_tokens = at
        if status := llama_cpp.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode returned {status}")
        logits = llama_cpp.llama_get_logits(self._context)
        return np.ctypeslib.as_array(logits, (len(rows) * outputs, self._model.vocab_size))

    def _step(self, rows: Batch) -> Batch:
        logits = self._decode(rows)
        logits[:, self._model.end] = -np.inf
        return logits.argmax(1, keepdims=True).tolist()

    def _greedy(self, rows: Batch, count: int) -> Streamed:
        start = time.perf_counter()
        steps = [self._step(self._rewind(rows))]
        first_token = time.perf_counter() - start
        while len(steps) < count:
            steps.append(self._step(steps[-1]))
        return {"ids": np.hstack(steps).tolist(), "first_token": first_token}

    def stream(self, rows: Batch, search: Search) -> tuple[float, Streamed]:
        if search != Search(search.new_tokens):
            raise ValueError(f"this adapter is greedy, not {search}")
        self._reserve(len(rows), max(map(len, rows)) + search.new_tokens)
        return timed(self._greedy, rows, search.new_tokens)

    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        seconds, streamed = self.stream(rows, search)
        return seconds, streamed["ids"]

    def judge(self, rows: Batch, targets: Batch) -> tuple[float, Verdicts]:
        def logits(row: list[int], target: list[int]) -> NDArray[np.float32]:
            self._reserve(1, len(row) + len(target))
            (rest,) = self._rewind([row])
            return self._decode([rest + target[:-1]], len(target))

        return timed(verdicts, map(logits, rows, targets), targets)
