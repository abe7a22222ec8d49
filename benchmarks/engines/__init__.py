"""The engines that are compared. Another precision is a row; another library, an adapter too."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.processes import PEERS_PYTHON, Setup
from benchmarks.workloads import GPT2, MODELS, Model


@dataclass(frozen=True)
class Engine:
    name: str
    label: str
    setups: tuple[Setup, ...]
    """With several, a trial finds the fastest for each workload."""
    models: tuple[Model, ...] = MODELS
    slow: bool = False
    """Takes part in every second round only."""
    beam_rule: str = "transformers"
    """With the length pinned, PaddleNLP's rule finds the same beams as this default."""
    weight_size: float = 4
    """Bytes a weight. Tokens are compared only in float32."""


def _ctranslate2(**environment: str) -> Setup:
    return Setup("peer_ctranslate2:CTranslate2", PEERS_PYTHON, environment)


# CTranslate2's own switch does not reach the libraries that do its matrix products.
_AVX2 = dict.fromkeys(
    ("CT2_FORCE_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2"
)

_TABLE = (
    Engine("generator", "Generator", (Setup("ours:Generator"),)),
    Engine("wrapper", "Wrapper", (Setup("paddle_models:Wrapper"),)),
    Engine("accelerate", "accelerate", (Setup("paddle_models:Accelerated"),), models=(GPT2,)),
    Engine(
        "ctranslate2",
        "CTranslate2",
        (_ctranslate2(), _ctranslate2(CT2_FORCE_CPU_ISA="AVX512"), _ctranslate2(CT2_USE_MKL="1")),
        beam_rule="ctranslate2",
    ),
    Engine(
        "generator-avx2",
        "Generator, AVX2",
        (Setup("ours:Generator", environment={"FAST_GENERATION_ISA": "avx2"}),),
    ),
    Engine(
        "ctranslate2-avx2",
        "CTranslate2, AVX2",
        (_ctranslate2(**_AVX2), _ctranslate2(**_AVX2, CT2_USE_MKL="1")),
        beam_rule="ctranslate2",
    ),
    Engine(
        "transformers",
        "transformers",
        (Setup("peer_transformers:Transformers", PEERS_PYTHON),),
        slow=True,
    ),
    Engine("paddlenlp", "PaddleNLP", (Setup("paddle_models:Native"),), slow=True),
)
ENGINES = {engine.name: engine for engine in _TABLE}

ENGINE = Setup("ours:Engine")
"""For what only the engine's own interface offers: a length per row, and the cache's size."""

COMPARISONS = (
    ("generator", "ctranslate2"),
    ("generator-avx2", "ctranslate2-avx2"),
    ("generator", "transformers"),
    ("generator", "paddlenlp"),
    ("wrapper", "generator"),
    ("accelerate", "paddlenlp"),
)
"""Pairs whose ratio is reported: how many times as fast the first is as the second."""
