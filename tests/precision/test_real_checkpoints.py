"""Quality and memory on real checkpoints.

The texts are short, so each bound is the published one less about three standard errors.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fast_generation as fg

pytestmark = pytest.mark.full

GPT2, T5, SMOL = (
    "openai-community/gpt2",
    "google-t5/t5-small",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
)
PARAMETERS = {GPT2: 124_439_808, T5: 60_506_624, SMOL: 134_515_008}
BYTES = {"bfloat16": 2.3, "float16": 2.3, "int8": 1.3, "int4": 0.9}
_HALVES = {"bfloat16": (0.003, 0.985), "float16": (0.003, 0.985)}
QUALITY = {  # the rise in perplexity, and the share of top tokens that are float32's
    GPT2: _HALVES | {"int8": (0.01, 0.965), "int4": (0.12, 0.80)},
    T5: _HALVES | {"int8": (0.01, 0.985)},
    SMOL: _HALVES | {"int8": (0.01, 0.95), "int4": (0.30, 0.72)},
}
ARTICLES = Path(__file__).parents[2] / "benchmarks/texts/articles.txt"


def teacher_forced(name, precision):
    """Per token, its log-probability and the top token. T5 writes each passage's second half."""
    generator, words = fg.load(name, precision=precision), ARTICLES.read_text().split()
    halves = [" ".join(words[start : start + 50]) for start in range(0, 600, 50)]
    passages = [" ".join(pair) for pair in zip(halves[::2], halves[1::2])]
    texts = (
        ([f"summarize: {text}" for text in passages], halves[1::2]) if name == T5 else [passages]
    )
    log_probs = [value for scored in generator.score(*texts) for value in scored.token_log_probs]
    tops = [logits.argmax(axis=1) for logits in generator.forward(*texts)]
    return np.array(log_probs), np.concatenate(tops)


@pytest.mark.parametrize("name", QUALITY)
def test_quality(name):
    exact, exact_tops = teacher_forced(name, "float32")
    for precision, (rise, share) in QUALITY[name].items():
        log_probs, tops = teacher_forced(name, precision)
        losses, count = exact - log_probs, len(exact)
        assert losses.mean() < np.log1p(rise) + 3 * losses.std() / count**0.5, precision
        assert np.mean(tops == exact_tops) > share - 3 * (share * (1 - share) / count) ** 0.5


def test_t5_translates_in_float16_as_in_float32():
    text = "translate English to German: The house is wonderful."
    for name in (T5, "google/flan-t5-small"):
        half, full = (fg.load(name, precision=precision) for precision in ("float16", "float32"))
        ids = full.generate(text)[0].ids
        assert half.generate(text)[0].ids == ids
        np.testing.assert_allclose(half.forward(text, [ids]), full.forward(text, [ids]), atol=0.1)


@pytest.mark.parametrize("precision", BYTES)
@pytest.mark.parametrize("name", PARAMETERS)
def test_memory_after_load(name, precision):
    script = (
        "import mmap, sys, fast_generation as fg\n"
        "generator = fg.load(sys.argv[1], precision=sys.argv[2])\n"
        "print(int(open('/proc/self/statm').read().split()[1]) * mmap.PAGESIZE)"
    )
    resident = int(subprocess.check_output([sys.executable, "-c", script, name, precision]))
    assert resident < 150e6 + BYTES[precision] * PARAMETERS[name]
