"""Result layouts, and the fused searches' values against the NumPy version."""

import numpy as np
import paddle
import pytest

from tests.support import near_ties
from tests.support import tiny_paddle as tiny
from tests.support.reference_beams import Beam
from tests.support.reference_search import TIE, Problem, decode
from tests.support.tiny_paddle import EOS
from tests.wrappers.harness import (
    BEAM,
    FAMILIES,
    GREEDY,
    KINDS,
    ROWS,
    SAMPLE,
    generate,
    inputs,
    problem,
    sequences,
    wrap,
    wrapper,
)

EMPTY = Beam((), -np.inf)


def call(name, rows=ROWS, **keywords):
    return wrapper(name)(**inputs(tiny.shared(name), rows), **keywords)


def assert_slots(result, arguments):
    """Holds `(ids, scores)` to the NumPy search on `arguments`, which has one dict per row."""
    ids, scores = result
    beams, with_alive = arguments[0]["num_beams"], arguments[0]["beam_rule"] != "v1"
    assert (ids.dtype, scores.dtype) == (paddle.int32, paddle.float32)
    assert ids.shape[1:] == scores.shape == [len(arguments), beams * (1 + with_alive)]
    expected = [decode(task="beam", num_return_sequences=beams, **one) for one in arguments]
    for index, one in enumerate(expected):
        slots = one.hypotheses + one.alive * with_alive
        slots += [EMPTY] * (ids.shape[2] - len(slots))
        filled = [[*slot.ids, *[EOS] * (ids.shape[0] - len(slot.ids))] for slot in slots]
        found = ids.numpy()[:, index].T.tolist()
        if found != filled and one.margin < TIE:
            near_ties.record()
            continue
        assert found == filled
        assert scores.numpy()[index] == pytest.approx([slot.score for slot in slots], abs=1e-3)


@pytest.mark.parametrize("name", FAMILIES)
def test_every_default_works(name):
    """The tiny position table is shorter than the default `max_length`."""
    result = call(name)
    assert isinstance(result, tuple) == (name in tiny.PREFIX_LMS)
    ids = result[0] if isinstance(result, tuple) else result
    assert ids.dtype == paddle.int32
    assert ids.shape[1:] == ([4, 8] if name in ("bart", "mbart", "pegasus") else [4])


@pytest.mark.parametrize("rule", ["v1", "v2", "v3"])
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name in KINDS else pytest.mark.full)
        for name in tiny.names(*FAMILIES)
    ],
)
def test_fused_beam_searches(name, rule):
    rows, search = ROWS[:2], {"num_beams": 3, "length_penalty": 0.6}
    result = call(
        name,
        rows,
        decode_strategy=f"beam_search_{rule}",
        max_length=7,
        return_scores=True,
        **search,
    )
    assert_slots(
        result, [problem(name, row, beam_rule=rule, max_new_tokens=7, **search) for row in rows]
    )


@pytest.mark.parametrize("beams", [2, 5])
@pytest.mark.parametrize("rate", [0.7, -0.7])
def test_diversity_is_a_penalty_for_either_sign_and_any_beam_count(beams, rate):
    search = {"num_beams": beams, "length_penalty": 1.5, "early_stopping": True}
    result = call(
        "pegasus", ROWS[:1], max_length=5, diversity_rate=rate, return_scores=True, **search
    )
    search |= {"beam_rule": "v3", "max_new_tokens": 5, "diversity_rate": 0.7}
    assert_slots(result, [problem("pegasus", ROWS[0], **search)])


@pytest.mark.parametrize("name", KINDS)
def test_plain_beam_search_is_v3_and_is_not_trimmed(name):
    v3 = generate(name, **BEAM | {"decode_strategy": "beam_search_v3"})
    assert generate(name, **BEAM, num_return_sequences=2) == v3
    assert {len(slots) for slots in v3} == {6}


@pytest.mark.parametrize("name", KINDS)
def test_the_end_token_fills_and_only_gpt_keeps_every_step(name):
    end = generate(name, ROWS[:1], **GREEDY, min_length=10)[0][1]
    result = call(name, ROWS[:1], **GREEDY, eos_token_id=end, suppress_tokens=[EOS])
    ids = (result[0] if isinstance(result, tuple) else result).numpy()[:, 0].tolist()
    length = ids.index(end) + 1
    assert length <= 2
    assert ids[length:] == ([end] * (10 - length) if name == "gpt" else [])


@pytest.mark.parametrize("name", ["gpt", "t5", "unified"])
def test_samples_are_adjacent_and_scored_after_temperature_before_truncation(name):
    search = {"top_k": 3, "top_p": 0.9, "temperature": 0.7, "num_return_sequences": 2}
    ids, scores = call(name, ROWS[:2], **SAMPLE | search, seed=1, return_scores=True)
    assert ids.shape[1:] == scores.shape == [4]
    for index, sample in enumerate(sequences(ids)):
        rule = Problem(
            **problem(name, ROWS[index // 2], task="sample", max_new_tokens=10, **search)
        )
        assert all(rule.sampling_distribution(sample[:t])[id_] > 0 for t, id_ in enumerate(sample))
        assert float(scores[index]) == pytest.approx(rule.score_of(sample), abs=1e-3)


def test_greedy_search_is_repeated_only_in_the_gpt_family():
    twice = [row for row in generate("gpt", **GREEDY) for _ in range(2)]
    assert generate("gpt", **GREEDY, num_return_sequences=2) == twice
    assert generate("t5", **GREEDY, num_return_sequences=2) == generate("t5", **GREEDY)


@pytest.mark.parametrize("name", ["unimo", "miro", "pegasus"])
@pytest.mark.parametrize("search", [GREEDY, BEAM])
def test_trans_out_moves_time_last(name, search):
    ids, scores = call(name, **search, return_scores=True)
    batch = inputs(tiny.shared(name), ROWS)
    moved, same_scores = wrap(name, trans_out=True)(**batch, **search, return_scores=True)
    np.testing.assert_array_equal(moved.numpy(), np.moveaxis(ids.numpy(), 0, -1))
    np.testing.assert_array_equal(same_scores.numpy(), scores.numpy())
