"""Streams, stop strings and callbacks."""

import pytest

import fast_generation as fg
from fast_generation.runtime import windows as batches
from tests.generator.conftest import GPT

STORY = "The quick brown fox"
CHINESE = "你好😀，世界 é!"


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "seed": 3}, {"num_beams": 2}, {"include_prompt_in_result": True}],
)
def test_pieces_join_to_the_text(gpt, options):
    pieces = list(gpt.stream(STORY, max_new_tokens=8, **options))
    assert "".join(pieces) == gpt.generate(STORY, max_new_tokens=8, **options)[0].text
    assert len(pieces) == 1 if "num_beams" in options else len(pieces) > 4
    assert pieces[0].startswith(STORY) == ("include_prompt_in_result" in options)


def test_guessed_tokens_come_one_by_one():
    generator = fg.load(GPT, draft="int8")
    pieces = list(generator.stream("1 2 3 4", max_new_tokens=6))
    assert pieces == [f" {number}" for number in range(5, 11)]


def test_a_character_is_never_split(gpt):
    count = len(gpt.score("a", CHINESE)[0].ids)
    pieces = list(gpt.stream("a", prefix=CHINESE, max_new_tokens=count))
    assert count > len(CHINESE)
    assert "".join(pieces) == CHINESE


def test_closing_cancels(gpt):
    idle = gpt._engine.info()["cache_bytes"]
    stream = gpt.stream(STORY, min_new_tokens=500, max_new_tokens=500)
    next(stream)
    stream.close()
    before = gpt._engine.info()
    gpt.generate([[5]], max_new_tokens=3)
    assert before["cache_bytes"] == idle
    assert gpt._engine.info()["tokens_computed"] == before["tokens_computed"] + 3


@pytest.mark.parametrize(
    ("stop", "text", "tokens"),
    [
        (" three", " one two", 3),
        ("wo th", " one t", 3),
        (["four", "ne"], " o", 1),
        ([" two three four", "hre"], " one two t", 3),
        (" one", "", 1),
        ("😀", " one two three four", 6),
    ],
)
def test_text_ends_before_a_stop_string(gpt, stop, text, tokens):
    options = {"prefix": " one two three four😀", "stop": stop, "max_new_tokens": 500}
    before = gpt._engine.info()["tokens_computed"]
    (result,) = gpt.generate(STORY, **options)
    assert gpt._engine.info()["tokens_computed"] - before < 15
    assert (result.text, len(result.ids), result.finish_reason) == (text, tokens, "stop")
    assert "".join(gpt.stream(STORY, **options)) == text


def test_the_start_of_a_stop_string_is_released_at_the_end(gpt):
    options = {"prefix": " one two", "stop": " two three", "max_new_tokens": 2}
    assert list(gpt.stream(STORY, **options)) == [" one", " two"]


def test_each_sample_stops_by_itself(gpt, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW", 2)
    options = {"do_sample": True, "seed": 0, "num_return_sequences": 3, "max_new_tokens": 10}
    prompts = [STORY, "I", "Once upon"]
    whole, cut = gpt.generate(prompts, **options), gpt.generate(prompts, stop=" a", **options)
    expected = [[h.text.partition(" a")[0] for h in result.hypotheses] for result in whole]
    assert [[h.text for h in result.hypotheses] for result in cut] == expected
    assert len({len(h.ids) for result in cut for h in result.hypotheses}) > 2


def test_a_stopped_score_sums_the_kept_tokens(t5):
    prompt = "translate English to German: The house is wonderful."
    (cut,) = t5.generate(prompt, stop=" ist", return_scores=True)
    assert cut.text == "Das Haus"
    assert cut.score == pytest.approx(t5.score(prompt, [cut.ids])[0].score, abs=1e-4)
    assert t5.generate(prompt, stop=" ist", num_beams=2)[0].text == "Das Haus"


def test_callback_sees_every_token_and_may_end_its_input(gpt):
    steps = []

    def callback(step):
        steps.append(step)
        return step.batch_id == 0 and step.step == 1

    first, second = gpt.generate([STORY, "I"], callback=callback, max_new_tokens=4)
    assert (len(first.ids), first.finish_reason) == (2, "stop")
    seen = [(step.token_id, step.is_last) for step in steps if step.batch_id == 1]
    assert seen == list(zip(second.ids, [False, False, False, True], strict=True))
