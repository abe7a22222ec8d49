"""A prediction saves passes, and never changes a token."""

import pytest

from fast_generation.engine import Input
from tests.engine.cache.support import new_engine, tokens
from tests.engine.precision.models import counting_passes
from tests.support.reference_checks import beam_options, run

# Samples do not repeat themselves, as a tiny model's greedy output does.
OPTIONS = {"task": "sample", "temperature": 3, "max_new_tokens": 300, "return_scores": True}
EDITS = {
    "exact": lambda ten: ten,
    "changed": lambda ten: [*ten[:9], (ten[9] + 1) % 53],
    "inserted": lambda ten: [*ten, 7],
    "missing": lambda ten: ten[:9],
}


def predict(name, edit, options=OPTIONS):
    """The passes that it takes with the edited output as its prediction."""
    engine = new_engine(name, prefix_cache=0)
    (expected,) = run(engine, [Input(tokens(9))], **options)
    item = Input(tokens(9), prediction=edit(expected.hypotheses[0].ids))
    outputs, passes, _ = counting_passes(engine, lambda: run(engine, [item], **options))
    assert outputs == [expected]
    return passes


@pytest.mark.parametrize(
    ("edit", "most"), [("exact", 27), ("changed", 35), ("inserted", 40), ("missing", 40)]
)
@pytest.mark.parametrize("name", ["rotary", "relative"])
@pytest.mark.parametrize("repeats", [False, True])
def test_it_finds_its_place_after_every_tenth_token(name, edit, most, repeats):
    def edited(ids):
        return [token for i in range(0, 300, 10) for token in EDITS[edit](ids[i : i + 10])]

    options = {"task": "greedy", "max_new_tokens": 300} if repeats else OPTIONS
    assert predict(name, edited, options) <= most * (2 if repeats else 1)


def test_it_finds_its_place_after_a_long_gap_or_insertion():
    assert predict("rotary", lambda ids: ids[:50] + ids[100:]) <= 26 + 50 + 4
    assert predict("rotary", lambda ids: ids[:50] + tokens(200, 5) + ids[50:]) <= 26 + 5


def test_a_useless_one_does_no_harm():
    assert predict("rotary", lambda _: tokens(300, 7)) <= 300


def test_beam_search_accepts_one():
    engine, options = new_engine(), beam_options("transformers")
    with_guess = Input(tokens(9), prediction=tokens(5))
    assert run(engine, [with_guess], **options) == run(engine, [Input(tokens(9))], **options)
    with pytest.raises(ValueError, match="prediction of input 0 holds the id 53"):
        run(engine, [Input(tokens(9), prediction=[53])], **options)
