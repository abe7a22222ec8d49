"""The GPU's benchmark: the workloads' shapes with random weights, beside transformers.

It needs torch and transformers, and no network. `make gpu-check` runs it.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

import fast_generation as fg
from benchmarks.engines.adapter import padded
from benchmarks.workloads import WORKLOADS, Batch, Search

_SEARCHES = {workload.name: workload.search for workload in WORKLOADS} | {"1b-greedy": Search(64)}
_BART = {"d_model": 1024, "vocab_size": 50264, "encoder_layers": 12, "decoder_layers": 12}
_LLAMA = {
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "tie_word_embeddings": True,
}
# model type: (its config beyond the defaults, {workload: the lengths of its inputs})
_MODELS: dict[str, tuple[dict[str, Any], dict[str, list[int]]]] = {
    "gpt2": ({}, {"gpt-greedy": [32], "gpt-sample": [32] * 8}),
    "llama": (_LLAMA, {"1b-greedy": [32]}),
    "t5": ({"decoder_start_token_id": 0}, {"t5-greedy": [30], "t5-beam": list(range(12, 44, 2))}),
    "bart": (_BART, {"bart-beam": [490]}),
}
_TINY = {
    "gpt2": {"n_embd": 48, "n_layer": 1},
    "llama": {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 1},
    "t5": {"d_model": 32, "d_ff": 32, "num_layers": 1, "num_heads": 1},
    "bart": {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1},
}
_FIRST_WORD, _TINY_VOCABULARY = 5, 500
_TIE = 1e-3  # between two texts' scores

Generate = Callable[[Batch, Search], object]


@dataclass
class Bench:
    device: str
    rounds: int
    compile_until: float
    tiny: bool

    def seconds(self, action: Callable[[], object]) -> float:
        start = time.perf_counter()
        action()
        if self.device != "cpu":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    def bandwidth(self) -> float:
        """Bytes read and written in a second by a large copy."""
        source = torch.rand(1 << (18 if self.tiny else 28), device=self.device)
        target = torch.empty_like(source)
        best = min(self.seconds(lambda: target.copy_(source)) for _ in range(10))
        return 2 * source.nbytes / best

    def peer(self, model: Any, compiled: bool) -> Generate:
        model = copy.deepcopy(model).to(self.device, torch.float16)
        extra: dict[str, Any] = {"disable_compile": True}
        if compiled:
            how = {"backend": "eager"} if self.tiny else {"mode": "reduce-overhead"}
            model.forward = torch.compile(model.forward, **how)
            extra["cache_implementation"] = "static"

        def generate(rows: Batch, search: Search) -> object:
            ids, mask = padded(rows, 0), padded([[1] * len(row) for row in rows], 0)
            ids, mask = (torch.tensor(values, device=self.device) for values in (ids, mask))
            return model.generate(ids, attention_mask=mask, **search.options(), **extra).tolist()

        return generate

    def speeds(
        self, engines: dict[str, Generate], draw: Callable[[], Batch], search: Search
    ) -> dict[str, float]:
        """Median tokens a second. Engines take turns on the same inputs, new for each round."""
        times: dict[str, list[float]] = {name: [] for name in engines}
        for name, generate in engines.items():
            try:
                if name == "compiled" and time.monotonic() > self.compile_until:
                    raise TimeoutError("no time is left to compile; raise --compile-seconds")
                for _ in range(3):  # compiling and capturing
                    generate(draw(), search)
            except Exception as error:
                if name != "compiled":
                    raise
                print(f"  compiled transformers did not run: {error!r:.200}")
                del times[name]
        for rows in (draw() for _ in range(self.rounds)):
            for name, taken in times.items():
                taken.append(self.seconds(lambda: engines[name](rows, search)))  # noqa: B023
        tokens = len(draw()) * search.new_tokens
        return {name: tokens / statistics.median(taken) for name, taken in times.items()}


def _agreement(
    gpu: fg.Generator, cpu: fg.Generator, rows: Batch, search: Search
) -> tuple[str, bool]:
    """How the float32 texts compare, and whether that is right."""
    options = search.options() | {"return_scores": True, "seed": 0}
    pairs = zip(gpu.generate(rows, **options), cpu.generate(rows, **options))
    differing = [(ours, theirs) for ours, theirs in pairs if ours.ids != theirs.ids]
    if not differing:
        return "same", True
    if search.samples:  # a draw that falls on a border between two tokens goes either way
        return f"{len(differing)} of {len(rows)} differ", len(differing) <= 1
    gap = max(_gap(cpu, rows, ours, theirs, search) for ours, theirs in differing)
    return f"{len(differing)} differ, by {gap:.1e}", gap < _TIE


def _gap(cpu: fg.Generator, rows: Batch, ours: Any, theirs: Any, search: Search) -> float:
    """Between two beams' scores, or between the tokens at which two greedy texts part."""
    if search.num_beams > 1:
        return float(abs(ours.score - theirs.score))
    end = 1 + next(i for i, (a, b) in enumerate(zip(ours.ids, theirs.ids)) if a != b)
    scores = cpu.score(rows * 2, [ours.ids[:end], theirs.ids[:end]])
    return float(abs(scores[0].token_log_probs[-1] - scores[1].token_log_probs[-1]))


