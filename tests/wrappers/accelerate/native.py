"""Batches for PaddleNLP's `generate`, and the comparison with what it returns."""

import functools

import numpy as np
import paddle

import fast_generation as fg
from tests.support import tiny_paddle as tiny


@functools.cache
def accelerated(name):
    return fg.accelerate(tiny.build(name))


def padded(rows, left=False):
    width = max(map(len, rows))
    fills = [[tiny.PAD] * (width - len(row)) for row in rows]
    return paddle.to_tensor([a + b for a, b in (zip(fills, rows) if left else zip(rows, fills))])


def batch(name):
    """Three inputs, ragged wherever native `generate` handles padding correctly."""
    if name in tiny.DECODERS:
        return {"input_ids": padded(tiny.prompts((6, 6, 6)))}
    rows = tiny.prompts((5, 9, 3))
    if name in tiny.ENCODER_DECODERS:
        return {"input_ids": padded(rows)}
    alone = [tiny.prefix_inputs(accelerated(name), row) for row in rows]
    mask = np.full((3, 1, 9, 9), -1e9, np.float32)
    for index, (row, inputs) in enumerate(zip(rows, alone)):
        mask[index, :, -len(row) :, -len(row) :] = inputs.pop("attention_mask").numpy()[0]
    lists = {key: padded([one[key][0].tolist() for one in alone], left=True) for key in alone[0]}
    return {"input_ids": padded(rows, left=True), "attention_mask": paddle.to_tensor(mask), **lists}


def assert_same(actual, expected):
    assert isinstance(actual, tuple)
    assert [(part.dtype, part.shape) for part in actual] == [(p.dtype, p.shape) for p in expected]
    assert actual[0].tolist() == expected[0].tolist()
    np.testing.assert_allclose(actual[1].numpy(), expected[1].numpy(), rtol=1e-4, atol=1e-4)


def assert_native(model, engine_calls, **keywords):
    """The engine returns what the model's own search returns. Gives the ids."""
    before = len(engine_calls)
    expected = model.generate(**keywords)
    assert len(engine_calls) == before
    assert_same(model.generate(**keywords, use_fast=True), expected)
    assert len(engine_calls) == before + 1
    return expected[0].numpy()
