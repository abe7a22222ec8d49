"""The loop over live requests: what it computes, what it keeps, and who may drive it."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from tests.support.reference_checks import beam_options, engine_options, random_inputs, run
from tests.support.reference_model import SPECS, START_TOKEN, tiny_model
from tests.support.reference_processors import log_softmax

GREEDY = {"task": "greedy", "max_new_tokens": 200}


def new_engine(name="decoder", threads=1, prefix_cache=0):
    return Engine(replace(tiny_model(name).packed, prefix_cache=prefix_cache), threads)


def tokens_computed(engine, inputs, **options):
    before = engine.info()["tokens_computed"]
    run(engine, inputs, **options)
    return engine.info()["tokens_computed"] - before


def cache_after(engine, steps, inputs, **options):
    with engine.submit(inputs, options) as job:
        for _ in range(steps):
            assert not job.advance(each_step=True)
        return engine.info()["cache_bytes"]


def test_finished_rows_leave_the_batch():
    inputs = [replace(item, max_new_tokens=10) for item in random_inputs(15)] + [Input([4, 4])]
    prompts = sum(len(item.tokens) for item in inputs)
    # The last token of a row is never fed back.
    assert tokens_computed(new_engine(), inputs, **GREEDY) == prompts + 15 * 9 + 199


def test_samples_leave_one_by_one_and_share_their_prompt():
    engine, prompt = new_engine(), list(range(10, 40))
    options = GREEDY | {"task": "sample", "num_return_sequences": 12, "eos_token_id": [2]}
    (output,) = run(engine, [Input(prompt)], **options)
    lengths = [len(sample.ids) for sample in output.hypotheses]
    assert len(set(lengths)) > 3
    assert engine.info()["tokens_computed"] == len(prompt) + sum(lengths) - len(lengths)


def test_an_input_whose_beams_have_ended_leaves_the_batch():
    engine, inputs, options = new_engine(), random_inputs(6), beam_options("v3", max_new_tokens=60)
    each = [tokens_computed(engine, [item], **options) for item in inputs]
    assert max(each) < 4 * 59
    assert tokens_computed(engine, inputs, **options) == sum(each)


def test_a_static_prompt_is_computed_once():
    engine, inputs = new_engine(prefix_cache=None), [Input([7, 8]), Input([9])]
    options = {"task": "greedy", "max_new_tokens": 1, "static_prompt": list(range(50))}
    assert tokens_computed(engine, inputs, **options) == 50 + 3
    assert tokens_computed(engine, [Input([5, 8]), Input([4])], **options) == 3


def test_the_cache_follows_the_tokens_that_exist():
    engine, inputs = new_engine(), [Input([3, 4, 5])]
    early = cache_after(engine, 5, inputs, **GREEDY | {"max_new_tokens": 10})
    assert 0 < early == cache_after(engine, 5, inputs, **GREEDY | {"max_new_tokens": 2000})
    late = cache_after(engine, 1000, inputs, **GREEDY | {"max_new_tokens": 2000})
    later = cache_after(engine, 1500, inputs, **GREEDY | {"max_new_tokens": 2000})
    assert early < late / 10
    assert later == pytest.approx(1.5 * late, rel=0.1)
    assert engine.info()["cache_bytes"] == 0


def test_beams_do_not_copy_their_prompt():
    engine, inputs = new_engine(), [Input(list(range(50)) * 8)]
    one = cache_after(engine, 6, inputs, **GREEDY)
    eight = cache_after(engine, 6, inputs, **beam_options("v3", num_beams=8, eos_token_id=[]))
    assert eight < 1.75 * one


@pytest.mark.parametrize("options", [GREEDY, beam_options("v1", eos_token_id=[])], ids=str)
def test_cancelling_one_input_spares_the_others(options):
    engine, inputs = new_engine(), random_inputs(3)
    expected = run(engine, inputs, **options)
    with engine.submit(inputs, options) as job:
        for _ in range(4):
            job.advance(each_step=True)
        job.cancel(1)
        job.wait()
        assert [job.read(0), job.read(2)] == [expected[0], expected[2]]
        assert job.read(1).done
        if options is GREEDY:
            assert job.read(1).hypotheses[0].ids == expected[1].hypotheses[0].ids[:4]
    assert engine.info()["cache_bytes"] == 0


def test_a_closed_job_is_computed_no_further():
    engine = new_engine()
    with engine.submit(random_inputs(3), GREEDY) as job:
        job.advance(each_step=True)
    assert tokens_computed(engine, [Input([3])], **GREEDY) == 200
    assert engine.info()["cache_bytes"] == 0


def test_many_threads_share_engines():
    engines = [new_engine("decoder", 2), new_engine("relative", 2)]
    searches = [GREEDY | {"task": "sample", "max_new_tokens": 30}, beam_options("transformers")]
    calls = [(engines[i % 2], random_inputs(3, seed=i), searches[i // 2 % 2]) for i in range(24)]

    def call(arguments):
        engine, inputs, options = arguments
        return run(engine, inputs, **options)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(call, calls)) == [call(arguments) for arguments in calls]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_generates():
    engine = Engine(tiny_model("decoder", 20011).packed, 2)
    inputs, options = random_inputs(8), beam_options("v3")
    expected = run(engine, inputs, **options)

    def child():
        assert run(engine, inputs, **options) == expected

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    process.kill()
    assert process.exitcode == 0
    assert run(engine, inputs, **options) == expected


@pytest.mark.parametrize("name", [name for name in SPECS if name != "prefix_lm"])
def test_forward_and_score(name):
    model, engine = tiny_model(name), new_engine(name)
    tokens, target = [9, 2, 30, 0, 17], [4, 2, 51]
    memory = model.encode(tokens) if model.spec.encoder else None
    prompt = [START_TOKEN] if model.spec.encoder else tokens
    logits = model.logits([*prompt, *target[:-1]], memory)[-len(target) :]
    log_probs = np.apply_along_axis(log_softmax, 1, logits)
    for options, expected in [
        ({"task": "forward"}, logits),
        ({"task": "forward", "log_probs": True}, log_probs),
        ({"task": "score"}, log_probs[range(len(target)), target]),
    ]:
        with engine.submit([Input(tokens, prefix=target)], engine_options(engine, options)) as job:
            job.wait()
            np.testing.assert_allclose(job.take_values(0), expected.ravel(), atol=1e-4)


def test_step_moves_every_job():
    engine, inputs = new_engine(), random_inputs(2)
    assert not engine.step()
    assert engine.info()["passes"] == 0
    with engine.submit(inputs[:1], GREEDY) as first, engine.submit(inputs[1:], GREEDY) as second:
        for _ in range(3):
            assert engine.step()
        grown = [job.read(0).hypotheses[0].ids for job in (first, second)]
    assert grown == [output.hypotheses[0].ids[:3] for output in run(engine, inputs, **GREEDY)]


def test_step_until_news_returns_when_an_input_starts_or_ends():
    engine, inputs = new_engine(), [Input([3], max_new_tokens=5), Input([4], max_new_tokens=9)]
    seen = []
    with engine.submit(inputs, GREEDY) as job:
        while engine.step(until_news=True):
            seen.append(len(job.read(1).hypotheses[0].ids))
        assert job.read(1).done
    assert engine.inputs_ended == 2
    assert {1, 5} <= set(seen)  # and others, if the machine stalls


@pytest.mark.parametrize("count", [0, 3, 20])
@pytest.mark.parametrize("name", ["decoder", "relative"])
@pytest.mark.parametrize(
    "search",
    [
        {"task": "greedy", "repetition_penalty": 3, "no_repeat_ngram_size": 1, "draft": "int8"},
        {"task": "sample", "temperature": 2, "repetition_penalty": 1.5, "num_return_sequences": 3},
    ],
    ids=["greedy", "sample"],
)
def test_top_log_probs_are_the_models_own(name, search, count):
    model, engine, item = tiny_model(name), new_engine(name), Input([9, 2, 30], prefix=[7, 8])
    options = search | {"max_new_tokens": 12, "forced_eos_token_id": 5, "return_scores": True}
    (plain,) = run(engine, [item], **options)
    (output,) = run(engine, [item], **options, top_log_probs=count)
    assert [replace(state, top_log_probs=[]) for state in output.hypotheses] == plain.hypotheses
    problem = model.problem(item.tokens)
    for state in output.hypotheses:
        for step, (token, top) in enumerate(zip(state.ids, state.top_log_probs, strict=True)):
            expected = log_softmax(problem["next_logits"]([*problem["prompt"], *state.ids[:step]]))
            best = np.argsort(-expected)[:count]
            assert top.chosen == pytest.approx(expected[token], abs=1e-4)
            assert [token for token, _ in top.best] == list(best)
            assert [value for _, value in top.best] == pytest.approx(expected[best], abs=1e-4)
