"""A run fails when too many comparisons with the reference stop at a near tie."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]

# Each test has a reference that disagrees with the engine, and reports a margin for its choice.
DISAGREEING_TESTS = """
import dataclasses
import pytest
from tests.support import reference_checks as checks

@pytest.mark.parametrize("margin", {margins})
def test_disagrees(margin, monkeypatch):
    def wrong(decode=checks.decode, **arguments):
        return dataclasses.replace(decode(**arguments), hypotheses=[], margin=margin)

    monkeypatch.setattr(checks, "decode", wrong)
    inputs = checks.random_inputs(1)
    checks.assert_matches_reference("decoder", inputs, task="greedy", max_new_tokens=2)
"""


@pytest.mark.parametrize(
    ("margins", "status", "message"),
    [
        ([0.0] * 3, 0, "= comparisons stopped at a near tie: 3, of at most 3"),
        ([0.0] * 4, 1, "FAILED: comparisons stopped at a near tie: 4, of at most 3"),
        ([0.01], 1, "1 failed"),
    ],
    ids=["a few ties", "too many ties", "no tie"],
)
def test_a_run_may_stop_at_only_a_few(
    margins: list[float], status: int, message: str, tmp_path: Path
) -> None:
    (path := tmp_path / "test_it.py").write_text(DISAGREEING_TESTS.format(margins=margins))
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", path]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, message in result.stdout) == (status, True), result.stdout
