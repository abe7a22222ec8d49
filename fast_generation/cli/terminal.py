"""Where results, notices and the progress bar go."""

from __future__ import annotations

import contextlib
import io
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

BAR_DELAY = 1.0  # seconds; a shorter run needs no bar
LOG_INTERVAL = 30.0  # seconds between progress lines where no bar can be drawn


def notice(message: str) -> None:
    print(f"fast-generation: {message}", file=sys.stderr)


@contextlib.contextmanager
def writer(path: str | None) -> Iterator[Callable[[str], None]]:
    """A file is emptied only by the first write, so a refused run leaves its old content."""
    if path is None or path == "-":
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")
        yield lambda text: print(text, end="", flush=True)
        return
    with Path(path).open("a", encoding="utf-8") as file:
        old: TextIO | None = file if file.seekable() and file.tell() else None

        def write(text: str) -> None:
            nonlocal old
            if old:
                old.truncate(0)
                old = None
            print(text, end="", flush=True, file=file)

        yield write
        write("")


class ProgressBar:
    """On stderr, once a run proves long."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._start = self._logged = time.monotonic()
        self._bar: Any = None

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def update(self, done: int) -> None:
        now = time.monotonic()
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=done)
        elif sys.stderr.isatty():
            if now - self._start >= BAR_DELAY:
                self._bar = self._draw(done)
        elif now - self._logged >= LOG_INTERVAL:
            self._logged = now
            notice(f"{done} of {self._total} inputs done")

    @contextlib.contextmanager
    def lifted(self) -> Iterator[None]:
        """Clears the bar while results go to the same terminal."""
        shared = self._bar and sys.stdout.isatty()
        if shared:
            self._bar.stop()
        yield
        if shared:
            self._bar.start()

    def _draw(self, done: int) -> Any:
        from rich import console, progress

        bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=console.Console(stderr=True),
            refresh_per_second=4,
            transient=True,
            redirect_stdout=False,
        )
        bar.add_task("", total=self._total, completed=done)
        bar.start()
        return bar
