"""The adapter for OpenVINO GenAI. Run this module with a model's name to convert that model."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

import numpy as np
import openvino
import openvino_genai

from benchmarks.engines.adapter import Streamed, timed
from benchmarks.processes import openvino_folder
from benchmarks.workloads import MODELS, Batch, Search


class OpenVino:
    """An `LLMPipeline`. With the back end "PA", its prefix cache is on by default."""

    def __init__(self, model: str, threads: int, backend: str) -> None:
        self._model = next(known for known in MODELS if known.name == model)
        self._pipeline = openvino_genai.LLMPipeline(
            openvino_folder(model), "CPU", INFERENCE_NUM_THREADS=threads, ATTENTION_BACKEND=backend
        )

    def _greedy(self, rows: Batch, search: Search) -> tuple[float, openvino_genai.EncodedResults]:
        if search != Search(search.new_tokens):
            raise ValueError(f"this adapter is greedy, not {search}")
        ids = np.array(rows, np.int64)
        mask = np.ones_like(ids)
        inputs = openvino_genai.TokenizedInputs(openvino.Tensor(ids), openvino.Tensor(mask))
        config = openvino_genai.GenerationConfig(
            max_new_tokens=search.new_tokens,
            min_new_tokens=search.new_tokens,
            eos_token_id=self._model.end,
        )
        return timed(self._pipeline.generate, inputs, config)

    def generate(self, rows: Batch, search: Search) -> tuple[float, Batch]:
        seconds, results = self._greedy(rows, search)
        return seconds, results.tokens

    def stream(self, rows: Batch, search: Search) -> tuple[float, Streamed]:
        seconds, results = self._greedy(rows, search)
        steps = results.perf_metrics.get_tpot().mean / 1000 * (search.new_tokens - 1)
        return seconds, {"ids": results.tokens, "first_token": seconds - steps}


def convert(model: str) -> None:
    folder = openvino_folder(model)
    unfinished = folder.with_name(f"{folder.name}.part")
    command = [Path(sys.executable).with_name("optimum-cli"), "export", "openvino", "-m", model]
    flags = "--weight-format int8 --task text-generation-with-past --disable-convert-tokenizer"
    subprocess.run([*command, *flags.split(), unfinished], check=True)
    unfinished.rename(folder)


if __name__ == "__main__":
    convert(sys.argv[1])
