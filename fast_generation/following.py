"""One hypothesis, read token by token: stop strings, callbacks and text that is safe to show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from fast_generation.engine import Continuation
from fast_generation.results import Hypothesis
from fast_generation.text import Tokenizer


@dataclass
class Follower:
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
        searched = self.tokenizer and self.stop and self.lead
        self._text_start = len(self._settled([])) if searched else 0

    def feed(self, state: Continuation) -> None:
        if not (self.stop or self.on_token):
            self._seen = len(state.ids)
        while not self.stopped and self._seen < len(state.ids):
            self._seen += 1
            if self.stop and self.tokenizer:
                text = self.tokenizer.decode([*self.lead, *self._shown(state)])
                found = (text.find(string, self._text_start) for string in self.stop)
                self._text_end = min((index for index in found if index >= 0), default=None)
            asked = self.on_token and self.on_token(state, self._seen - 1)
            self.stopped = bool(asked) or self._text_end is not None

    def settled_texts(self, state: Continuation) -> Iterator[str]:
        """After each token that is new here, the start of the final text, whatever follows."""
        ids = self._shown(state)
        while self._told < len(ids):
            self._told += 1
            yield self._before_any_stop(self._settled(ids[: self._told])[: self._text_end])

    def _before_any_stop(self, text: str) -> str:
        begun = (
            size
            for string in self.stop
            for size in range(1, len(string))
            if text.endswith(string[:size])
        )
        return text[: len(text) - max(begun, default=0)]

    def finish(self, state: Continuation) -> Hypothesis:
        self.feed(state)
        ids = [*self.lead, *self._shown(state)]
        text = self.tokenizer.decode(ids)[: self._text_end] if self.tokenizer else None
        if not self.stopped:
            return Hypothesis(text, ids, state.score, state.finish_reason or "length")
        score = sum(state.log_probs[: self._seen]) if state.log_probs else state.score
        return Hypothesis(text, ids, score, "stop")

    def _shown(self, state: Continuation) -> list[int]:
        ids = state.ids[: self._seen]
        ended = state.finish_reason and self._seen == len(state.ids)
        return ids[:-1] if ended and ids and ids[-1] in self.dropped_ends else ids

    def _settled(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode_settled([*self.lead, *ids]) if self.tokenizer else ""
