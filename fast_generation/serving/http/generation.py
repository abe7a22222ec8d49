"""An order on the engine: its prompts go in, and pieces of its choices come out."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any

from fast_generation.engine import Continuation, Input
from fast_generation.options.resolve import named_as, spellings
from fast_generation.runtime.output_builder import OutputBuilder
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.submission import Row
from fast_generation.runtime.windows import Window, numbered_from
from fast_generation.serving import limits
from fast_generation.serving.http.driver import Driver, Watch
from fast_generation.serving.http.errors import ApiError
from fast_generation.serving.http.fields import CompletionRequest
from fast_generation.serving.http.logprobs import LogprobsBuilder, TokenBytes
from fast_generation.serving.http.model import ServedModel, rows_per_prompt

# The engine admits in order, so one order queues only a quarter of a batch at a time.
_ROWS_AT_ONCE = 64
# Faster than anyone reads. Each write takes time from the cores that generate.
_SECONDS_BETWEEN_WRITES = 0.04
_TURN_SECONDS = 0.005  # after this much work on its pieces, an order lets the others have the loop

_Followed = tuple[OutputBuilder, Continuation]


@dataclass
class Piece:
    """What is new in one choice. Without streaming, the whole choice."""

    index: int
    text: str
    logprobs: dict[str, Any] | None
    finish_reason: str | None = None
    score: float | None = None


@dataclass
class Usage:
    prompt_tokens: int
    completion_tokens: int = 0


class _Choice:
    """Remembers how much of a hypothesis has gone out."""

    def __init__(self, index: int, echo: str, lister: LogprobsBuilder | None) -> None:
        self._index, self._echo, self._lister = index, echo, lister
        self._characters = self.tokens = 0
        self.ended = False

    def advance(self, follower: OutputBuilder, state: Continuation, over: bool) -> Piece | None:
        if over or follower.stopped or state.finish_reason:
            whole, self.ended = follower.finish(state), True
            piece = self._piece(whole.text or "", state, len(whole.ids) - len(follower.lead))
            piece.finish_reason, piece.score = whole.finish_reason, whole.score
            return piece
        *_, text = "", *follower.settled_texts(state)
        piece = self._piece(text, state, len(state.ids))
        return piece if piece.text or piece.logprobs else None

    def _piece(self, text: str, state: Continuation, tokens: int) -> Piece:
        piece = Piece(self._index, self._echo + text[self._characters :], None)
        if self._lister and tokens > self.tokens:
            new = slice(self.tokens, tokens)
            piece.logprobs = self._lister.list(state.ids[new], state.top_log_probs[new])
        self._echo, self._characters, self.tokens = "", max(len(text), self._characters), tokens
        return piece


@contextlib.contextmanager
def _refusals(order: CompletionRequest) -> Iterator[None]:
    """The library's refusals, in the words of the request."""
    try:
        with named_as(spellings(order.options) | order.spellings):
            yield
    except (ValueError, TypeError) as error:
        prompt = "the prompt" if len(order.prompts) == 1 else r"prompt \1"
        message = re.sub(r"(?:input_ids of )?\binput (\d+)", prompt, str(error))
        fields = {name: name for name in (*order.options, *order.spellings.values(), "messages")}
        fields["prompt"] = "messages" if order.chat else "prompt"
        param = next((fields[w] for w in re.findall(r"\w+", message) if w in fields), None)
        code = "context_length_exceeded" if " positions" in message else None
        raise ApiError(message, param, code=code) from None


def _check_logprob_count(
    order: CompletionRequest, request: PreparedCall, rows: list[Input]
) -> None:
    count = request.options.get("num_return_sequences", 1)
    if order.logprobs is None or count * len(rows) == 1:
        return
    longest = min(request.options["max_new_tokens"], request.layout.decoder.max_positions)
    total = count * sum(row.max_new_tokens or longest for row in rows) * (order.logprobs + 1)
    if total > limits.MAX_LOGPROBS_PER_REQUEST:
        raise ApiError(
            f"logprobs asks for up to {total} values, and the most is "
            f"{limits.MAX_LOGPROBS_PER_REQUEST}; lower max_tokens, or send several requests",
            "logprobs",
        )


