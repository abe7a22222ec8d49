"""The prefix cache saves work, and changes no bit of any result."""

import random
from dataclasses import replace

import numpy as np
import pytest

from fast_generation.engine import Engine, Input
from tests.engine.cache.support import new_engine, tokens
from tests.engine.precision.models import counting_passes, forward
from tests.runtime.support import in_new_process
from tests.support.reference_checks import beam_options, engine_options, run
from tests.support.reference_model import SPECS, TinyModel

GREEDY = {"task": "greedy", "max_new_tokens": 5, "return_scores": True}
PAGE_BYTES = 2 * 2 * 2 * 16 * 16 * 4  # of "rotary": layers, heads, keys and values, 16 x 16 floats


def hits(engine, *prompts, **options):
    inputs = [prompt if isinstance(prompt, Input) else Input(prompt) for prompt in prompts]
    return [output.cached_tokens for output in run(engine, inputs, **GREEDY | options)]


@pytest.mark.parametrize("common", [1, 15, 16, 17, 40])
def test_a_hit_is_the_common_start_and_is_not_computed(common):
    engine, first = new_engine(), tokens(50)
    second = [*first[:common], 3, 4]
    assert hits(engine, first) == [0]
    found, _, computed = counting_passes(engine, lambda: hits(engine, second))
    assert (found, computed) == ([common], 2 + 4)


def test_the_last_token_of_a_known_prompt_is_computed_again():
    engine = new_engine()
    assert hits(engine, tokens(32)) + hits(engine, tokens(32)) == [0, 31]


@pytest.mark.parametrize(
    "options",
    [{}, {"task": "sample", "num_return_sequences": 4, "eos_token_id": list(range(5))}],
    ids=["greedy", "samples"],
)
def test_generated_tokens_are_kept(options):
    engine, prompt = new_engine(), tokens(20)
    (output,) = run(engine, [Input(prompt, seed=2)], **GREEDY | {"max_new_tokens": 30} | options)
    assert not options or len({len(one.ids) for one in output.hypotheses}) > 1
    for one in output.hypotheses:  # its last token was never fed to the model
        assert hits(engine, [*prompt, *one.ids, 9, 9])[0] >= 20 + len(one.ids) - 1


def test_a_cancelled_request_leaves_its_tokens():
    engine, prompt = new_engine(), tokens(20)
    with engine.submit([Input(prompt)], GREEDY | {"max_new_tokens": 100}) as job:
        for _ in range(7):
            engine.step()
        ids = job.read(0).hypotheses[0].ids
    assert hits(engine, [*prompt, *ids, 9]) == [26]


@pytest.mark.parametrize("length", [40, 1200])
def test_requests_that_arrive_together_compute_their_prefix_once(length):
    engine = new_engine()
    prompts = [[*tokens(length), last] for last in range(6)]
    found, _, computed = counting_passes(engine, lambda: hits(engine, *prompts, max_new_tokens=1))
    assert (found, computed) == ([0] + [length] * 5, length + 6)


def test_salts_share_nothing():
    engine = new_engine()
    salts = [None, "a", "b", "a", "é", None, "ab"]
    assert [hits(engine, tokens(9), cache_salt=salt)[0] for salt in salts] == [0, 0, 0, 8, 0, 8, 0]
    with pytest.raises(ValueError, match="cache_salt takes 1025 bytes"):
        hits(engine, tokens(9), cache_salt="a" * 1025)


def test_a_size_of_zero_is_off():
    engine = new_engine(prefix_cache=0)
    assert hits(engine, tokens(40), tokens(40)) + hits(engine, tokens(40)) == [0, 0, 0]
    assert engine.info()["prefix_cache_bytes"] == engine.info()["cache_bytes"] == 0


def test_the_least_recently_used_goes_first():
    engine = new_engine(prefix_cache=5 * PAGE_BYTES)
    a, b, c = ([start, *tokens(31)] for start in range(3))
    order = [a, b, a, c, a, b]
    assert [hits(engine, p, max_new_tokens=1)[0] for p in order] == [0, 0, 31, 0, 31, 0]
    assert engine.info()["prefix_cache_bytes"] == 4 * PAGE_BYTES


def test_a_prompt_larger_than_the_cache_keeps_its_start():
    engine = new_engine(prefix_cache=4 * PAGE_BYTES)
    assert hits(engine, tokens(200)) + hits(engine, tokens(200)) == [0, 48]


def test_an_identical_source_is_encoded_once():
    engine, source = new_engine("relative"), tokens(40)
    assert hits(engine, source, source[:-1], source) == [0, 0, 40]
    found, _, computed = counting_passes(engine, lambda: hits(engine, source))
    assert (found, computed) == ([40], 5)
    assert hits(engine, [*source[:-1], 3]) + hits(engine, source, cache_salt="a") == [0, 0]


def test_tokens_that_see_each_other_must_all_match():
    engine, prompt = new_engine("prefix_lm"), tokens(40)
    assert hits(engine, prompt, [*prompt[:30], 9], [*prompt[:-1], 9]) == [0, 0, 39]
    assert hits(engine, Input(prompt, bidirectional=20)) == [0]
    assert hits(engine, Input([*prompt[:30], 3, 3], bidirectional=20)) == [30]


