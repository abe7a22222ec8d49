"""Every family and switch gives its own library's logits and tokens on `cuda:0`."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from tests.models.running import assert_close, logits

CASES = pickle.loads(Path(os.environ["FAMILIES"]).read_bytes())  # from families.py


@pytest.mark.parametrize("name", CASES)
def test_family(name):
    case = CASES[name]
    engine = Engine(case["packed"], device="cuda:0")
    row, target, fields = case["scored"]
    words = slice(case["first_word"], None)
    assert_close(
        logits(engine, row, target, **fields)[:, words], np.array(case["logits"])[:, words]
    )
    for prompt, fields, options, expected in case["searches"]:
        (output,) = engine.run([Input(prompt, **fields)], options)
        assert output.hypotheses[0].ids == expected
