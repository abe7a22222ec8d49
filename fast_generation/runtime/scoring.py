"""`score` and `forward`: one pass over given tokens."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_generation.common import kinds
from fast_generation.engine import Engine, Input
from fast_generation.engine.binding import check_result_bytes
from fast_generation.errors import (
    InputName,
    InvalidTypeError,
    InvalidValueError,
    OptionName,
    blamed_on,
    restated,
)
from fast_generation.options.defaults import Defaults
from fast_generation.options.definition import OPTIONS, SCORING
from fast_generation.options.layers import Layer, Settings, given_settings
from fast_generation.options.tokens import read_language
from fast_generation.results import Scored
from fast_generation.runtime.prompt_encoder import (
    PromptEncoder,
    as_list,
    one_for_each,
    refuse_idle_text_options,
)
from fast_generation.runtime.states import take_states
from fast_generation.runtime.windows import Windows


class ScoringCall:
    """One call of `score` or `forward`: its inputs and targets, checked."""

    def __init__(
        self,
        encoder: PromptEncoder,
        defaults: Defaults,
        inputs: Any,
        targets: Any,
        options: dict[str, Any],
    ) -> None:
        inputs, options = take_states(inputs, options)
        self.inputs, self._targets = as_list("inputs", inputs), None
        if targets is not None:
            self._targets = one_for_each("targets", as_list("targets", targets), len(self.inputs))
        elif encoder.spec.kind != "decoder" and self.inputs:
            message = " is None, but this model scores an output; pass one per input"
            raise InvalidValueError(OptionName("targets"), message)
        given = given_settings(options)
        for name, (value, _, keyword) in given.items():
            if name not in SCORING or (
                name == "decoder_start_token_id" and not encoder.spec.encoder
            ):
                raise InvalidTypeError(
                    OptionName(keyword),
                    f"={kinds.show(value)} does not apply here; "
                    "scoring takes truncate, and an encoder-decoder's decoder_start_token_id, "
                    "as well as cache_salt, chat_template_kwargs, src_lang and tgt_lang",
                    code="not_applicable",
                )
        self._settings = merged = Settings(defaults.settings | given)
        self._encoder = encoder.under(merged)
        refuse_idle_text_options(merged, self.inputs)
        read_language(merged, encoder.vocabulary)
        only_ids = self._targets and not any(isinstance(one, str) for one in self._targets)
        if only_ids and merged.given("forced_bos_token_id"):
            message = " marks only targets that are text; start the ids with the language's own"
            raise InvalidValueError(OptionName("tgt_lang"), message, code="not_applicable")
        # An export's `truncate` is meant for its graph's prompts, and does not cut a scored text.
        cuts = "truncate" in merged.spellings(Layer.DEFAULTS)
        self._truncate = merged.checked("truncate") if cuts else None
        self._options = {
            name: merged.checked(name) for name in SCORING if OPTIONS[name].stage == "engine"
        }

    def scores(self, engine: Engine) -> Generator[Scored, None, None]:
        pairs = _values(self._submit(engine, {"task": "score"}, self._row))
        lists = ((list(row.prefix or row.tokens[1:]), values.tolist()) for row, values in pairs)
        return (Scored(ids, log_probs, float(sum(log_probs))) for ids, log_probs in lists)

    def logits(self, engine: Engine, log_probs: bool) -> list[NDArray[np.float32]]:
        options = {"task": "forward", "log_probs": kinds.SWITCH.check("log_probs", log_probs)}
        vocabulary = self._encoder.decoder.vocab_size
        measured = size = checked = 0

        def measured_row(index: int) -> Input:
            """All rows are read, in order, before any runs."""
            nonlocal measured, size, checked
            row = self._row(index)
            if index == measured:
                measured += 1
                size += 4 * vocabulary * (len(row.prefix) or row.length)
                if size > 2 * checked or measured == len(self.inputs):
                    check_result_bytes(checked := size)
            return row

        pairs = _values(self._submit(engine, options, measured_row))
        return [values.reshape(-1, vocabulary) for _, values in pairs]

    def _submit(
        self, engine: Engine, options: dict[str, Any], row: Callable[[int], Input]
    ) -> Windows:
        return Windows(engine, len(self.inputs), row, options | self._options)

    def _row(self, index: int) -> Input:
        target = [] if self._targets is None else self._target(index, self._targets[index])
        limit = self._encoder.token_limit(self._truncate, len(target))
        with blamed_on(index=index):
            row = self._encoder.row(
                InputName(index), self.inputs[index], limit, continued=bool(target)
            )
        return dataclasses.replace(row, prefix=target)

    def _target(self, index: int, target: Any) -> list[int]:
        """Text for an encoder-decoder or a prefix LM is a whole output, with its end token."""
        name, encoder = InputName(index, "target"), self._encoder
        ids = encoder.continuation(name, target)
        if isinstance(target, str) and encoder.spec.kind != "decoder":
            first = self._settings.value("forced_bos_token_id")
            head: Sequence[int] = encoder.need_tokenizer(name, target).head
            ends = np.atleast_1d(self._settings.value("eos_token_id", [])).tolist()
            ids = [*(head if first is None else [first]), *ids, *ends[:1]]
        if not ids:
            raise InvalidValueError(
                name, f" is {kinds.show(target)}; it must hold at least one token"
            )
        return ids


def _values(windows: Windows) -> Iterator[tuple[Input, NDArray[np.float32]]]:
    with contextlib.closing(windows):
        while windows.queued:
            window = windows.queued[0]
            for index, row in enumerate(window.rows):
                with restated(first_index=window.start):
                    while not window.job.read(index).done:
                        window.job.advance()
                    values = window.job.take_values(index)
                yield row, values
            windows.finish_first()
