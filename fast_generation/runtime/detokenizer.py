"""Turns a growing list of ids into text, at a cost per token that does not grow with the list."""

from __future__ import annotations

from collections.abc import Sequence

from fast_generation.text import Tokenizer

_KEPT_IDS = 32
_LEAST_OVERLAP = 4


class IncrementalDetokenizer:
    """Decodes only the last ids. A token's text depends on its neighbours, so the first of those
    ids serve as context, and their text is taken from an earlier decoding."""

    def __init__(self, tokenizer: Tokenizer, ids: Sequence[int], lead: Sequence[int] = ()) -> None:
        """`lead` goes in front of `ids`, and its own text is left out."""
        self._tokenizer, self._ids = tokenizer, [*lead, *ids]
        self.past = ""
        """The start of the text, which is no longer decoded."""
        # The characters of the ids' text that are the lead's, or that `past` covers.
        self._context = len(tokenizer.decode(lead)) if lead else 0

    def add(self, token: int) -> None:
        if len(self._ids) >= 2 * _KEPT_IDS and len(self._ids) % 8 == 0:
            self._drop_old_ids()
        self._ids.append(token)

    def text(self) -> str:
        return self.past + self._tokenizer.decode(self._ids)[self._context :]

    def settled(self) -> str:
        """The start of `text` that no later token can change."""
        return self.past + self._tokenizer.decode_settled(self._ids)[self._context :]

    def _drop_old_ids(self) -> None:
        kept = self._ids[-_KEPT_IDS:]
        known, own = self.settled(), self._tokenizer.decode_settled(kept)
        overlap = min(len(own) // 2, len(known) - len(self.past))
        if overlap >= _LEAST_OVERLAP and known.endswith(own[-overlap:]):
            self.past, self._ids, self._context = known[:-overlap], kept, len(own) - overlap
