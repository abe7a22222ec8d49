"""Quality and memory on real checkpoints.

The texts are short, so each bound is the published one less about three standard errors.
"""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import fast_generation as fg
from benchmarks.quality import paragraphs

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
ARTICLES = Path(__file__).parents[3] / "benchmarks/texts/articles.txt"


def passages(name):
    """The arguments of `forward`. T5 is asked for each passage's second half."""
    words = ARTICLES.read_text().split()
    whole = [words[start : start + 100] for start in range(0, 500, 100)]
    if name != T5:
        return [[" ".join(passage) for passage in whole]]
    return [" ".join(["summarize:", *p]) for p in whole], [" ".join(p[50:]) for p in whole]


def teacher_forced(generator, texts, ids):
    """Per token of `ids`, its log-probability and the top token."""
    pairs = list(zip(generator.forward(*texts, log_probs=True), ids, strict=True))
    return (
        np.concatenate([rows[np.arange(len(own)), own] for rows, own in pairs]),
        np.concatenate([rows[: len(own)].argmax(axis=1) for rows, own in pairs]),
    )


@pytest.mark.parametrize("name", QUALITY)
def test_quality(name):
    reference, texts = fg.load(name), passages(name)
    ids = [scored.ids for scored in reference.score(*texts)]
    exact, exact_tops = teacher_forced(reference, texts, ids)
    for precision, (rise, share) in QUALITY[name].items():
        log_probs, tops = teacher_forced(fg.load(name, precision=precision), texts, ids)
        losses, count = exact - log_probs, len(exact)
        assert losses.mean() < np.log1p(rise) + 3 * losses.std() / count**0.5, precision
        assert np.mean(tops == exact_tops) > share - 3 * (share * (1 - share) / count) ** 0.5


def test_calibration_on_other_text_halves_what_int4_loses():
    name = "distilbert/distilgpt2"
    texts = passages(name)
    exact = np.concatenate(fg.load(name).forward(*texts, log_probs=True))

    def divergence(**arguments):
        own = fg.load(name, precision="int4", **arguments).forward(*texts, log_probs=True)
        return np.mean(np.sum(np.exp(exact) * (exact - np.concatenate(own)), axis=1))

    assert divergence(calibration=paragraphs()[:60]) < divergence() / 2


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
