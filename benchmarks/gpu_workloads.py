"""The workloads as model configs and input lengths, for a machine with a GPU and no checkpoints."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

import fast_generation as fg
from benchmarks.workloads import WORKLOADS, Batch, Search

_FIRST_WORD = 5
_TIE = 1e-3  # log-probabilities closer than this count as a tie
_TINY = {"hidden_size": 96, "num_attention_heads": 4, "vocab_size": 500} | dict.fromkeys(
    ("num_hidden_layers", "decoder_layers", "num_decoder_layers"), 1
)


def _llama(hidden: int, ffn: int, layers: int, heads: int, key_heads: int, vocabulary: int) -> Any:
    return transformers.LlamaConfig(
        hidden_size=hidden,
        intermediate_size=ffn,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        vocab_size=vocabulary,
        tie_word_embeddings=True,
    )


_CONFIGS = {
    "gpt2": transformers.GPT2Config(),
    "t5-small": transformers.T5Config(decoder_start_token_id=0),
    "bart-large": transformers.BartConfig(vocab_size=50264),
    "smol": _llama(576, 1536, 30, 9, 3, 49152),
    "1b": _llama(2048, 8192, 16, 32, 8, 128256),
}
_SEARCHES = {workload.name: workload.search for workload in WORKLOADS} | {"1b-greedy": Search(64)}


@dataclass(frozen=True)
class Case:
    name: str
    model: str
    config: Any
    lengths: list[int]
    search: Search

    def auto_class(self) -> Any:
        if self.config.is_encoder_decoder:
            return transformers.AutoModelForSeq2SeqLM
        return transformers.AutoModelForCausalLM

    def draw(self) -> Batch:
        vocabulary = self.config.vocab_size
        return [torch.randint(_FIRST_WORD, vocabulary, (size,)).tolist() for size in self.lengths]

    def tiny(self) -> Case:
        config = type(self.config)(
            **_TINY, bos_token_id=1, eos_token_id=2, decoder_start_token_id=0
        )
        return replace(self, config=config, search=replace(self.search, new_tokens=3))


CASES = {
    name: Case(name, model, _CONFIGS[model], lengths, _SEARCHES[name])
    for name, model, lengths in (
        ("gpt-greedy", "gpt2", [32]),
        ("gpt-sample", "gpt2", [32] * 8),
        ("t5-greedy", "t5-small", [30]),
        ("t5-beam", "t5-small", list(range(12, 44, 2))),
        ("bart-beam", "bart-large", [490]),
        ("llama-greedy", "smol", [32]),
        ("1b-greedy", "1b", [32]),
    )
}


def agreement(case: Case, gpu: fg.Generator, cpu: fg.Generator) -> tuple[str, bool]:
    """Describes how the GPU's output differs from the CPU's, and whether near ties explain it."""
    rows, options = case.draw(), case.search.options() | {"seed": 0}
    pairs = zip(rows, gpu.generate(rows, **options), cpu.generate(rows, **options))
    differing = [(row, ours, theirs) for row, ours, theirs in pairs if ours.ids != theirs.ids]
    if not differing:
        return "same", True
    if case.search.samples:  # rounding can tip a random draw that falls between two tokens
        return f"{len(differing)} of {len(rows)} differ", len(differing) == 1
    gap = max(_gap(case, cpu, *triple) for triple in differing)
    return f"{len(differing)} differ, by {gap:.1e}", gap < _TIE


def _gap(case: Case, cpu: fg.Generator, row: list[int], ours: Any, theirs: Any) -> float:
    """Returns the score gap between two beams, or between the first greedy tokens that differ."""
    if case.search.num_beams > 1:
        return abs(ours.score - theirs.score)
    end = 1 + next(i for i, (a, b) in enumerate(zip(ours.ids, theirs.ids)) if a != b)
    first, second = cpu.score([row, row], [ours.ids[:end], theirs.ids[:end]])
    return abs(first.token_log_probs[-1] - second.token_log_probs[-1])
