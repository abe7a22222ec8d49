"""How closely scores must agree with another library's."""

from pathlib import Path

# The libraries sum a softmax in their vectors' lanes. We always use 16, as they do on AVX-512.
_SAME_LANES = "avx512f" in Path("/proc/cpuinfo").read_text()


def assert_scores_agree(hypotheses, expected, options):
    """Within 1e-3. A negative penalty multiplies the sum by its length, and so its rounding too."""
    growth = 0 if _SAME_LANES else max(0, -options.get("length_penalty", 0))
    for hypothesis, score in zip(hypotheses, expected, strict=True):
        assert abs(hypothesis.score - score) <= 1e-3 * len(hypothesis.ids) ** growth, options
