"""Text generation and scoring on a loaded model."""

from __future__ import annotations

from collections import abc
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_generation.common import kinds
from fast_generation.engine import Engine
from fast_generation.options.defaults import Defaults
from fast_generation.results import Result, Scored
from fast_generation.runtime import submission as running
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.prompt_encoder import PromptEncoder, as_list, is_conversation
from fast_generation.runtime.scoring import ScoringCall

Messages = abc.Sequence[abc.Mapping[str, Any]]
Prompt = str | abc.Sequence[int] | Messages
Prompts = str | abc.Iterable[Prompt]


class Generator:
    """A model that is ready to run; `load` makes one. Any number of threads may share it."""

    def __init__(self, engine: Engine, layout: PromptEncoder, defaults: Defaults) -> None:
        self._engine, self._layout, self._defaults = engine, layout, defaults

    @property
    def info(self) -> dict[str, Any]:
        """`device`, `isa` (instruction set), `precision`, `threads`, `draft`, `weight_bytes`."""
        state, model, draft = self._engine.info(), self._engine.model, self._engine.draft
        draft = state["automatic_draft"] if draft == "auto" else draft
        return {
            "device": state["device"],
            "isa": state["isa"],
            "precision": model.precision,
            "threads": state["threads"],
            "draft": None if state["draft_lacks_memory"] else draft,
            "weight_bytes": model.weight_bytes,
        }

    def generate(self, inputs: Prompts, **options: Any) -> list[Result]:
        """A result per input, in order.

        An input is a string, an unpadded list of ids or a list of chat messages. Options have the
        names of `GenerationConfig`, and default to the checkpoint's own settings.
        """
        return list(running.results(self._engine, self._request(inputs, options)))

    def stream(self, input: Prompt, **options: Any) -> abc.Generator[str, None, Result]:
        """Pieces that join to `generate`'s text. Closing the iterator cancels the rest.

        Beam search knows its text only at the end, and gives it in one piece.
        """
        return running.pieces(self._engine, self._request([input], options))

    def chat(self, messages: Messages, **options: Any) -> Result:
        """The assistant's reply to messages such as `{"role": "user", "content": "Hello"}`."""
        if not is_conversation(messages):
            raise TypeError(
                f"messages is {kinds.show(messages)}; "
                "it must be like [{'role': 'user', 'content': 'Hello'}]"
            )
        return self.generate([messages], **options)[0]

    def score(
        self, inputs: Prompts, targets: Prompts | None = None, **options: Any
    ) -> list[Scored]:
        """Per input, the log-probabilities of its tokens 2 to n, or of its target's tokens."""
        return list(self._pass(inputs, targets, options).scores(self._engine))

    def forward(
        self,
        inputs: Prompts,
        targets: Prompts | None = None,
        log_probs: bool = False,
        **options: Any,
    ) -> list[NDArray[np.float32]]:
        """Per input, logits [length, vocabulary]: after each token, or for each target token."""
        return list(self._pass(inputs, targets, options).logits(self._engine, log_probs))

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.info.items())
        return f"Generator({fields})"

    def _request(self, inputs: Prompts, options: dict[str, Any]) -> PreparedCall:
        return PreparedCall(self._layout, self._defaults, as_list("inputs", inputs), options)

    def _pass(
        self, inputs: Prompts, targets: Prompts | None, options: dict[str, Any]
    ) -> ScoringCall:
        return ScoringCall(self._layout, self._defaults, inputs, targets, options)
