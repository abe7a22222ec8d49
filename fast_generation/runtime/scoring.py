"""`score` and `forward`: one pass over given tokens."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_generation.common import kinds
from fast_generation.engine import Engine, Input
from fast_generation.engine.binding import check_result_bytes
from fast_generation.options.defaults import Defaults
from fast_generation.options.resolve import by_name
from fast_generation.results import Scored
from fast_generation.runtime.prompt_encoder import PromptEncoder, as_list
from fast_generation.runtime.windows import check_all, numbered_from, windows


class ScoringCall:
    def __init__(
        self,
        layout: PromptEncoder,
        defaults: Defaults,
        inputs: Any,
        targets: Any,
        options: dict[str, Any],
    ) -> None:
        self._layout, self._defaults = layout, defaults.options
        self.inputs = as_list("inputs", inputs)
        self._targets = None if targets is None else as_list("targets", targets)
        if self._targets is None and layout.spec.kind != "decoder" and self.inputs:
            raise ValueError("targets is None, but this model scores an output; pass one per input")
        if self._targets is not None and len(self._targets) != len(self.inputs):
            raise ValueError(
                f"targets has {len(self._targets)} entries for {len(self.inputs)} inputs; "
                "pass one for each"
            )
        given = by_name(options)
        self._truncate = None
        if "truncate" in given:
            self._truncate = kinds.SWITCH_OR_INTEGER.check(*given.pop("truncate"))
        self._start = self._defaults.get("decoder_start_token_id")
        if "decoder_start_token_id" in given and layout.spec.encoder:
            self._start = kinds.INTEGER.check(*given.pop("decoder_start_token_id"))
        for keyword, value in given.values():
            raise TypeError(
                f"{keyword}={kinds.show(value)} does not apply here; "
                "scoring takes truncate, and an encoder-decoder's decoder_start_token_id"
            )

    def check(self, engine: Engine) -> None:
        """Raises what `scores` would raise before its first step, and runs nothing."""
        options = {"task": "score", "decoder_start_token_id": self._start}
        check_all(engine, len(self.inputs), self._row, options)

    def scores(self, engine: Engine) -> Iterator[Scored]:
        for row, values in self._run(engine, {"task": "score"}, self._row):
            log_probs = values.tolist()
            yield Scored(list(row.prefix or row.tokens[1:]), log_probs, float(sum(log_probs)))

    def logits(self, engine: Engine, log_probs: bool) -> Iterator[NDArray[np.float32]]:
        options = {"task": "forward", "log_probs": kinds.SWITCH.check("log_probs", log_probs)}
        vocabulary = self._layout.decoder.vocab_size
        measured = size = checked = 0

        def measured_row(index: int) -> Input:
            """All rows are read, in order, before any runs."""
            nonlocal measured, size, checked
            row = self._row(index)
            if index == measured:
                measured += 1
                size += 4 * vocabulary * len(row.prefix or row.tokens)
                if size > 2 * checked or measured == len(self.inputs):
                    check_result_bytes(checked := size)
            return row

        for _, values in self._run(engine, options, measured_row):
            yield values.reshape(-1, vocabulary)

    def _run(
        self, engine: Engine, options: dict[str, Any], read_row: Callable[[int], Input]
    ) -> Iterator[tuple[Input, NDArray[np.float32]]]:
        options["decoder_start_token_id"] = self._start
        jobs = windows(engine, len(self.inputs), read_row, options, overlap=False)
        with contextlib.closing(jobs):
            for window in jobs:
                for index, row in enumerate(window.rows):
                    with numbered_from(window.start):
                        while not window.job.read(index).done:
                            window.job.advance()
                        values = window.job.take_values(index)
                    yield row, values

    def _row(self, index: int) -> Input:
        target = [] if self._targets is None else self._target(index, self._targets[index])
        limit = self._layout.token_limit(self._truncate, len(target))
        row = self._layout.row(f"input {index}", self.inputs[index], limit, continued=bool(target))
        return dataclasses.replace(row, prefix=target)

    def _target(self, index: int, target: Any) -> list[int]:
        """Text for an encoder-decoder or a prefix LM is a whole output, with its end token."""
        name, layout = f"target {index}", self._layout
        ids = layout.continuation(name, target)
        if isinstance(target, str) and layout.spec.kind != "decoder":
            first = self._defaults.get("forced_bos_token_id")
            head: Sequence[int] = layout.need_tokenizer(name, target).head
            ends = np.atleast_1d(self._defaults.get("eos_token_id", [])).tolist()
            ids = [*(head if first is None else [first]), *ids, *ends[:1]]
        if not ids:
            raise ValueError(f"{name} is {kinds.show(target)}; it must hold at least one token")
        return ids
