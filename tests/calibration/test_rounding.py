"""The engine's moments and its rounding with them, against NumPy."""

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from fast_generation.engine.packing import Packer
from tests.engine.precision.models import Model, forward

ROWS = [np.random.default_rng(seed).integers(53, size=90).tolist() for seed in range(40)]


def recorded(model, rows, threads=2):
    packer = Packer("float32")
    packed = model.pack_with(packer)
    moments = {name: np.zeros(n, np.float32) for name, n in packer.moment_counts.items() if n}
    engine = Engine(packed, threads, moments=moments)
    for row in rows:
        forward(engine, Input(row))
    return moments


@pytest.mark.parametrize(("name", "ffn"), [("decoder", 45), ("rotary", 130), ("decoder", 3100)])
def test_moments_are_the_sums_of_products_of_each_matrixs_inputs(name, ffn):
    model, seen = Model(name, ffn=ffn), {}
    linear = model._linear

    def spy(matrix, x):
        seen.setdefault(f"{matrix}.weight", []).append(x)
        return linear(matrix, x)

    model._linear = spy
    for row in ROWS[:2]:
        model.logits(row)
    moments = recorded(model, ROWS[:2])
    assert len(moments) == 4 * model.spec.decoder.layers
    for matrix, values in moments.items():
        x = np.concatenate(seen[matrix])
        depth = -(-x.shape[1] // 64) * 64
        square = values[:-1].reshape(depth, -1)
        span = square.shape[1]
        assert (span < depth) == (x.shape[1] > 3072)
        assert values[-1] == len(x)
        for first in range(0, depth, span):
            part = x[:, first : first + span]
            own = square[first : first + part.shape[1], : part.shape[1]]
            expected = part.T @ part
            np.testing.assert_allclose(own, expected, atol=1e-4 * expected.max())


@pytest.mark.parametrize("ffn", [45, 3100])
def test_calibrated_logits_are_nearer_to_the_models_own_on_other_rows(ffn):
    model = Model("decoder", ffn=ffn)
    moments = recorded(model, ROWS[4:])

    def error(packer):
        engine = Engine(model.pack_with(packer))
        return sum(np.sum((forward(engine, Input(r)) - model.logits(r)) ** 2) for r in ROWS[:4])

    assert error(Packer("int4", moments.get)) < 0.6 * error(Packer("int4"))


def test_threads_do_not_change_the_moments():
    one, three = (recorded(Model("rotary"), ROWS[:3], threads) for threads in (1, 3))
    for name, values in one.items():
        np.testing.assert_array_equal(values, three[name])


def test_a_matrix_that_no_row_reached_is_rounded_about_as_well_as_without_moments():
    model = Model("decoder")
    exact, nothing = model.logits(ROWS[0]), recorded(model, [])
    plain, blind = (
        np.linalg.norm(forward(Engine(model.pack_with(packer)), Input(ROWS[0])) - exact)
        for packer in (Packer("int4"), Packer("int4", nothing.get))
    )
    assert blind < 1.3 * plain
