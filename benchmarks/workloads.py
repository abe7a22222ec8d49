"""The workloads: models, search settings, and token ids made from the texts beside this file."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

Batch = list[list[int]]

_TEXTS = Path(__file__).parent / "texts"


@dataclass(frozen=True)
class Model:
    name: str
    parameters: int
    hidden_size: int
    ffn_size: int
    encoder_layers: int
    decoder_layers: int
    vocab_size: int
    end: int
    key_size: int | None = None
    """The total width of the key heads, if it differs from `hidden_size`."""
    gated: bool = False
    forced_first: int | None = None
    forces_last: bool = False
    """The tokens that the checkpoint forces. CTranslate2 can force only the first, as a prefix."""

    def tokenizer(self) -> Any:
        # Imported here to keep them out of the workers, whose memory is measured.
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        return Tokenizer.from_file(hf_hub_download(self.name, "tokenizer.json"))

    def encode(self, texts: list[str], cut: int | None = None) -> Batch:
        tokenizer = self.tokenizer()
        if cut:
            tokenizer.enable_truncation(cut)
        return [encoding.ids for encoding in tokenizer.encode_batch(texts)]


GPT2 = Model("openai-community/gpt2", 124_439_808, 768, 3072, 0, 12, 50257, end=50256)
T5 = Model("google-t5/t5-small", 60_506_624, 512, 2048, 6, 6, 32128, end=1)
BART = Model(
    "facebook/bart-large-cnn",
    406_290_432,
    1024,
    4096,
    12,
    12,
    50264,
    end=2,
    forced_first=0,
    forces_last=True,
)
SMOL = Model(
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    134_515_008,
    576,
    1536,
    0,
    30,
    49152,
    end=2,
    key_size=192,
    gated=True,
)
SMOL_360M = replace(
    SMOL,
    name="HuggingFaceTB/SmolLM2-360M-Instruct",
    parameters=361_821_120,
    hidden_size=960,
    ffn_size=2560,
    decoder_layers=32,
    key_size=320,
)
SMOL_1700M = replace(
    SMOL,
    name="HuggingFaceTB/SmolLM2-1.7B-Instruct",
    parameters=1_711_376_384,
    hidden_size=2048,
    ffn_size=8192,
    decoder_layers=24,
    key_size=None,
)
MODELS = (GPT2, T5, BART, SMOL, SMOL_360M, SMOL_1700M)


@dataclass(frozen=True)
class Search:
    """Search settings. Every row gets exactly `new_tokens` tokens, sampled if `top_k` exceeds 1."""

    new_tokens: int
    num_beams: int = 1
    top_k: int = 1
    top_p: float = 1.0
    no_repeat_ngram_size: int = 0

    @property
    def samples(self) -> bool:
        return self.top_k > 1

    def options(self) -> dict[str, object]:
        """Returns the settings under transformers' option names, which are also ours."""
        return {
            "max_new_tokens": self.new_tokens,
            "min_new_tokens": self.new_tokens,
            "num_beams": self.num_beams,
            "no_repeat_ngram_size": self.no_repeat_ngram_size,
            "do_sample": self.samples,
        } | ({"top_k": self.top_k, "top_p": self.top_p} if self.samples else {})


@dataclass(frozen=True)
class Workload:
    name: str
    model: Model
    make_batches: Callable[[], list[Batch]]
    search: Search

    @property
    def heavy(self) -> bool:
        """Whether a call takes seconds, in which case the workload gets half the rounds."""
        return self.search != Search(self.search.new_tokens)

    @functools.cached_property
    def _batches(self) -> list[Batch]:
        return self.make_batches()

    def batch(self, round_index: int) -> Batch:
        """Returns a round's batch. The rounds cycle through the batches."""
        return self._batches[round_index % len(self._batches)]


def articles() -> list[str]:
    return (_TEXTS / "articles.txt").read_text().strip().split("\n\n")


@functools.cache
def prompts(model: Model = GPT2) -> Batch:
    """The first 32 tokens of each paragraph."""
    return model.encode([line for text in articles() for line in text.splitlines()], cut=32)


def _sentences() -> Batch:
    lines = (_TEXTS / "sentences.txt").read_text().splitlines()
    return T5.encode([f"translate English to German: {line}" for line in lines])


def _singly(rows: Batch) -> list[Batch]:
    return [[row] for row in rows]


WORKLOADS = (
    Workload("gpt-greedy", GPT2, lambda: _singly(prompts()), Search(64)),
    Workload("gpt-sample", GPT2, lambda: [prompts()[:8]], Search(64, top_k=40, top_p=0.9)),
    Workload(
        "t5-greedy",
        T5,
        lambda: _singly([row for row in _sentences() if 27 <= len(row) <= 33]),
        Search(32),
    ),
    Workload("t5-beam", T5, lambda: [_sentences()], Search(32, num_beams=4)),
    Workload(
        "bart-beam",
        BART,
        lambda: _singly(BART.encode([" ".join(text.split()) for text in articles()], cut=490)),
        Search(64, num_beams=4, no_repeat_ngram_size=3),
    ),
    Workload("llama-greedy", SMOL, lambda: _singly(prompts(SMOL)), Search(64)),
)
