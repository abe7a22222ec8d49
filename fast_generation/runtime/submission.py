"""The handle of a running call: its events, its results, and a way to cancel it."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import CancelledError

from fast_generation.engine import Engine, Input
from fast_generation.errors import restated
from fast_generation.results import Event, Result
from fast_generation.runtime.driver import Watch, driver_of
from fast_generation.runtime.input_reader import InputReader
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.windows import Windows


class Submission:
    """What `Generator.submit` returns. Iterate over it, with `for` or `async for`, to get events.

    Its inputs advance whenever anyone waits on the same engine. One thread or task at a time may
    read it, and any may cancel it. Leaving a `with` block or a loop over it cancels the rest.
    """

    def __init__(
        self, engine: Engine, call: PreparedCall, window: int | None = None, keep_rows: bool = True
    ) -> None:
        self._engine, self._call = engine, call
        self._row = functools.cache(call.row) if keep_rows else call.row
        self.options = call.resolved
        self.finished = 0
        """How many inputs have ended."""
        # A stop string or a callback can end an input at any token, so each step is read.
        self._watched = bool(call.settings.value("stop")) or "callback" in call.settings
        overlap = window is None and not self._watched
        with restated(call.spellings):
            self._windows = Windows(
                engine, len(call.inputs), self._row, call.options, window, overlap
            )
        self._readers: dict[int, InputReader] = {}
        self._results: dict[int, Result] = {}
        self._reading, self._cancelled = threading.Lock(), False
        self._watch: Watch | None = None

    @property
    def done(self) -> bool:
        """Whether every input has ended, or the call has failed or been cancelled."""
        return self._cancelled or self.finished == len(self._call.inputs)

    def prompt(self, index: int) -> Input:
        """An input as the engine got it: its `tokens`, and its forced `prefix`."""
        return self._row(index)

    def continues_text(self, index: int) -> bool:
        """Whether an input's result goes on from its prompt's text, and keeps its first space."""
        return bool(self._call.lead(index, self._row(index)))

    def cancel(self) -> None:
        """Stops the inputs that have not ended, and frees their memory."""
        self._cancelled = True
        if self._watch:
            self._watch.close()
        if self._reading.acquire(blocking=False):  # otherwise the reader does this as it leaves
            try:
                self._windows.close()
            finally:
                self._reading.release()

    def step(self, stream: bool = True) -> list[Event]:
        """Runs the engine for one step, or at most about 0.1 s, and returns the new events.

        Without `stream`, an input's events come only at its end, which costs less.
        """
        with self._exclusively():
            if not self.done:
                self._windows.queued[0].job.advance(each_step=stream or self._watched)
            return self._collect(stream)

    async def astep(self, stream: bool = True, pause: float = 0) -> list[Event]:
        """Waits for new events, while a background thread runs the engine.

        New tokens may gather for `pause` seconds. The end of an input is reported at once.
        """
        self._watch = watch = self._watch or Watch(driver_of(self._engine))
        # Log-probabilities are bulky. Read all at once, they would hold up the event loop.
        bulky = "top_log_probs" in self._call.options
        watch.each_step = self.options.grows and (stream or self._watched or bulky)
        watch.rests_until = 0 if self._watched else time.monotonic() + pause
        while not self.done:
            try:
                await watch.wait()
            except Exception:
                self.cancel()
                raise
            with self._exclusively():
                if events := self._collect(stream):
                    return events
        return []

    def results(self, progress: Callable[[int], object] | None = None) -> Iterator[Result]:
        """Hands over each input's result, in order, soon after it and those before it have ended.

        `progress` gets the number of ended inputs, several times a second.
        """
        with self:
            for index in range(len(self._call.inputs)):
                while index not in self._results:
                    if self.done:
                        raise CancelledError(
                            f"input {index} was cancelled, or has been handed over"
                        )
                    self.step(stream=False)
                    if progress:
                        progress(self.finished)
                yield self._results.pop(index)

    async def aresults(self, progress: Callable[[int], object] | None = None) -> list[Result]:
        """As `results`, all at once, without blocking the event loop."""
        with self:
            while await self.astep(stream=False):
                if progress:
                    progress(self.finished)
        return list(self.results())

    def __iter__(self) -> Iterator[Event]:
        with self:
            while not self.done:
                yield from self.step()

    async def __aiter__(self) -> AsyncIterator[Event]:
        with self:
            while not self.done:
                for event in await self.astep():
                    with self.tied_to_task():
                        yield event

    @contextlib.contextmanager
    def tied_to_task(self) -> Iterator[None]:
        """Cancels this if the current task is cancelled meanwhile.

        It is for the time that an async generator is suspended, when no error would reach it.
        """

        def follow(task: asyncio.Task[object]) -> None:
            if task.cancelled():
                self.cancel()

        if task := asyncio.current_task():
            task.add_done_callback(follow)
        try:
            yield
        finally:
            if task:
                task.remove_done_callback(follow)

    def __enter__(self) -> Submission:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()

    @contextlib.contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Keeps `cancel` from freeing a job while it is being read."""
        try:
            with self._reading, restated(self._call.spellings):
                yield
        except BaseException:
            self._cancelled = True
            raise
        finally:
            if self.done:
                self.cancel()

    def _collect(self, stream: bool) -> list[Event]:
        events: list[Event] = []
        queued, each_token = self._windows.queued, stream or self._watched
        for window in () if self.done else queued:
            for place in window.job.news(each_token or "top_log_probs" in self._call.options):
                if (index := window.start + place) not in self._readers:
                    self._readers[index] = InputReader(self._call, window, place)
                events += (new := self._readers[index].read(stream))
                if new and (result := new[-1].result):
                    del self._readers[index]
                    self._results[index] = result
                    self.finished += 1
                    window.unended -= 1
        while queued and not queued[0].unended:
            self._windows.finish_first()
            if self._watch:
                self._watch.start()
        return events


async def submit_in_thread(engine: Engine, call: PreparedCall) -> Submission:
    """Tokenizing can take long, so all of it runs beside the event loop, and its rows are kept."""

    def abandon(future: asyncio.Future[Submission]) -> None:
        if not (future.cancelled() or future.exception()):
            future.result().cancel()

    future = asyncio.get_running_loop().run_in_executor(None, Submission, engine, call)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:  # the thread cannot be stopped, so its work is undone later
        future.add_done_callback(abandon)
        raise
