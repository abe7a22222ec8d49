"""What `Generator` returns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

FinishReason = Literal["stop", "length"]


@dataclass(frozen=True, slots=True)
class Hypothesis:
    text: str | None
    """Without special tokens; None if the model has no tokenizer."""
    ids: list[int]
    """Without the prompt or start token, with the end token."""
    score: float | None
    """The beam's score, or with `return_scores` the summed log-probability."""
    finish_reason: FinishReason


@dataclass(frozen=True, slots=True)
class Result(Hypothesis):
    """One input's hypotheses, best first. Its other fields repeat the best one's."""

    hypotheses: list[Hypothesis]

    @classmethod
    def of(cls, hypotheses: list[Hypothesis]) -> Result:
        # min_alternative_expansion_prob can leave none.
        best = hypotheses[0] if hypotheses else Hypothesis("", [], None, "stop")
        return cls(best.text, best.ids, best.score, best.finish_reason, hypotheses)


@dataclass(frozen=True, slots=True)
class Scored:
    ids: list[int]
    token_log_probs: list[float]
    """One for each of `ids`."""
    score: float
    """Their sum."""


@dataclass(frozen=True, slots=True)
class Step:
    """One new token, as `callback` gets it."""

    batch_id: int
    hypothesis_id: int
    step: int
    token_id: int
    token: str | None
    log_prob: float | None
    """None without `return_scores`."""
    is_last: bool
