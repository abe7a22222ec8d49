"""Builds one hypothesis's output token by token: its text, stop strings and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fast_generation.engine import Continuation
from fast_generation.results import Hypothesis
from fast_generation.runtime.detokenizer import IncrementalDetokenizer
from fast_generation.text import Tokenizer


@dataclass
class OutputBuilder:
    """Turns a hypothesis's tokens into text. How many arrive at once makes no difference."""

    tokenizer: Tokenizer | None
    stop: Sequence[str] = ()
    prompt: Sequence[int] = ()
    """Ids to show in front of the new ones."""
    dropped_ends: Sequence[int] = ()
    on_token: Callable[[Continuation, int], object] | None = None
    """Gets the index of each new token, and ends the hypothesis with a true result."""
    lead: Sequence[int] = ()
    """Ids after which the new ones are decoded, and which are not shown."""
    stopped: bool = False
    # How many tokens have been fed, turned into pieces and reported, and the pieces' characters.
    _seen = _streamed = _reported = _characters = 0
    _text_end: int | None = None

    def __post_init__(self) -> None:
        words, start = self.tokenizer, (self.prompt, self.lead)
        self._searched = IncrementalDetokenizer(words, *start) if words and self.stop else None
        self._stream = IncrementalDetokenizer(words, *start) if words else None
        self._text_start = len(self._searched.settled()) if self._searched and self.prompt else 0

    def feed(self, state: Continuation) -> None:
        if not (self.stop or self.on_token):
            self._seen = len(state.ids)
        while not self.stopped and self._seen < len(state.ids):
            self._seen += 1
            if self._searched and self._shown(state) == self._seen:
                self._searched.add(state.ids[self._seen - 1])
                self._text_end = self._first_stop(self._searched)
            asked = self.on_token and self.on_token(state, self._seen - 1)
            self.stopped = bool(asked) or self._text_end is not None

    def new_pieces(self, state: Continuation) -> list[str]:
        """The text that each new token adds, as far as no later token can change it."""
        pieces = []
        while self._stream and self._streamed < self._shown(state):
            self._stream.add(state.ids[self._streamed])
            self._streamed += 1
            text = self._stream.settled()[: self._text_end]
            end = min((_start_of(string, text) for string in self.stop), default=None)
            pieces += self.piece_up_to(text[:end])
        return pieces

    def piece_up_to(self, text: str) -> list[str]:
        """The part of `text` that no piece has held yet, if there is any."""
        piece, self._characters = text[self._characters :], max(self._characters, len(text))
        return [piece] if piece else []

    def new_tokens(self, state: Continuation) -> slice:
        start, self._reported = self._reported, self._shown(state)
        return slice(start, self._reported)

    def finish(self, state: Continuation) -> Hypothesis:
        self.feed(state)
        ids = [*self.prompt, *state.ids[: self._shown(state)]]
        words = self.tokenizer
        text = (
            IncrementalDetokenizer(words, ids, self.lead).text()[: self._text_end]
            if words
            else None
        )
        if not self.stopped:
            return Hypothesis(text, ids, state.score, state.finish_reason or "length")
        score = sum(state.log_probs[: self._seen]) if state.log_probs else state.score
        return Hypothesis(text, ids, score, "stop")

    def _first_stop(self, detokenizer: IncrementalDetokenizer) -> int | None:
        text, searched = detokenizer.text(), len(detokenizer.past)
        found = (
            text.find(string, max(self._text_start, searched - len(string))) for string in self.stop
        )
        return min((index for index in found if index >= 0), default=None)

    def _shown(self, state: Continuation) -> int:
        """How many of the ids that were seen belong to the result."""
        ended = state.finish_reason and 0 < self._seen == len(state.ids)
        return self._seen - bool(ended and state.ids[-1] in self.dropped_ends)


def _start_of(string: str, text: str) -> int:
    """Where the longest end of `text` begins that `string` could complete."""
    index = max(len(text) - len(string), -1)
    while (index := text.find(string[0], index + 1)) >= 0:
        if string.startswith(text[index:]):
            return index
    return len(text)
