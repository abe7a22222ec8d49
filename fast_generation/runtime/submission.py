"""Runs a `PreparedCall`, and turns the engine's outputs into results and pieces of text."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Iterable, Iterator

from fast_generation.engine import Continuation, Engine, Output
from fast_generation.options.resolve import named_as
from fast_generation.results import Result, Step
from fast_generation.runtime.output_builder import OutputBuilder
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.windows import Window, check_all, numbered_from, windows

Progress = Callable[[int], object]
"""Gets the number of finished inputs, several times a second."""


def _extended(state: Continuation, rest: Continuation) -> Continuation:
    """Takes over the lists of `state`."""
    state.ids.extend(rest.ids)
    state.log_probs.extend(rest.log_probs)
    state.top_log_probs.extend(rest.top_log_probs)
    return dataclasses.replace(state, score=rest.score, finish_reason=rest.finish_reason)


class Row:
    """One input of a window."""

    def __init__(self, request: PreparedCall, window: Window, index: int) -> None:
        self._request, self._window, self._index = request, window, index
        self._followers: list[OutputBuilder] = []
        self._grows = request.options["task"] in ("greedy", "sample")
        self._states: list[Continuation] = []
        self.ended = False

    def poll(self) -> Output:
        """Reads the new tokens, and ends the input once all its hypotheses have stopped."""
        output = self._read()
        if self._grows:
            pairs = self.followed()
            for follower, state in pairs:
                follower.feed(state)
            all_over = pairs and all(f.stopped or state.finish_reason for f, state in pairs)
            if all_over and not output.done:
                self._window.job.cancel(self._index)
                self.ended = True
        self.ended |= output.done
        return output

    def has_ended(self) -> bool:
        if not self.ended:
            self.poll()
        return self.ended

    def settled_texts(self, output: Output) -> Iterable[str]:
        return self._followers[0].settled_texts(output.hypotheses[0]) if self._followers else ()

    def result(self) -> Result:
        """Once a poll has found that the input has ended."""
        hypotheses = [follower.finish(state) for follower, state in self.followed()]
        if self._request.options["task"] == "sample":
            hypotheses.sort(key=lambda hypothesis: -(hypothesis.score or 0.0))
        return Result.of(hypotheses)

    def followed(self) -> list[tuple[OutputBuilder, Continuation]]:
        """Each hypothesis as of the last poll; samples in the order of drawing."""
        request, rest = self._request, self._request.rest
        for number in range(len(self._followers), len(self._states)):
            follower = OutputBuilder(
                request.layout.tokenizer,
                rest.get("stop", ()),
                request.lead(self._window.rows[self._index]),
                ()
                if rest.get("return_end_token", True)
                else request.options.get("eos_token_id", ()),
                functools.partial(self._call_back, number) if "callback" in rest else None,
            )
            self._followers.append(follower)
        return list(zip(self._followers, self._states, strict=True))

    def _read(self) -> Output:
        # Samples that have not ended are equally long.
        known = max((len(state.ids) for state in self._states), default=0) if self._grows else 0
        with numbered_from(self._window.start):
            output = self._window.job.read(self._index, known)
        if known:
            output.hypotheses[:] = map(_extended, self._states, output.hypotheses)
        self._states = output.hypotheses
        return output

    def _call_back(self, number: int, state: Continuation, step: int) -> object:
        tokenizer = self._request.layout.tokenizer
        return self._request.rest["callback"](
            Step(
                batch_id=self._window.start + self._index,
                hypothesis_id=number,
                step=step,
                token_id=state.ids[step],
                token=tokenizer.token(state.ids[step]) if tokenizer else None,
                log_prob=state.log_probs[step] if state.log_probs else None,
                is_last=state.finish_reason is not None and step + 1 == len(state.ids),
            )
        )


def check(engine: Engine, request: PreparedCall) -> None:
    """Raises what `results` would raise before its first step, and runs nothing."""
    with named_as(request.spellings):
        check_all(engine, len(request.inputs), request.row, request.options)


def results(
    engine: Engine, request: PreparedCall, progress: Progress | None = None
) -> Iterator[Result]:
    """Each input's result, in order, soon after it and those before it have ended."""
    watched = bool(request.rest.get("stop")) or "callback" in request.rest
    jobs = windows(engine, len(request.inputs), request.row, request.options, overlap=not watched)
    with contextlib.closing(jobs), named_as(request.spellings):
        for window in jobs:
            rows = [Row(request, window, index) for index in range(window.job.size)]
            for first, row in enumerate(rows):
                while not row.has_ended():
                    window.job.advance(each_step=watched)
                    if watched:
                        _poll_started(rows[first:])
                    if progress:
                        progress(window.start + window.job.size - window.job.unfinished)
                yield row.result()


def _poll_started(rows: list[Row]) -> None:
    """Inputs start in order, so the first without a token ends the look."""
    for row in rows:
        if not row.ended:
            output = row.poll()
            if not row.ended and not any(state.ids for state in output.hypotheses):
                return


def pieces(engine: Engine, request: PreparedCall) -> Generator[str, None, Result]:
    """The text of a request's one input, as it comes. Errors in the request are raised at once."""
    request.layout.need_tokenizer("the input of stream", request.inputs[0])
    if (count := request.options.get("num_return_sequences", 1)) > 1:
        raise ValueError(f"num_return_sequences is {count}; a stream is one text, so it must be 1")
    rows = [request.row(0)]
    with named_as(request.spellings):
        window = Window(engine.submit(rows, request.options), 0, rows)

    def follow() -> Generator[str, None, Result]:
        with window.job:
            row, shown = Row(request, window, 0), 0
            while not row.ended:
                window.job.advance(each_step=True)
                for text in row.settled_texts(row.poll()):
                    if piece := text[shown:]:
                        shown += len(piece)
                        yield piece
            result = row.result()
        if piece := (result.text or "")[shown:]:
            yield piece
        return result

    return follow()