def _measure(bench: Bench, kind: str, bandwidth: float) -> bool:
    settings, workloads = _MODELS[kind]
    if bench.tiny:
        settings = settings | _TINY[kind] | {"vocab_size": _TINY_VOCABULARY, "eos_token_id": 2}
        settings["bos_token_id"] = 1
    config = transformers.AutoConfig.for_model(kind, **settings)
    causal, seq2seq = transformers.AutoModelForCausalLM, transformers.AutoModelForSeq2SeqLM
    with torch.device(bench.device):
        model = (seq2seq if config.is_encoder_decoder else causal).from_config(config).eval()
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        # Without a draft: random weights repeat themselves, and guessing would be too easy.
        cpu, exact, fast = (
            fg.load(folder, device=device, precision=precision, draft=None)
            for device, precision in (
                ("cpu", "float32"),
                (bench.device, "float32"),
                (bench.device, "float16"),
            )
        )
    right = True
    for name, lengths in workloads.items():
        search = _SEARCHES[name]
        if bench.tiny:
            search = Search(**vars(search) | {"new_tokens": 3})

        def draw(lengths: list[int] = lengths) -> Batch:
            return [torch.randint(_FIRST_WORD, config.vocab_size, (n,)).tolist() for n in lengths]

        torch.compiler.reset()
        engines: dict[str, Generate] = {
            "ours": lambda rows, search: fast.generate(rows, **search.options()),
            "eager": bench.peer(model, compiled=False),
            "compiled": bench.peer(model, compiled=True),
        }
        speeds = bench.speeds(engines, draw, search)
        verdict, agrees = _agreement(exact, cpu, draw(), search)
        right &= agrees
        ratios = [
            f"{speeds['ours'] / speeds[peer]:.1f}" if peer in speeds else "-"
            for peer in ("eager", "compiled")
        ]
        streamed = len(lengths) == search.num_beams == 1 and not config.is_encoder_decoder
        share = f"{speeds['ours'] * fast.info['weight_bytes'] / bandwidth:.0%}" if streamed else "-"
        _row(name, f"{speeds['ours']:.0f}", *ratios, share, verdict + ("" if agrees else ": WRONG"))
    return right


def _row(*cells: str) -> None:
    print("{:<12}{:>10}{:>9}{:>12}{:>14}  {}".format(*cells), flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--compile-seconds", type=float, default=240, help="After this, torch compiles no more."
    )
    parser.add_argument("--tiny", action="store_true", help="Try the script out, on the CPU.")
    parsed = parser.parse_args()
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    device = "cpu" if parsed.tiny else "cuda"
    bench = Bench(device, parsed.rounds, time.monotonic() + parsed.compile_seconds, parsed.tiny)
    bandwidth = bench.bandwidth()
    hardware = "CPU" if parsed.tiny else torch.cuda.get_device_name()
    print(
        f"{hardware}, {bandwidth / 1e9:.0f} GB/s; float16; transformers {transformers.__version__}"
    )
    _row("workload", "tokens/s", "x eager", "x compiled", "of bandwidth", "float32 against the CPU")
    verdicts = [_measure(bench, kind, bandwidth) for kind in _MODELS]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    raise SystemExit(main())
