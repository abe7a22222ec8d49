"""Runs a packed model on one row, straight through the engine."""

import numpy as np

from fast_generation.checkpoints import open_checkpoint
from fast_generation.engine import Engine, Input
from fast_generation.models import pack


def engine_of(source):
    return Engine(pack(open_checkpoint(source)), threads=1)


def logits(engine, row, target=None, **fields):
    """[length, vocabulary] over `row`, or over the decoder's `target`, start token included."""
    options = {"task": "forward"}
    if target is not None:
        options["decoder_start_token_id"] = target[0]
        fields["prefix"] = [*target[1:], 0]
    with engine.submit([Input(row, **fields)], options) as job:
        job.wait()
        return job.take_values(0).reshape(len(target or row), -1)


def assert_close(found, expected):
    """To float32's rounding over a few layers, for logits of about 1 to 10."""
    np.testing.assert_allclose(found, expected, atol=2e-4, rtol=1e-4)


def assert_same_weights(one, other):
    assert one.spec == other.spec
    assert one.tensors == other.tensors
    for name, index in one.tensors.items():
        assert np.array_equal(one.buffers[index], other.buffers[index]), name
