"""`load`: from a name, a folder or a model to a `Generator`."""

from __future__ import annotations

from typing import Any

from fast_generation import models
from fast_generation.checkpoints import open_checkpoint
from fast_generation.engine import Engine
from fast_generation.engine.binding import check_draft, thread_count
from fast_generation.engine.devices import choose_device
from fast_generation.engine.packing import check_precision
from fast_generation.exports import is_export, read_export
from fast_generation.generator import Generator
from fast_generation.options.defaults import Defaults, read_defaults
from fast_generation.runtime.prompt_encoder import PromptEncoder
from fast_generation.runtime.tokenizer_sources import ModelFacts, checkpoint_tokenizer
from fast_generation.spec import PackedModel


class _Unchosen(str):
    """A precision that the user did not pass, so that an export's own holds."""


FLOAT32_UNLESS_EXPORTED = _Unchosen("float32")


def load(
    source: Any,
    *,
    tokenizer: Any = None,
    precision: str = FLOAT32_UNLESS_EXPORTED,
    device: str = "auto",
    threads: int | None = None,
    draft: str | None = "auto",
) -> Generator:
    """Packs a model for the engine.

    `source` is a Hugging Face Hub name, a Hugging Face or PaddleNLP folder, a PaddleNLP model, or
    an export's folder, which keeps the precision and the default options that it was made with.
    `tokenizer` is a folder, a hub name, a PaddleNLP tokenizer or the translation Transformer's
    vocabulary, and defaults to the source's own. A model without one works on ids. `threads`
    defaults to every CPU the process may use. `draft` guesses tokens for the real weights to check:
    it changes the speed, never the text.
    """
    check_precision(precision)
    check_draft(draft, precision)
    device = choose_device(device, draft)
    thread_count(threads)  # all refused before a download, not after it

    model, layout, defaults, _ = open_source(source, tokenizer, precision)
    engine = Engine(model, threads, check_draft(draft, model.precision), device)
    return Generator(engine, layout, defaults)


def open_source(
    source: Any, tokenizer: Any, precision: str
) -> tuple[PackedModel, PromptEncoder, Defaults, ModelFacts]:
    if is_export(source):
        export = read_export(source, tokenizer)
        if not isinstance(precision, _Unchosen) and precision != export.model.precision:
            raise ValueError(
                f"precision is {precision!r}, but the export in {export.folder} holds its weights "
                f"in {export.model.precision}; leave it out, or export the original model again"
            )
        return export.model, export.layout, export.defaults, export.facts
    checkpoint = open_checkpoint(source)
    words, facts = checkpoint_tokenizer(tokenizer, checkpoint), ModelFacts.of(checkpoint)
    model = models.pack(checkpoint, str(precision))
    has_encoder = model.spec.encoder is not None
    defaults = read_defaults(checkpoint.library, checkpoint.generation_config, has_encoder)
    return model, facts.layout(model.spec, words), defaults, facts
