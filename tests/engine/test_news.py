"""A job tells its reader which inputs have changed."""

import pytest

from fast_generation.engine import Input, selfcheck

GREEDY = {"task": "greedy"}


@pytest.fixture
def engine():
    return selfcheck.tiny_engine("cpu")


def rows(*lengths):
    return [Input([1, 2], max_new_tokens=length) for length in lengths]


def news_by_step(engine, job, tokens):
    found = []
    while True:
        work_is_left = engine.step()
        found.append(job.news(tokens))
        assert job.news(tokens) == []
        if not work_is_left:
            return found


@pytest.mark.parametrize(
    ("tokens", "expected"), [(False, [[1], [2], [0]]), (True, [[0, 1, 2], [0, 2], [0]])]
)
def test_each_change_is_reported_once(engine, tokens, expected):
    with engine.submit(rows(3, 1, 2), GREEDY) as job:
        assert job.news(tokens) == []
        assert news_by_step(engine, job, tokens) == expected
        assert job.news(True) == []


def test_news_of_several_steps_is_merged_in_order(engine):
    with engine.submit(rows(9, 2, 1, 9), GREEDY) as job:
        engine.step()
        engine.step()
        assert job.news(False) == [1, 2]
        assert job.news(True) == [0, 3]
        job.wait()
        assert job.news(True) == [0, 3]


def test_beams_are_news_only_when_they_end(engine):
    with engine.submit(rows(3), {"task": "beam", "num_beams": 2}) as job:
        assert news_by_step(engine, job, True) == [[], [], [0]]


def test_a_cancelled_input_is_no_news(engine):
    with engine.submit(rows(3, 3), GREEDY) as job:
        engine.step()
        job.cancel(0)
        assert news_by_step(engine, job, True) == [[1], [1]]
        assert len(job.read(0).hypotheses[0].ids) == 1


def test_a_failed_input_is_news(engine):
    with engine.submit(rows(3), GREEDY | {"invalid_slices": [[0, 150]]}) as job:
        job.wait()
        assert job.news(False) == [0]


def test_a_closed_job_has_no_news(engine):
    job = engine.submit(rows(1), GREEDY)
    job.close()
    with pytest.raises(ValueError, match="closed"):
        job.news(True)


def test_skipping_applies_to_each_array_of_each_sequence(engine):
    options = {"task": "sample", "num_return_sequences": 2, "return_scores": True}
    with engine.submit(rows(5), options | {"top_log_probs": 3}) as job:
        job.wait()
        for whole, tail in zip(job.read(0).hypotheses, job.read(0, 2).hypotheses, strict=True):
            assert [len(top.best) for top in whole.top_log_probs] == [3] * 5
            assert (tail.ids, tail.log_probs) == (whole.ids[2:], whole.log_probs[2:])
            assert tail.top_log_probs == whole.top_log_probs[2:]
        assert [sequence.ids for sequence in job.read(0, 9).hypotheses] == [[], []]
