"""The one thread that runs the engine for all requests. They read their results themselves."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from fast_generation.engine import Engine

# A write costs server and client a few hundred microseconds of the engine's cores. Beyond this many
# streams they get their tokens ten times a second, and whenever a request starts or ends.
_MOST_TOLD_EACH_STEP = 4


class Watch:
    """Tells a coroutine that an input has ended, or with `each_step` that tokens may have come."""

    def __init__(self, each_step: bool) -> None:
        self.each_step = each_step
        self.rests_until = 0.0
        """Until this `time.monotonic()`, it is not told of steps."""
        self.loop = asyncio.get_running_loop()
        self.moved = asyncio.Event()
        self.failure: Exception | None = None

    async def wait(self) -> None:
        await self.moved.wait()
        self.moved.clear()
        if self.failure:
            raise self.failure


class Driver:
    """It never waits for a reader, and runs Python between steps only for a few streams."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._watches: set[Watch] = set()
        self._thread = ThreadPoolExecutor(1, "fast-generation-driver")
        self._asked = False
        self._ended = engine.inputs_ended

    @contextlib.contextmanager
    def watch(self, *, each_step: bool) -> Iterator[Watch]:
        """Enter it before submitting, and `start` afterwards."""
        self._watches.add(watch := Watch(each_step))
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    def start(self) -> None:
        if not self._asked:  # so at most one run waits behind the present one
            self._asked = True
            self._thread.submit(self._run)

    def _run(self) -> None:
        self._asked, busy = False, True
        while busy and (watches := self._watches.copy()):
            each_step = 0 < sum(watch.each_step for watch in watches) <= _MOST_TOLD_EACH_STEP
            try:
                busy = self._engine.step(until_news=not each_step)
            except Exception as error:
                for watch in watches:
                    watch.failure = error
                busy = False
            before, self._ended = self._ended, self._engine.inputs_ended
            self._tell(everyone=not busy or self._ended != before)

    def _tell(self, *, everyone: bool) -> None:
        now, watches = time.monotonic(), self._watches.copy()
        told = [w for w in watches if everyone or (w.each_step and now >= w.rests_until)]
        for loop in {watch.loop for watch in told}:
            with contextlib.suppress(RuntimeError):  # it has closed
                loop.call_soon_threadsafe(_wake, [watch for watch in told if watch.loop is loop])


def _wake(watches: list[Watch]) -> None:
    for watch in watches:
        watch.moved.set()
