"""The adapter for CTranslate2. Run this module with a model's name to convert that model."""

from __future__ import annotations

import json
import sys
from pathlib import Path

import ctranslate2

from benchmarks.engines.adapter import timed
from benchmarks.processes import converted
from benchmarks.workloads import MODELS, Batch, Search


class CTranslate2:
    """A CTranslate2 model. It takes tokens as strings; converting from and to ids is not timed."""

    def __init__(self, model: str, threads: int, compute_type: str = "float32") -> None:
        self._model = next(known for known in MODELS if known.name == model)
        self._folder = converted(model)
        build = ctranslate2.Translator if self._model.encoder_layers else ctranslate2.Generator
        self._engine = build(str(self._folder), intra_threads=threads, compute_type=compute_type)

    def _tokens(self, rows: Batch) -> list[list[str]]:
        vocabulary = _vocabulary(self._folder)
        return [[vocabulary[token] for token in row] for row in rows]

    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        options = {
            "beam_size": search.num_beams,
            "sampling_topk": search.top_k,
            "sampling_topp": search.top_p,
            "no_repeat_ngram_size": search.no_repeat_ngram_size,
            "return_end_token": True,
        }
        if not self._model.encoder_layers:
            seconds, results = timed(
                self._engine.generate_batch,
                self._tokens(rows),
                max_length=search.new_tokens,
                min_length=search.new_tokens,
                include_prompt_in_result=False,
                **options,
            )
            return seconds, [result.sequences_ids[0] for result in results]
        first = self._model.forced_first
        seconds, results = timed(
            self._engine.translate_batch,
            self._tokens(rows),
            None if first is None else self._tokens([[first]] * len(rows)),
            max_decoding_length=search.new_tokens,
            min_decoding_length=search.new_tokens,
            **options,
        )
        ids = {token: index for index, token in enumerate(_vocabulary(self._folder))}
        return seconds, [[ids[token] for token in result.hypotheses[0]] for result in results]

    def score(self, rows: Batch) -> tuple[float, list[list[float]]]:
        seconds, results = timed(self._engine.score_batch, self._tokens(rows))
        return seconds, [result.log_probs for result in results]


def _vocabulary(folder: Path) -> list[str]:
    (path,) = folder.glob("*vocabulary.json")
    return list(json.loads(path.read_text()))


if __name__ == "__main__":
    folder = converted(sys.argv[1])
    unfinished = folder.with_name(f"{folder.name}.part")
    ctranslate2.converters.TransformersConverter(sys.argv[1]).convert(str(unfinished), force=True)
    unfinished.rename(folder)
