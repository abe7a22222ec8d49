"""`submit`, `with_defaults`, `tokenize`, the progress bar and `LengthWarning`."""

import asyncio
import warnings
from concurrent.futures import CancelledError

import pytest

import fast_generation as fg
from fast_generation.options.layers import Layer
from tests.generator.conftest import GPT, with_settings
from tests.generator.test_async import ENDLESS, assert_nothing_runs, pieces_of

COUNT = "1 2 3 4"


def test_events_join_to_the_results(gpt):
    inputs, options = [COUNT, "a b"], {"do_sample": True, "n": 2, "seed": 1, "max_tokens": 5}
    events, results = list(gpt.submit(inputs, **options)), gpt.generate(inputs, **options)
    for index, result in enumerate(results):
        own = [event for event in events if event.index == index]
        texts = ["".join(e.text for e in own if e.hypothesis == number) for number in (0, 1)]
        assert sorted(texts) == sorted(one.text for one in result.hypotheses)
        assert [event.result for event in own if event.result] == [result] == [own[-1].result]


def test_cancel_ends_a_submission(gpt):
    submission = gpt.submit("a", **ENDLESS)
    submission.step()
    submission.cancel()
    assert submission.done and list(submission) == []
    with pytest.raises(CancelledError):
        list(submission.results())
    assert_nothing_runs(gpt)


def test_a_view_has_its_own_defaults_and_the_same_engine(gpt):
    brief = gpt.with_defaults(max_new_tokens=3)
    assert brief.generate(COUNT)[0].text == " 5 6 7"
    assert brief.generate(COUNT, max_length=1)[0].text == " 5"
    assert len(gpt.generate(COUNT)[0].ids) == 20
    assert brief.stats == gpt.stats
    with pytest.raises(ValueError, match="max_new_tokens is 0"):
        gpt.with_defaults(max_new_tokens=0)


def test_a_view_does_what_the_call_would(gpt):
    options = {"max_length": 6, "include_prompt_in_result": True}
    assert gpt.with_defaults(**options).generate(COUNT) == gpt.generate(COUNT, **options)
    assert gpt.with_defaults(truncate=3).score(COUNT) == gpt.score(COUNT, truncate=3)


def test_errors_name_what_the_caller_wrote(gpt):
    for call, option in (
        (lambda: gpt.generate("a", end_token=10**6), "end_token"),
        (lambda: gpt.score(["a", "b"], [[1], [10**6]]), "targets"),
    ):
        with pytest.raises(ValueError, match=option) as caught:
            call()
        assert caught.value.option == option


def test_each_value_knows_its_layer(tmp_path):
    generator = fg.load(with_settings(GPT, tmp_path, {"do_sample": True, "top_p": 0.5}))
    settings = generator.with_defaults(min_p=0.1).resolve(temperature=2).settings
    assert {name: settings[name][:2] for name in ("top_k", "top_p", "min_p", "temperature")} == {
        "top_k": (50, Layer.LIBRARY),
        "top_p": (0.5, Layer.CHECKPOINT),
        "min_p": (0.1, Layer.DEFAULTS),
        "temperature": (2, Layer.CALL),
    }


def test_min_p_from_a_checkpoint(gpt, tmp_path):
    generator = fg.load(with_settings(GPT, tmp_path, {"do_sample": True, "min_p": 1.0}))
    drawn = gpt.generate("a", do_sample=True, seed=1)
    assert generator.generate("a", seed=1) == gpt.generate("a") != drawn
    assert generator.generate("a", seed=1, min_p=None) == drawn
    assert generator.generate("a", seed=1, min_p=0) == drawn


def test_tokenize_gives_the_ids_that_generate_uses(gpt, t5):
    assert gpt.tokenize("Hello world") == [15496, 995]  # by transformers, as are the next
    assert t5.tokenize("Hello world") == [8774, 296, 1]
    assert t5.detokenize([8774, 296, 1]) == "Hello world"


def test_progress_is_drawn_only_when_asked_for(gpt, capsys):
    inputs = ["a b", "c d", "e f"]
    for call in (
        lambda **extra: gpt.generate(inputs, max_tokens=2, **extra),
        lambda **extra: asyncio.run(gpt.agenerate(inputs, max_tokens=2, **extra)),
        lambda **extra: gpt.score(inputs, **extra),
    ):
        expected = call()
        assert capsys.readouterr() == ("", "")
        assert call(progress=True) == expected
        output, errors = capsys.readouterr()
        assert output == "" and "3/3" in errors
        with pytest.raises(TypeError, match="progress is 'yes'"):
            call(progress="yes")


def warnings_of(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return [warning for warning in caught if warning.category is fg.LengthWarning]


def test_a_default_limit_warns_once_and_at_the_callers_line(gpt):
    async def agenerate():
        await gpt.agenerate(COUNT)

    for call, texts in (
        (lambda: gpt.generate([COUNT, COUNT]), "2 of 2 texts"),
        (lambda: list(gpt.stream(COUNT)), "the text"),
        (lambda: asyncio.run(agenerate()), "the text"),
    ):
        (warning,) = warnings_of(call)
        assert f"limit of 20 new tokens cut {texts}; pass max_new_tokens" in str(warning.message)
        assert warning.filename == __file__
    assert len(warnings_of(lambda: asyncio.run(pieces_of(gpt.astream(COUNT))))) == 1


def test_a_checkpoints_limit_warns(tmp_path):
    generator = fg.load(with_settings(GPT, tmp_path, {"max_length": 8}))
    (warning,) = warnings_of(lambda: generator.generate(COUNT))
    assert "the checkpoint's max_length of 8" in str(warning.message)


def test_a_chosen_limit_or_a_whole_text_does_not_warn(gpt, t5):
    assert not warnings_of(lambda: gpt.generate(COUNT, max_new_tokens=20))
    assert not warnings_of(lambda: gpt.with_defaults(max_new_tokens=20).generate(COUNT))
    assert not warnings_of(lambda: gpt.generate(COUNT, stop="7"))
    assert not warnings_of(lambda: t5.generate("translate English to German: Thank you."))
