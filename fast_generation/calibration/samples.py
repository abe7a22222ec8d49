"""The rows that a model reads for calibration: the caller's texts, or text that it writes."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from fast_generation.common import kinds
from fast_generation.common.terminal import ProgressBar
from fast_generation.engine import Engine, Input
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.options.defaults import Defaults
from fast_generation.runtime.prompt_encoder import PromptEncoder

WRITTEN_TOKENS = 16_384
"""How much text the model writes for "auto"."""
MOST_TOKENS = 65_536
"""How much of the caller's text is read. More would change little, so it is thinned out evenly."""

_ROW_TOKENS = 1024
_OUTPUT_TOKENS = 128  # of a model that answers a source
_BATCH_ROWS = 16
_SEED = 0

Item = TypeVar("Item")


def batches(rows: Sequence[Item]) -> Iterator[tuple[int, Sequence[Item]]]:
    """Yields each batch, after the number of rows before it."""
    return ((at, rows[at : at + _BATCH_ROWS]) for at in range(0, len(rows), _BATCH_ROWS))


class Sampler:
    """Makes the rows to score. It checks and encodes the caller's texts at once."""

    def __init__(self, encoder: PromptEncoder, defaults: Defaults, calibration: Any) -> None:
        self._encoder, spec = encoder, encoder.spec
        self._continues = spec.kind == "decoder"
        positions = encoder.decoder.max_positions
        self._output_tokens = 0 if self._continues else min(_OUTPUT_TOKENS, positions // 2)
        room = spec.encoder.max_positions if spec.encoder else positions - self._output_tokens
        self._row_tokens = min(room, _ROW_TOKENS if self._continues else _ROW_TOKENS // 2)
        self._head = list(encoder.tokenizer.head) if encoder.tokenizer else []
        start = defaults.settings.value("decoder_start_token_id")
        self.options: dict[str, Any] = {"decoder_start_token_id": start} if spec.encoder else {}
        ends = [] if self._continues else defaults.settings.checked("eos_token_id") or []
        self._ends = [end for end in ends if end in range(encoder.decoder.vocab_size)]
        self._given = None if isinstance(calibration, str) else self._read(calibration)

    def rows(self, engine: Engine) -> list[Input]:
        """`engine` writes whatever text the caller has not given."""
        if self._continues and self._given:
            return self._given
        if self._continues:
            starts = [self._head + ids for ids in self._random_ids(1, self._row_tokens)]
            written = self._write(engine, map(Input, starts), self._row_tokens - len(starts[0]))
            return [Input(start + ids) for start, ids in zip(starts, written)]
        sources = self._given or self._own_sources(engine)
        outputs = self._write(engine, sources, self._output_tokens, self._ends)
        return [replace(source, prefix=ids) for source, ids in zip(sources, outputs)]

    def _own_sources(self, engine: Engine) -> list[Input]:
        """A model that only answers sources is given random ones, and then its own answers."""
        length = min(self._output_tokens, self._row_tokens)
        noise = map(self._source, self._random_ids(min(length, 8), 2 * length))
        return [self._source(ids) for ids in self._write(engine, noise, length)]

    def _source(self, ids: list[int]) -> Input:
        known = [token % self._input_vocabulary for token in ids]
        framed = [*self._head, *known, *self._encoder.closing_tokens]
        return self._encoder.row("calibration", framed[-self._row_tokens :])

    @property
    def _input_vocabulary(self) -> int:
        return (self._encoder.spec.encoder or self._encoder.decoder).vocab_size

    def _random_ids(self, length: int, tokens_each: int) -> list[list[int]]:
        draws, ids = random.Random(_SEED), range(self._input_vocabulary)
        return [draws.choices(ids, k=length) for _ in range(WRITTEN_TOKENS // tokens_each)]

    def _write(
        self, engine: Engine, prompts: Any, length: int, ends: Sequence[int] = ()
    ) -> list[list[int]]:
        """Samples from the model's own distribution, with none of the checkpoint's options."""
        rows = [replace(row, seed=_SEED + index) for index, row in enumerate(prompts)]
        options = {"task": "sample", "max_new_tokens": length, "eos_token_id": list(ends)}
        written: list[list[int]] = []
        with ProgressBar(len(rows), stage="calibration: texts written") as bar:
            for done, batch in batches(rows):
                bar.update(done)
                written += (o.hypotheses[0].ids for o in engine.run(batch, self.options | options))
        return written

    def _read(self, texts: Sequence[Any]) -> list[Input]:
        items = [
            (name, self._checked(name, text))
            for index, text in enumerate(texts)
            for name in [(OptionName("calibration"), f"[{index}]")]
        ]
        items = [(name, item) for name, item in items if len(item)]
        if self._continues:
            rows = self._cut([token for name, item in items for token in self._ids(name, item)])
        else:
            rows = [self._encoder.row(name, item, self._row_tokens) for name, item in items]
        if not rows:
            raise InvalidValueError(
                OptionName("calibration"), " holds no text; pass some or 'auto'"
            )
        tokens = sum(len(row.tokens) + self._output_tokens // 4 for row in rows)
        count = min(len(rows), len(rows) * MOST_TOKENS // tokens)
        return [rows[index * len(rows) // count] for index in range(count)]

    def _checked(self, name: Any, text: Any) -> str | list[int]:
        item: str | list[int] = kinds.PROMPT.check(name, text)
        if isinstance(item, str):
            return item if item.strip() else ""
        for token in item:
            if token not in range(self._input_vocabulary):
                most = self._input_vocabulary - 1
                raise InvalidValueError(name, f" holds {token}; ids must be from 0 to {most}")
        return item

    def _ids(self, name: Any, item: str | list[int]) -> Sequence[int]:
        if not isinstance(item, str):
            return item
        whole = replace(self._encoder, any_length=True)
        ids = whole.row(name, item, framed=False).tokens
        return [*ids, *whole.need_tokenizer(name, item).encode("\n")]

    def _cut(self, ids: list[int]) -> list[Input]:
        """Texts are read one after another in long rows, so that late positions are seen too."""
        step = self._row_tokens - len(self._head)
        return [Input(self._head + ids[at : at + step]) for at in range(0, len(ids), step)]