class Generation:
    def __init__(self, model: ServedModel, speller: TokenBytes, order: CompletionRequest) -> None:
        """Tokenises. It may take long, and may run on any thread."""
        self.order, self._model, self._speller = order, model, speller
        with _refusals(order):
            self._request = request = model.request(order)
            self._rows = [request.row(index) for index in range(len(order.prompts))]
            _check_logprob_count(order, request, self._rows)
            self._window_size = max(_ROWS_AT_ONCE // rows_per_prompt(request.options), 1)
            if len(self._rows) > self._window_size:  # so that a bad last prompt wastes no work
                model.engine.submit(self._rows, request.options).close()
        static = len(request.options.get("static_prompt", ()))
        self.usage = Usage(sum(static + len(row.tokens) for row in self._rows))
        self._per_prompt = order.best or request.options.get("num_return_sequences", 1)

    async def pieces(self, driver: Driver) -> AsyncGenerator[list[Piece], None]:
        """First an empty list, once the engine has accepted the order. Closing it cancels."""
        request = self._request
        grows = request.options["task"] in ("greedy", "sample")
        bulky = self.order.logprobs is not None  # read at once, these would hold up the loop
        each_step = grows and bool(self.order.stream or request.rest.get("stop") or bulky)
        with _refusals(self.order), driver.watch(each_step=each_step) as watch:
            for start in range(0, len(self._rows), self._window_size):
                rows = self._rows[start : start + self._window_size]
                with numbered_from(start):
                    job = self._model.engine.submit(rows, request.options)
                with job:
                    driver.start()
                    if start == 0:
                        yield []
                    async for new in self._follow(Window(job, start, rows), watch):
                        yield new

    async def _follow(self, window: Window, watch: Watch) -> AsyncIterator[list[Piece]]:
        live = {window.start + i: Row(self._request, window, i) for i in range(len(window.rows))}
        choices: dict[int, list[_Choice]] = {index: [] for index in live}
        while live:
            await watch.wait()
            new, turn_end = [], time.perf_counter() + _TURN_SECONDS
            for piece in (p for i, row in live.items() for p in self._poll(i, row, choices[i])):
                new.append(piece)
                if time.perf_counter() > turn_end:
                    yield new
                    await asyncio.sleep(0)
                    new, turn_end = [], time.perf_counter() + _TURN_SECONDS
            live = {index: row for index, row in live.items() if not row.ended}
            if new:
                if not self._request.rest.get("stop"):  # which should end its row at once
                    watch.rests_until = time.monotonic() + _SECONDS_BETWEEN_WRITES
                yield new

    def _poll(self, index: int, row: Row, choices: list[_Choice]) -> Iterator[Piece]:
        row.poll()
        if not (row.ended or self.order.stream):
            return
        followed = self._best(row.followed()) if self.order.best else row.followed()
        choices += [self._choice(index, number) for number in range(len(choices), len(followed))]
        for choice, (follower, state) in zip(choices, followed):
            if not choice.ended and (piece := choice.advance(follower, state, row.ended)):
                self.usage.completion_tokens += choice.tokens if choice.ended else 0
                yield piece

    def _choice(self, index: int, number: int) -> _Choice:
        order, prompt = self.order, self.order.prompts[index]
        if not (order.chat or isinstance(prompt, str)):
            prompt = self._model.tokenizer.decode(prompt)
        lister = (
            None
            if order.logprobs is None
            else LogprobsBuilder(self._speller, order.chat, len(prompt))
        )
        return _Choice(index * self._per_prompt + number, prompt if order.echo else "", lister)

    def _best(self, followed: list[_Followed]) -> list[_Followed]:
        """By log-probability per token; beams are in their own order. The rest count as used."""
        wholes = [follower.finish(state) for follower, state in followed]
        lengths = [len(whole.ids) - len(pair[0].lead) for whole, pair in zip(wholes, followed)]
        ranks = list(range(len(followed)))
        if self._request.options["task"] == "sample":
            ranks.sort(key=lambda i: -(wholes[i].score or 0.0) / max(lengths[i], 1))
        self.usage.completion_tokens += sum(lengths[i] for i in ranks[self._per_prompt :])
        return [followed[i] for i in ranks[: self._per_prompt]]
