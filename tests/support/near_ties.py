"""A pytest plugin that counts the comparisons with the reference that stopped at a near tie.

Where two candidates score almost the same, float32 may rightly choose the other one, and the rest
of that comparison is skipped. That is rare, so a run with more than a few such stops fails: they
would be hiding a wrong tie-break. The limit is a count and not a share, so that any selection of
the tests passes if all of them together do.
"""

import os

import pytest

MOST = 3

stops: list[str] = []
"""The running test's name, for each stop so far."""


def record() -> None:
    stops.append(os.environ.get("PYTEST_CURRENT_TEST", "").removesuffix(" (call)"))


def pytest_sessionfinish(session: pytest.Session) -> None:
    if len(stops) > MOST and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if stops:
        failed = len(stops) > MOST
        title = f"comparisons stopped at a near tie: {len(stops)}, of at most {MOST}"
        terminalreporter.section(f"FAILED: {title}" if failed else title, red=failed)
        terminalreporter.line("\n".join(stops))
