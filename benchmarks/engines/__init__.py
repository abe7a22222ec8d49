"""The engines that are compared. Each is a row of `_TABLE`, and each library has an adapter."""

from __future__ import annotations

from dataclasses import dataclass, replace

from benchmarks.processes import LLAMA_PYTHON, OPENVINO_PYTHON, PEERS_PYTHON, Setup

FIVE = ("gpt-greedy", "gpt-sample", "t5-greedy", "t5-beam", "bart-beam")
SIX = (*FIVE, "llama-greedy")
DECODERS_GREEDY = ("gpt-greedy", "llama-greedy")
NARROW = ("bfloat16", "float16", "int8", "int4")


@dataclass(frozen=True)
class Engine:
    name: str
    label: str
    setups: tuple[Setup, ...]
    """The ways to start it. If there are several, a trial finds the fastest for each workload."""
    workloads: tuple[str, ...] = SIX
    optional: tuple[str, ...] = ()
    """The workloads that run only with `--complete`."""
    slow: bool = False
    """Whether it is so slow that it runs only in the first third of the rounds."""
    beam_rule: str = "transformers"
    """Its beam rule. At a fixed length, PaddleNLP's finds the same beams as this default."""
    weight_size: float = 4
    """The bytes per weight, without scales. Tokens are compared only where it is 4 (float32)."""


def ours(precision: str = "float32", draft: str | None = None, isa: str | None = None) -> Setup:
    """The setup of `Generator`. Its prefix cache is off, because rounds repeat their texts."""
    return Setup(
        "ours:Generator",
        environment={"FAST_GENERATION_ISA": isa} if isa else {},
        arguments={"precision": precision, "draft": draft, "prefix_cache": 0},
    )


def _ctranslate2(compute_type: str, *environments: dict[str, str]) -> tuple[Setup, ...]:
    arguments = {"compute_type": compute_type}
    return tuple(
        Setup("peer_ctranslate2:CTranslate2", PEERS_PYTHON, own, arguments, label)
        for own in environments
        for label in [" ".join(map("=".join, own.items())) or "default"]
    )


def _llama_cpp(kind: str, weight_size: float) -> Engine:
    setups = tuple(
        Setup(
            "peer_llama_cpp:LlamaCpp",
            LLAMA_PYTHON,
            arguments={"kind": kind, "flash_attention": flash, "thread_share": share},
            label=f"flash attention {'on' if flash else 'off'}, {share:.0%} of the threads",
        )
        for share in (1, 0.5)
        for flash in (True, False)
    )
    name = f"llama.cpp-{kind.lower()}"
    return Engine(name, f"llama.cpp {kind}", setups, DECODERS_GREEDY, weight_size=weight_size)


def _openvino(backend: str) -> Setup:
    # CI=true turns off OpenVINO's usage reports.
    arguments = {"backend": backend}
    return Setup("peer_openvino:OpenVino", OPENVINO_PYTHON, {"CI": "true"}, arguments, backend)


_MKL = {"CT2_USE_MKL": "1"}
_SETTINGS = ({}, {"CT2_FORCE_CPU_ISA": "AVX512"}, _MKL)
# CTranslate2's own switch does not reach the libraries that do its matrix products.
_AVX2 = dict.fromkeys(
    ("CT2_FORCE_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ONEDNN_MAX_CPU_ISA"), "AVX2"
)
_BART = ("bart-beam",)

_TABLE = (
    Engine("float32", "float32", (ours(),)),
    Engine(
        "draft",
        "float32, draft",
        (ours(draft="auto"),),
        optional=("gpt-sample", "t5-beam"),
    ),
    Engine("bfloat16", "bfloat16", (ours("bfloat16"),), optional=_BART, weight_size=2),
    Engine("float16", "float16", (ours("float16"),), optional=_BART, weight_size=2),
    Engine("int8", "int8", (ours("int8"),), weight_size=1),
    Engine("int4", "int4", (ours("int4"),), weight_size=0.5),
    Engine("float32-avx2", "float32, AVX2", (ours(isa="avx2"),), FIVE),
    Engine("wrapper", "Wrapper", (Setup("paddle_models:Wrapper"),), FIVE, optional=FIVE),
    Engine("accelerate", "accelerate", (Setup("paddle_models:Accelerated"),), FIVE[:2]),
    Engine(
        "ctranslate2",
        "CTranslate2 float32",
        _ctranslate2("float32", *_SETTINGS),
        FIVE,
        beam_rule="ctranslate2",
    ),
    Engine(
        "ctranslate2-avx2",
        "CTranslate2 float32, AVX2",
        _ctranslate2("float32", _AVX2, _AVX2 | _MKL),
        FIVE,
        beam_rule="ctranslate2",
    ),
    Engine(
        "ctranslate2-int8",
        "CTranslate2 int8",
        _ctranslate2("int8", *_SETTINGS),
        FIVE,
        weight_size=1,
    ),
    _llama_cpp("Q8_0", 1),
    _llama_cpp("Q4_0", 0.5),
    Engine(
        "openvino-int8",
        "OpenVINO GenAI int8",
        (_openvino("PA"), _openvino("SDPA")),
        workloads=(),
        weight_size=1,
    ),
    Engine(
        "transformers",
        "transformers",
        (Setup("peer_transformers:Transformers", PEERS_PYTHON),),
        slow=True,
    ),
    Engine(
        "paddlenlp", "PaddleNLP", (Setup("paddle_models:Native"),), FIVE, optional=_BART, slow=True
    ),
)
ENGINES = {engine.name: engine for engine in _TABLE}


def _with_prefix_cache(engine: Engine, value: object) -> Engine:
    setups = (
        replace(setup, arguments={**setup.arguments, "prefix_cache": value})
        for setup in engine.setups
    )
    return replace(engine, setups=tuple(setups))


# The engines of the real-size workloads, each with its prefix cache on. Ours comes first.
REAL_SIZE_ENGINES = (
    _with_prefix_cache(ENGINES["int8"], "auto"),
    ENGINES["openvino-int8"],
    replace(_with_prefix_cache(ENGINES["llama.cpp-q8_0"], True), slow=True),
)


def bare(precision: str = "float32") -> Setup:
    """The setup of the engine without `Generator`, for single steps, per-row lengths and caches."""
    return Setup("ours:Engine", arguments={"precision": precision})
