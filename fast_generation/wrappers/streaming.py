"""Runs a padded batch, and hands each step's tokens to a streamer as PaddleNLP's searches do."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import paddle
from numpy.typing import NDArray

from fast_generation.engine import Continuation
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.wrappers.paddle_op import FusedModel, Tensor


def stream(
    fused: FusedModel,
    options: Mapping[str, Any],
    layout: Mapping[str, Any],
    inputs: Mapping[str, Tensor],
    streamer: Any,
    pad: int,
    prompt: Tensor = None,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Returns what the op would: ids [rows, time], and scores. The streamer gets a tensor [rows, 1]
    for each step, with `pad` for the rows that have ended. Before those, it gets any `prompt`."""
    samples, sent, ended = options["num_return_sequences"], 0, False
    columns: list[list[int]] = []
    rows: list[Continuation] = []
    try:
        if options["task"] not in ("greedy", "sample"):
            message = " needs greedy search or sampling, as beams are known only at the end"
            raise InvalidValueError(OptionName("streamer"), message, code="not_applicable")
        with fused.submit(options, layout, **inputs) as job:
            if prompt is not None:
                streamer.put(prompt.cpu())
            while not ended:
                ended = job.advance(each_step=True)
                rows = [row for i in range(job.size) for row in job.read(i, sent).hypotheses]
                if len(rows) < job.size * samples:  # some inputs have not started yet
                    continue
                # Rows grow at different paces, and a step is sent once all of them have it.
                growing = [len(row.ids) for row in rows if not row.finish_reason]
                ready = min(growing) if growing else max((len(r.ids) for r in rows), default=0)
                for step in range(ready):
                    tokens = [row.ids[step] if step < len(row.ids) else None for row in rows]
                    columns.append([layout["fill_token_id"] if t is None else t for t in tokens])
                    shown = [[pad if token is None else token] for token in tokens]
                    streamer.put(paddle.to_tensor(shown, "int64", paddle.CPUPlace()))
                sent += ready
    finally:
        streamer.end()  # also after an error, or a reader in another thread would wait for ever
    ids = np.array(columns, np.int64).reshape(sent, len(rows)).T
    return ids, np.array([row.score for row in rows], np.float32)
