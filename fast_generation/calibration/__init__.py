"""Calibrated int4: weights that are rounded to suit what they will be multiplied by.

An int8 copy of the model reads some text, while the engine sums the moments of each matrix's
inputs. The engine then rounds each matrix with them; `ops/cpu/error_feedback.h` has the method.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from fast_generation import models
from fast_generation.calibration.samples import Sampler, batches
from fast_generation.checkpoints import Checkpoint
from fast_generation.common.terminal import ProgressBar
from fast_generation.engine import Engine
from fast_generation.engine.binding import check_result_bytes
from fast_generation.engine.packing import Array, Packer
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.options.defaults import Defaults
from fast_generation.runtime.prompt_encoder import PromptEncoder
from fast_generation.spec import PackedModel


def pack_calibrated(
    checkpoint: Checkpoint,
    encoder: PromptEncoder,
    defaults: Defaults,
    calibration: Any,
    threads: int | None,
) -> PackedModel:
    moments = _measure(checkpoint, Sampler(encoder, defaults, calibration), threads)
    count = len(moments)
    with ProgressBar(count, stage="calibration: matrices rounded") as bar:

        def take(name: str) -> Array | None:
            bar.update(count - len(moments))
            return moments.pop(name, None)

        return models.pack_with(Packer("int4", take), checkpoint)


def _measure(checkpoint: Checkpoint, sampler: Sampler, threads: int | None) -> dict[str, Array]:
    """Returns the moments of each matrix that int4 narrows, by its name."""
    packer = Packer("int8")
    model = replace(models.pack_with(packer, checkpoint), prefix_cache=0)
    moments = _zeros(packer.moment_counts)
    rows = sampler.rows(Engine(replace(model, cache_precision="auto"), threads))
    recording = Engine(model, threads, moments=moments)
    with ProgressBar(len(rows), stage="calibration: texts read") as bar:
        for done, batch in batches(rows):
            bar.update(done)
            recording.run(batch, sampler.options | {"task": "score"})
    for name, values in moments.items():
        if not np.isfinite(values).all():
            message = f" found inputs of {name} that are NaN or too large; check the checkpoint"
            raise InvalidValueError(OptionName("calibration"), message)
    return moments


def _zeros(counts: dict[str, int]) -> dict[str, Array]:
    size = 4 * sum(counts.values())
    try:
        check_result_bytes(size)
    except (ValueError, MemoryError):
        raise MemoryError(
            f"calibration needs {size / 1e9:.1f} GB more for this model, which are not free; "
            "export it with calibration on a larger machine, and load the export"
        ) from None
    return {name: np.zeros(count, np.float32) for name, count in counts.items() if count}
