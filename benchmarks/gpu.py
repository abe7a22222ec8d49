"""The GPU benchmark, which times us against transformers on models with random weights.

It needs torch and transformers, and no network. `make gpu-check` runs it.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

import fast_generation as fg
from benchmarks.engines.adapter import padded
from benchmarks.gpu_workloads import CASES, Case, agreement
from benchmarks.workloads import Batch

Generate = Callable[[Batch], object]


def _seconds(action: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    action(*arguments)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _bandwidth(device: str) -> float:
    """Measures memory bandwidth, as the bytes that a large copy reads and writes in a second."""
    source = torch.rand(1 << (18 if device == "cpu" else 28), device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / min(_seconds(target.copy_, source) for _ in range(10))


def _compile_steps(model: Any, device: str) -> Callable[[], None]:
    """Compiles the passes after the prefill. Returns a function to run before each `generate`."""
    how = {"backend": "eager"} if device == "cpu" else {"mode": "reduce-overhead"}
    plain, passes = model.forward, 0
    compiled = torch.compile(plain, **how)

    def forward(*arguments: Any, **keywords: Any) -> Any:
        nonlocal passes
        passes += 1
        return (compiled if passes > 1 else plain)(*arguments, **keywords)

    def start_call() -> None:
        nonlocal passes
        passes = 0

    forward.__wrapped__ = plain  # transformers reads its signature
    model.forward = forward
    return start_call


def _peer(case: Case, folder: Path, device: str, compiled: bool) -> Generate:
    model = case.auto_class().from_pretrained(folder, dtype=torch.float16).to(device)
    options = case.search.options() | ({"cache_implementation": "static"} if compiled else {})
    # With a static cache transformers compiles by itself, but not for beams.
    by_hand = compiled and case.search.num_beams > 1
    start_call = _compile_steps(model, device) if by_hand else lambda: None

    def generate(rows: Batch) -> object:
        ids, mask = padded(rows, 0), padded([[1] * len(row) for row in rows], 0)
        ids, mask = (torch.tensor(values, device=device) for values in (ids, mask))
        start_call()
        return model.generate(ids, attention_mask=mask, **options).tolist()

    return generate


def _load(folder: Path, device: str, precision: str) -> fg.Generator:
    # Use no draft, because random weights give repetitive text that is too easy to guess.
    return fg.load(folder, device=device, precision=precision, draft=None, prefix_cache=0)


def _race(case: Case, ours: fg.Generator, peer: Generate, rounds: int) -> tuple[float, float]:
    """Returns our median tokens a second and our speed-up over the peer, timed in turns."""
    engines = (lambda rows: ours.generate(rows, **case.search.options()), peer)
    warm_ups = 3  # the first calls compile kernels and capture CUDA graphs
    batches = [case.draw() for _ in range(warm_ups + rounds)]
    times = [[_seconds(engine, rows) for engine in engines] for rows in batches][warm_ups:]
    own, theirs = map(statistics.median, zip(*times))
    return len(case.lengths) * case.search.new_tokens / own, theirs / own


def _against_eager(case: Case, folder: Path, device: str, rounds: int, bandwidth: float) -> bool:
    if not folder.exists():
        with torch.device(device):
            case.auto_class().from_config(case.config, dtype=torch.float16).save_pretrained(folder)
    ours = _load(folder, device, "float16")
    speed, ratio = _race(case, ours, _peer(case, folder, device, compiled=False), rounds)
    verdict, right = agreement(case, *(_load(folder, on, "float32") for on in (device, "cpu")))
    lone = len(case.lengths) == case.search.num_beams == 1 and not case.config.is_encoder_decoder
    share = (
        f", {speed * ours.info['weight_bytes'] / bandwidth:.0%} of the bandwidth" if lone else ""
    )
    print(
        f"{case.name:<14}{speed:.0f} tokens/s{share}, {ratio:.1f} times eager; "
        f"float32 against the CPU: {verdict}{'' if right else ', WRONG'}",
        flush=True,
    )
    return right


def _against_compiled(case: Case, folder: Path, device: str, rounds: int) -> None:
    peer = _peer(case, folder, device, compiled=True)
    speed, ratio = _race(case, _load(folder, device, "float16"), peer, rounds)
    print(f"{case.name:<14}{speed:.0f} tokens/s, {ratio:.1f} times compiled", flush=True)


def _compile_apart(case: Case, folder: Path, seconds: float) -> bool:
    """Runs the compiled comparison in a subprocess, so it can time out. False means it failed."""
    command = [sys.executable, "-m", __spec__.name, *sys.argv[1:], "--only", case.name]
    try:
        return not subprocess.run([*command, "--compiled", folder], timeout=seconds).returncode
    except subprocess.TimeoutExpired:
        print(f"{case.name:<14}no time was left for torch to compile; raise --seconds", flush=True)
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=CASES, metavar="WORKLOAD")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=300, help="When compiling is stopped.")
    parser.add_argument("--tiny", action="store_true", help="Try the script out, on the CPU.")
    parser.add_argument("--compiled", type=Path, help=argparse.SUPPRESS)
    parsed = parser.parse_args()
    deadline, device = time.monotonic() + parsed.seconds, "cpu" if parsed.tiny else "cuda"
    cases = [CASES[name].tiny() if parsed.tiny else CASES[name] for name in parsed.only]
    torch.manual_seed(0)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if parsed.compiled:
        _against_compiled(cases[0], parsed.compiled, device, parsed.rounds)
        return 0

    bandwidth = _bandwidth(device)
    hardware = "CPU" if parsed.tiny else torch.cuda.get_device_name()
    print(
        f"{hardware}, {bandwidth / 1e9:.0f} GB/s; float16; transformers {transformers.__version__}"
    )
    with tempfile.TemporaryDirectory() as folder:
        saved = [(case, Path(folder, case.model)) for case in cases]
        right = [_against_eager(*pair, device, parsed.rounds, bandwidth) for pair in saved]
        ran = [_compile_apart(*pair, max(deadline - time.monotonic(), 0)) for pair in saved]
    return 0 if all(right + ran) else 1


if __name__ == "__main__":
    raise SystemExit(main())
