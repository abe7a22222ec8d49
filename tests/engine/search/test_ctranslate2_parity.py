"""The `ctranslate2` rule, `return_alternatives` and `score`, against CTranslate2 itself.

Both sides get the same keywords, which are CTranslate2's.
"""

import pytest

import fast_generation
from tests.engine.search.scores import assert_scores_agree
from tests.engine.search.texts import BEES, OPENINGS, TASKS
from tests.support import peers

pytestmark = pytest.mark.full

SEARCHES = [
    {"beam_size": 4, "num_hypotheses": 4},
    {"beam_size": 3, "num_hypotheses": 2, "length_penalty": 0},
    {"beam_size": 2, "num_hypotheses": 4, "patience": 2, "length_penalty": 2},
    {"beam_size": 5, "num_hypotheses": 2, "patience": 0.5, "length_penalty": -1},
    {"beam_size": 3, "num_hypotheses": 3, "min_length": 12, "repetition_penalty": 1.4},
    {"beam_size": 2, "no_repeat_ngram_size": 1},
    {"beam_size": 1, "length_penalty": 0, "repetition_penalty": 1.5, "no_repeat_ngram_size": 2},
]
SEARCHES += [
    {"return_alternatives": True, "num_hypotheses": 3, "beam_size": 1} | options
    for options in (
        {},
        {"num_hypotheses": 6, "min_alternative_expansion_prob": 0.04, "length_penalty": 0},
        {"min_length": 10, "repetition_penalty": 1.3},
        {"beam_size": 2},
    )
]
_GPT = {"max_length": 16, "end_token": "."}
_T5 = {"max_length": 24}
_SUPPRESSED = {
    "beam_size": 3,
    "suppress_sequences": [["Ġthe"], ["Ġa", "Ġfew"]],
    "disable_unk": True,
}
_AFTER_PREFIX = [
    {"prefix": "Die Fähre", "beam_size": 4, "num_hypotheses": 4},
    {"prefix": "Die Fähre fährt um sieben.", "beam_size": 5, "num_hypotheses": 5},
    {"prefix": "Die Fähre fährt um sieben", "beam_size": 5, "num_hypotheses": 5},
    {"prefix": "Die", "beam_size": 1, "num_hypotheses": 4, "return_alternatives": True},
]
CASES = {
    "openai-community/gpt2": (
        [(OPENINGS[:3], _GPT | options) for options in [*SEARCHES, _SUPPRESSED]],
        [(text,) for text in [*OPENINGS, BEES, "The"]],
    ),
    "google-t5/t5-small": (
        [(TASKS[:3], _T5 | options) for options in SEARCHES]
        + [(TASKS[:1], _T5 | options) for options in _AFTER_PREFIX],
        [(TASKS[0], "Die Fähre legt um sieben ab."), (TASKS[2], "a library keeps bees")],
    ),
}


@pytest.fixture(scope="module", params=CASES)
def both(request):
    searches, scorings = CASES[request.param]
    script = "from tests.engine.search.peer_ctranslate2 import answer; response = answer(*request)"
    answers = peers.run(script, [request.param, searches, scorings])
    return fast_generation.load(request.param, threads=1), searches, scorings, answers


def test_searches(both):
    generator, searches, _, answers = both
    for (texts, options), expected in zip(searches, answers["searches"], strict=True):
        results = generator.generate(texts, beam_rule="ctranslate2", return_scores=True, **options)
        for result, peer in zip(results, expected, strict=True):
            assert [hypothesis.ids for hypothesis in result.hypotheses] == peer["ids"], options
            assert_scores_agree(result.hypotheses, peer["scores"], options)


def test_score(both):
    generator, _, scorings, answers = both
    results = generator.score(*map(list, zip(*scorings)))
    for result, expected in zip(results, answers["scores"], strict=True):
        assert list(result.token_log_probs) == pytest.approx(expected, abs=1e-3)
