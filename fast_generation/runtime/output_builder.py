"""One hypothesis, read token by token: stop strings, callbacks and text that is safe to show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fast_generation.engine import Continuation
from fast_generation.results import Hypothesis
from fast_generation.runtime.detokenizer import IncrementalDetokenizer
from fast_generation.text import Tokenizer


@dataclass
class OutputBuilder:
    """Its result depends on the tokens alone, not on how many arrive at once."""

    tokenizer: Tokenizer | None
    stop: Sequence[str] = ()
    lead: Sequence[int] = ()
    """Ids to show in front of the new ones."""
    dropped_ends: Sequence[int] = ()
    on_token: Callable[[Continuation, int], object] | None = None
    """Gets the index of each new token, and ends the hypothesis with a true result."""
    stopped: bool = False
    _seen: int = 0
    _told: int = 0
    _text_end: int | None = None

    def __post_init__(self) -> None:
        words = self.tokenizer
        self._searched = IncrementalDetokenizer(words, self.lead) if words and self.stop else None
        self._telling = IncrementalDetokenizer(words, self.lead) if words else None
        self._text_start = len(self._searched.settled()) if self._searched and self.lead else 0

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

    def settled_texts(self, state: Continuation) -> Iterator[str]:
        """After each token that is new here, the start of the final text, whatever follows."""
        while self._telling and self._told < self._shown(state):
            self._telling.add(state.ids[self._told])
            self._told += 1
            text = self._telling.settled()[: self._text_end]
            yield text[: min((_start_of(string, text) for string in self.stop), default=None)]

    def finish(self, state: Continuation) -> Hypothesis:
        self.feed(state)
        ids = [*self.lead, *state.ids[: self._shown(state)]]
        text = self.tokenizer.decode(ids)[: self._text_end] if self.tokenizer else None
        if not self.stopped:
            return Hypothesis(text, ids, state.score, state.finish_reason or "length")
        score = sum(state.log_probs[: self._seen]) if state.log_probs else state.score
        return Hypothesis(text, ids, score, "stop")

    def _first_stop(self, transcript: IncrementalDetokenizer) -> int | None:
        text, searched = transcript.text(), len(transcript.past)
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
