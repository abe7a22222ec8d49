"""Tiny models on `cuda:0`, against the NumPy version and the CPU. Needs no Paddle or network."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fast_generation.engine import Engine, Input, selfcheck
from fast_generation.engine.devices import choose_device
from tests.engine.search import test_combinations as drawn
from tests.support import reference_checks
from tests.support.reference_checks import random_inputs, run, tiny_engine
from tests.support.reference_model import SPECIAL_SPECS, SPECS, VOCABULARY, tiny_model


@cache
def on_gpu(name):
    return Engine(tiny_model(name).packed, device=choose_device("cuda"))


def values(engine, inputs, **options):
    with engine.submit(inputs, reference_checks.engine_options(engine, options)) as job:
        job.wait()
        return [job.take_values(index) for index in range(len(inputs))]


def ids(outputs):
    return [[hypothesis.ids for hypothesis in output.hypotheses] for output in outputs]


def test_the_quick_comparison_passes_and_auto_takes_the_gpu():
    assert choose_device("auto") == "cuda:0"
    assert choose_device("auto", draft="int8") == "cpu"
    info = selfcheck.tiny_engine("cuda:0").info()
    assert (info["device"], info["automatic_draft"]) == ("cuda:0", None)


@settings(max_examples=30, derandomize=True, deadline=None, database=None)
@given(
    model=st.sampled_from([*SPECS, *SPECIAL_SPECS]),
    batch=st.lists(drawn.inputs, min_size=1, max_size=2),
    search=st.one_of(drawn.beams(), drawn.greedy, drawn.sampling, drawn.alternatives()),
    constraints=drawn.constraints,
)
def test_random_options_models_and_batches(model, batch, search, constraints):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reference_checks, "tiny_engine", lambda name, *_: on_gpu(name))
        reference_checks.assert_matches_reference(model, batch, **search, **constraints)


@pytest.mark.parametrize("name", ["decoder", "rotary", "windowed", *SPECIAL_SPECS])
def test_logits_of_a_prompt_that_takes_two_passes(name):
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=530).tolist()
    (found,) = values(on_gpu(name), [Input(tokens)], task="forward")
    np.testing.assert_allclose(found, tiny_model(name).logits(tokens).ravel(), atol=2e-4)


def test_the_encoders_output_leaves_the_gpu_and_comes_back():
    model, engine = tiny_model("relative"), on_gpu("relative")
    sources = [[3, 9, 4], list(range(40))]
    states = values(engine, [Input(source) for source in sources], task="encode")
    states = [one.reshape(len(source), -1) for one, source in zip(states, sources)]
    for one, source in zip(states, sources):
        np.testing.assert_allclose(one, model.encode(source), atol=1e-4)
    options = {"task": "greedy", "max_new_tokens": 4}
    from_states = run(engine, [Input(encoder_output=one) for one in states], **options)
    assert ids(from_states) == ids(
        run(tiny_engine("relative"), list(map(Input, sources)), **options)
    )


@pytest.mark.parametrize(
    "options",
    [
        {"task": "sample", "num_return_sequences": 2},
        {"task": "sample", "top_p": 0.8, "temperature": 1.4, "static_prompt": [4, 8, 15] * 6},
        {"task": "sample", "top_k": 5, "top_log_probs": 3},
        {"task": "beam", "beam_rule": "glm", "num_beams": 2, "deterministic": False},
        {"task": "greedy", "draft": "auto"},  # which guesses from repeats in the text
    ],
    ids=str,
)
def test_seeds_and_guesses_give_the_cpus_tokens(options):
    inputs = [Input([7, 8, 9] * 4, seed=3), *random_inputs(1)]
    engines = on_gpu("rotary"), tiny_engine("rotary")
    found, expected = (run(engine, inputs, max_new_tokens=8, **options) for engine in engines)
    assert ids(found) == ids(expected)


def test_threads_share_an_engine_and_a_gpu():
    calls = list(zip(["decoder", "post_norm"] * 2, random_inputs(4)))
    options = {"task": "sample", "max_new_tokens": 5}
    expected = [ids(run(tiny_engine(name), [item], **options)) for name, item in calls]
    engines = {name: on_gpu(name) for name, _ in calls}
    with ThreadPoolExecutor(4) as pool:
        found = pool.map(lambda call: ids(run(engines[call[0]], [call[1]], **options)), calls)
    assert list(found) == expected


def test_refusals():
    with pytest.raises(ValueError, match="device is 'cuda:99', but the last GPU is"):
        choose_device("cuda:99")
    with pytest.raises(ValueError, match="only the CPU has drafts"):
        choose_device("gpu:0", draft="int8")
    with pytest.raises(ValueError, match="only the CPU has drafts"):
        run(on_gpu("decoder"), random_inputs(1), task="greedy", max_new_tokens=2, draft="int8")


def test_embeddings_and_renormalised_beams_agree_with_the_cpu():
    inputs = [Input([5, 6]), Input(embeddings=np.random.default_rng(0).normal(size=(7, 27)))]
    options = reference_checks.beam_options("transformers", num_beams=3, max_new_tokens=6)
    options |= {"renormalize_logits": True, "suppress_tokens": list(range(10, 30))}
    found, expected = (run(e, inputs, **options) for e in (on_gpu("rotary"), tiny_engine("rotary")))
    assert ids(found) == ids(expected)
    for ours, cpus in zip(found, expected):
        assert ours.hypotheses[0].score == pytest.approx(cpus.hypotheses[0].score, abs=1e-4)