@pytest.mark.parametrize("field", ["positions", "types", "roles"])
def test_positions_types_and_roles_must_match(field):
    spec = SPECS["decoder"]
    model = TinyModel(spec).packed
    table = np.ones((2, spec.hidden_size), np.float32).view(np.uint8).ravel()
    model = replace(
        model,
        spec=replace(spec, decoder=replace(spec.decoder, types=2, roles=2)),
        buffers=[*model.buffers, table],
        tensors=model.tensors
        | dict.fromkeys(["decoder.types", "decoder.roles"], len(model.buffers)),
    )
    engine = Engine(model, 1)
    first, second = (Input(tokens(30), **{field: [0] * n + [1] * (30 - n)}) for n in (30, 18))
    assert hits(engine, first) + hits(engine, second) == [0, 18]


def test_scoring_computes_every_position_that_it_reports():
    engine, fresh = new_engine(), new_engine(prefix_cache=0)
    hits(engine, tokens(40))
    for item, expected in ((Input(tokens(40)), 40), (Input(tokens(40), prefix=[3, 4, 5]), 3)):
        logits, _, computed = counting_passes(engine, lambda item=item: forward(engine, item))
        assert computed == expected == len(logits)
        assert np.array_equal(logits, forward(fresh, item))


SEARCHES = [
    GREEDY | {"max_new_tokens": 20},
    GREEDY | {"max_new_tokens": 20, "draft": "auto", "cache_salt": "other"},
    GREEDY | {"task": "sample", "num_return_sequences": 3, "eos_token_id": [2, 5, 9]},
    {"task": "alternatives", "num_return_sequences": 2, "max_new_tokens": 6, "return_scores": True},
    beam_options("transformers", max_new_tokens=20),
]


@pytest.mark.parametrize(
    ("name", "precision", "cache_precision", "pages"),
    [
        ("rotary", "float32", "float32", 12),
        ("rotary", "int8", "int8", 6),
        ("rotary", "float16", "float16", 1000),
        ("decoder", "int4", "bfloat16", 25),
        ("windowed", "int8", "int8", 12),
        ("long_rope", "float32", "float16", 1000),
        ("prefixed", "int8", "int8", 12),
        ("relative", "int8", "int8", 8),
        ("prefix_lm", "float32", "float32", 25),
    ],
)
def test_a_random_mix_equals_an_engine_without_the_cache(name, precision, cache_precision, pages):
    """Prompts continue, cut or repeat earlier ones, and jobs overlap or are cancelled."""
    dice, settings = random.Random(pages), {"cache_precision": cache_precision}
    cached = new_engine(name, precision, 2, prefix_cache=pages * PAGE_BYTES, **settings)
    plain = new_engine(name, precision, prefix_cache=0, **settings)
    texts, running, counts = [tokens(45)], [], []

    def new_input():
        text = dice.choice(texts[-6:])
        text = dice.choice([text, text, text[: dice.randint(1, len(text))]])[:300]
        text = text + tokens(dice.choice([0, 0, 0, 1, 20]), dice.randrange(99))
        guess = dice.choice([[], tokens(12), text[:12]])
        texts.append(text)
        return Input(text, seed=dice.randrange(4), prediction=guess)

    def check(job, inputs, options):
        with job:
            job.wait()
            for index, item in enumerate(inputs):
                output = job.read(index)
                assert [output] == run(plain, [replace(item, prediction=())], **options)
                counts.append(output.cached_tokens)
                texts.append(item.tokens + output.hypotheses[0].ids)

    for _ in range(90):
        inputs, options = [new_input() for _ in range(dice.randint(1, 3))], dice.choice(SEARCHES)
        running.append((cached.submit(inputs, engine_options(cached, options)), inputs, options))
        for _ in range(dice.randrange(4)):
            cached.step()
        if dice.random() < 0.2:
            running.pop(dice.randrange(len(running)))[0].close()
        while len(running) > dice.randrange(3):
            check(*running.pop(0))
        assert cached.info()["prefix_cache_bytes"] <= pages * PAGE_BYTES
    while running:
        check(*running.pop())
    assert counts.count(0) > 0 and sum(count > 0 for count in counts) > 15
    assert cached.info()["cache_bytes"] == 0


def test_live_requests_win_memory_from_it():
    in_new_process("""
        from fast_generation.engine import Input
        from tests.engine.cache.support import new_engine, tokens
        from tests.support.reference_checks import beam_options, run

        engine, plain = new_engine(prefix_cache=2**30), new_engine(prefix_cache=0)
        jobs = [[Input(tokens(1000, seed)), Input(tokens(990, seed))] for seed in range(60)]
        options = beam_options("transformers", num_beams=2, max_new_tokens=4)
        expected = [run(plain, inputs, **options) for inputs in jobs]
        with room_for(8):  # the jobs' pages take 45 MB
            assert [run(engine, inputs, **options) for inputs in jobs] == expected
        assert engine.info()["prefix_cache_bytes"] < 16e6
    """)
