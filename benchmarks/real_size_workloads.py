"""The real-size workloads, and their text, of which no call reads what an earlier call read."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pydoc_data.topics import topics

from benchmarks.workloads import SMOL, SMOL_360M, SMOL_1700M, Batch, Model

_RULE = re.compile(r"[-=*~]{4}")  # underlines a heading, or draws a table


@dataclass(frozen=True)
class RealSizeWorkload:
    """Greedy search on `rows` prompts of `length` tokens, in one call for each turn."""

    name: str
    model: Model
    length: int
    new_tokens: int
    rows: int = 1
    turns: int = 1
    added: int = 0
    """The tokens that each turn, the first too, adds to the history before it is sent."""
    steps_only: bool = False
    """Whether the time until the first token is left out."""

    @property
    def text_length(self) -> int:
        """The tokens of text that one row reads in all its turns."""
        return self.length + self.turns * self.added

    def prompt_length(self, turn: int) -> int:
        return self.length + (turn + 1) * self.added + turn * self.new_tokens

    def shortened(self, divisor: int) -> RealSizeWorkload:
        new_tokens = max(self.new_tokens // divisor, min(self.new_tokens, 2))
        length, added = max(self.length // divisor, 2), self.added // divisor
        return replace(self, length=length, added=added, new_tokens=new_tokens)


REAL_SIZE = (
    RealSizeWorkload("short", SMOL_360M, 32, 64),
    RealSizeWorkload("prompt-2k", SMOL_360M, 2048, 1),
    RealSizeWorkload("prompt-6k", SMOL, 6000, 1),
    RealSizeWorkload("steps-6k", SMOL, 6000, 1 + 64, steps_only=True),
    RealSizeWorkload("chat", SMOL_360M, 1000, 32, turns=6, added=40),
    RealSizeWorkload("crowd", SMOL_360M, 128, 64, rows=16),
    RealSizeWorkload("large", SMOL_1700M, 32, 32),
    RealSizeWorkload("large-prompt", SMOL_1700M, 512, 1),
    RealSizeWorkload("large-steps-2k", SMOL_1700M, 2048, 1 + 64, steps_only=True),
)


@functools.cache
def reference(model: Model) -> list[int]:
    """Python's language and library references as tokens, without headings, code and tables."""
    blocks = (block for name in sorted(topics) for block in topics[name].split("\n\n"))
    prose = (block for block in blocks if not block.startswith(" ") and not _RULE.search(block))
    distinct = dict.fromkeys(" ".join(block.split()) for block in prose)
    return model.encode(["\n\n".join(distinct)])[0]


class UnseenText:
    """Hands out consecutive passages of a text, and starts again at its end.

    No two passages begin with the same token, so a prefix cache can reuse nothing between them.
    """

    def __init__(self, tokens: Sequence[int]) -> None:
        self._tokens = tokens
        self._position = 0
        self._first_tokens: set[int] = set()

    def take(self, workload: RealSizeWorkload) -> Batch:
        return [self._passage(workload.text_length) for _ in range(workload.rows)]

    def _passage(self, length: int) -> list[int]:
        starts = range(len(self._tokens) - length + 1)
        for start in itertools.chain(starts[self._position :], starts):
            if self._tokens[start] not in self._first_tokens:
                self._first_tokens.add(self._tokens[start])
                self._position = start + length
                return list(self._tokens[start : start + length])
        raise ValueError(f"the text has no unseen passage of {length} tokens left")
