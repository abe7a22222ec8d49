"""The adapters for a PaddleNLP model: as it is, after `accelerate`, and in a wrapper."""

from __future__ import annotations

from typing import Any

import paddle

import fast_generation as fg
from benchmarks.engines.adapter import padded, timed, until_end
from benchmarks.workloads import Batch, Search

_WRAPPERS = {"gpt": "FasterGPT", "t5": "FasterT5", "bart": "FasterBART"}


def _options(search: Search) -> dict[str, Any]:
    options = {
        "max_length": search.new_tokens,
        "min_length": search.new_tokens,
        "no_repeat_ngram_size": search.no_repeat_ngram_size or None,
    }
    if search.samples:
        return options | {
            "decode_strategy": "sampling",
            "top_k": search.top_k,
            "top_p": search.top_p,
        }
    if search.num_beams > 1:
        return options | {"decode_strategy": "beam_search", "num_beams": search.num_beams}
    return options | {"decode_strategy": "greedy_search"}


class Native:
    def __init__(self, model: str, threads: int) -> None:
        paddle.base.core.set_num_threads(threads)
        self._model = fg.load_paddle(model)
        self._config = self._model.config

    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        input_ids = paddle.to_tensor(padded(rows, self._config.pad_token_id))
        seconds, ids = timed(self._run, input_ids, _options(search))
        return seconds, until_end(ids.tolist(), self._config.eos_token_id)

    def _run(self, input_ids: paddle.Tensor, options: dict[str, Any]) -> paddle.Tensor:
        return self._model.generate(input_ids, **options)[0]


class Accelerated(Native):
    def __init__(self, model: str, threads: int) -> None:
        super().__init__(model, threads)
        fg.accelerate(self._model, threads=threads, prefix_cache=0)

    def _run(self, input_ids: paddle.Tensor, options: dict[str, Any]) -> paddle.Tensor:
        return self._model.generate(input_ids, use_fast=True, **options)[0]


class Wrapper(Native):
    def __init__(self, model: str, threads: int, **keywords: Any) -> None:
        super().__init__(model, threads)
        wrapper = getattr(fg, _WRAPPERS[self._config.model_type])
        self._model = wrapper(
            self._model, threads=threads, take_weights=True, prefix_cache=0, **keywords
        )

    def _run(self, input_ids: paddle.Tensor, options: dict[str, Any]) -> paddle.Tensor:
        if "num_beams" in options:  # [time, batch, slot], best first
            return self._model(input_ids, beam_rule="transformers", **options)[:, :, 0].T
        return self._model(input_ids, **options).T
