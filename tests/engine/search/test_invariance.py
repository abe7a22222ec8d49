"""A row's ids and scores are the same bits whatever else the engine is doing."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from tests.support.reference_checks import (
    assert_matches_reference,
    beam_options,
    engine_options,
    random_inputs,
    run,
    tiny_engine,
)
from tests.support.reference_model import SPECS, TinyModel, tiny_model

GREEDY = {"task": "greedy", "max_new_tokens": 12, "eos_token_id": [2], "return_scores": True}
SEARCHES = {
    "greedy": GREEDY | {"repetition_penalty": 1.3},
    "sample": GREEDY | {"task": "sample", "top_p": 0.95, "num_return_sequences": 3},
    "alternatives": GREEDY | {"task": "alternatives", "num_return_sequences": 3},
    "v2": beam_options("v2", diversity_rate=0.2),
    "transformers": beam_options("transformers", no_repeat_ngram_size=2, num_beams=5),
    "drawn beams": beam_options("glm", deterministic=False, num_beams=3),
}
INPUTS = random_inputs(20, longest=40)


def alone(engine, inputs, options):
    return [run(engine, [item], **options)[0] for item in inputs]


def values(engine, inputs, **options):
    with engine.submit(inputs, engine_options(engine, options)) as job:
        job.wait()
        return [job.take_values(index) for index in range(job.size)]


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("model", SPECS)
def test_any_batch_and_order(model, search):
    engine, options = tiny_engine(model), SEARCHES[search]
    expected = alone(engine, INPUTS, options)
    for size in (2, 7, 20):
        order = np.random.default_rng(size).permutation(len(INPUTS))[:size]
        assert run(engine, [INPUTS[i] for i in order], **options) == [expected[i] for i in order]


@pytest.mark.parametrize("name", ["rotary", "post_norm"])
def test_any_thread_count(name):
    """The model is wide enough for products, attention and the softmax to be split."""
    spec = SPECS[name]
    sizes = {"heads": 6, "kv_heads": 6 if spec.encoder else 2, "head_size": 34, "ffn_size": 603}
    wide = replace(
        spec,
        hidden_size=201,
        embedding_size=201,
        decoder=replace(spec.decoder, vocab_size=9001, **sizes),
        encoder=spec.encoder and replace(spec.encoder, **sizes),
    )
    packed = TinyModel(wide).packed
    inputs = [*INPUTS[:3], Input(list(range(50)) * 3)]
    for options in (SEARCHES["sample"], SEARCHES["transformers"]):
        options = options | {"max_new_tokens": 4}
        expected = alone(Engine(packed, 1), inputs, options)
        for threads in (2, 3):
            assert run(Engine(packed, threads), inputs, **options) == expected


@pytest.mark.parametrize("model", SPECS)
def test_jobs_with_other_options_joining_midway(model):
    engine, inputs = tiny_engine(model), INPUTS[:4]
    jobs = []
    for options in SEARCHES.values():
        jobs.append(engine.submit(inputs, engine_options(engine, options)))
        jobs[-1].advance(each_step=True)
    assert not all(jobs[-2].read(index).done for index in range(len(inputs)))
    for job, options in zip(jobs, SEARCHES.values()):
        job.wait()
        assert [job.read(index) for index in range(job.size)] == alone(engine, inputs, options)


@pytest.mark.parametrize("model", SPECS)
def test_prompts_longer_than_a_chunk(model):
    """Its neighbours move the places where a long prompt is cut into chunks."""
    rng = np.random.default_rng(1)
    long = [Input(rng.integers(53, size=size).tolist()) for size in (1100, 613)]
    engine, options = tiny_engine(model), beam_options("v3", num_beams=2, max_new_tokens=2)
    expected = assert_matches_reference(model, long[1:], **options)
    expected = alone(engine, long[:1], options) + expected
    assert run(engine, [*INPUTS[:5], *long], **options)[5:] == expected


@pytest.mark.parametrize("model", SPECS)
def test_a_token_scores_the_same_in_a_step_and_in_a_prompt(model):
    engine, inputs = tiny_engine(model), INPUTS[:5]
    if SPECS[model].masked_tokens:
        engine = Engine(replace(engine.model, spec=replace(SPECS[model], masked_tokens=())))
    outputs = run(engine, inputs, task="greedy", max_new_tokens=40, return_scores=True)
    stepped = [output.hypotheses[0] for output in outputs]
    targets = [replace(item, prefix=each.ids) for item, each in zip(inputs, stepped)]
    for each, scored in zip(stepped, values(engine, targets, task="score")):
        np.testing.assert_array_equal(np.float32(each.log_probs), scored)


@pytest.mark.parametrize("search", SEARCHES)
@pytest.mark.parametrize("length", [1, 32, 77])
def test_a_static_prompt_is_the_start_of_each_prompt(search, length):
    engine, options = Engine(tiny_model("rotary").packed, 1), SEARCHES[search]
    static = np.random.default_rng(length).integers(53, size=length).tolist()
    joined = [replace(item, tokens=[*static, *item.tokens]) for item in INPUTS[:4]]
    expected = run(engine, joined, **options)
    for _ in ("computed", "reused"):
        assert run(engine, INPUTS[:4], **options, static_prompt=static) == expected


def instruction_sets():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {"generic": set(), "avx2": {"avx2", "fma"}, "avx512": {"avx512f", "avx512bw"}}
    return [name for name, needed in needs.items() if needed <= flags]


def check_this_instruction_set():
    assert tiny_engine("decoder").info()["isa"] == os.environ["FAST_GENERATION_ISA"]
    for model in SPECS:
        for search in ("greedy", "sample", "transformers"):
            options = SEARCHES[search]
            expected = assert_matches_reference(model, INPUTS[:3], **options)
            assert run(tiny_engine(model, 2), INPUTS, **options)[:3] == expected
        test_a_token_scores_the_same_in_a_step_and_in_a_prompt(model)
    assert_matches_reference("decoder", INPUTS[:2], vocabulary=20011, **SEARCHES["sample"])


@pytest.mark.parametrize("isa", instruction_sets())
def test_each_instruction_set_of_this_machine(isa):
    code = f"from {__name__} import check_this_instruction_set as check; check()"
    environment = os.environ | {"FAST_GENERATION_ISA": isa}
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", code], env=environment, cwd=root, check=True)
