"""Bad input is refused by name, and the next call works."""

import _thread
import itertools
import math

import numpy as np
import pytest

import fast_generation as fg
from fast_generation.engine import Job
from tests.generator.conftest import GPT, with_settings

NAN = math.nan
BAD_INPUTS = [
    ([[5, 50257]], "input 0.*50257.*50256"),
    ([[1], [-1]], "input 1.*-1"),
    ([[2**40]], str(2**40)),
    ([[5] * 1025], "1025.*1024"),
    ([[1], []], "input 1 is empty"),
    ([""], "input 0 is empty"),
    ([1, 2], "input 0 is 1.*list of ids"),
    ([[[1, 2]]], r"input 0 is \[\[1, 2\]\].*flat"),
    ([[1.0, 2.0]], r"input 0 is \[1.0, 2.0\]"),
    (np.ones((1, 2), np.float32), r"input 0 is \[1.0, 1.0\]"),
    ([[True]], r"input 0 is \[True\]"),
    (["a", None], "input 1 is None"),
    (["\udcff"], "input 0.*no valid text"),
    ([b"text"], "input 0 is b'text'"),
    (b"text", "inputs is b'text'"),
    (None, "inputs is None"),
    ({"input_ids": [[1]]}, "inputs is {'input_ids'"),
    ([[{"role": "user"}]], r"messages\[0\]"),
    ([[{"role": "user", "content": "a"}]], "chat template"),
]
BAD_OPTIONS = [
    ({"num_beam": 2}, "num_beam=2.*did you mean num_beams"),
    ({"max_new_tokens": 0}, "max_new_tokens is 0"),
    ({"max_length": 0}, "^max_length is 0"),
    ({"max_length": 1025}, "^max_length is 1025"),
    ({"beam_size": 5000}, "^beam_size is 5000"),
    ({"pad_token_id": 0}, "pad_token_id=0.*unpadded"),
    ({"num_beams": 2, "beam_rule": "v1", "length_penalty": 2}, "length_penalty is 2.*'v1'"),
    ({"num_beams": 2, "beam_rule": "opennmt", "length_penalty": 2}, "length_penalty is 2"),
    ({"max_new_tokens": -1}, "max_new_tokens is -1"),
    ({"max_new_tokens": 1025}, "max_new_tokens.*1025.*1024"),
    ({"max_new_tokens": 10**30}, "max_new_tokens is 1"),
    ({"max_new_tokens": 2.5}, "max_new_tokens is 2.5.*integer"),
    ({"max_new_tokens": True}, "max_new_tokens is True"),
    ({"max_length": 3, "max_new_tokens": 3}, "max_length=3 and max_new_tokens=3"),
    ({"min_new_tokens": -1}, "min_new_tokens is -1"),
    ({"do_sample": "yes"}, "do_sample is 'yes'"),
    ({"do_sample": True, "temperature": NAN}, "temperature is nan.*finite"),
    ({"do_sample": True, "temperature": -1}, "temperature is -1"),
    ({"do_sample": True, "top_p": 1.5}, "top_p is 1.5"),
    ({"do_sample": True, "top_k": -2}, "top_k is -2"),
    ({"do_sample": True, "num_beams": 2}, "num_beams=1 to sample"),
    ({"do_sample": True, "return_alternatives": True}, "return_alternatives"),
    ({"do_sample": True, "decode_strategy": "greedy_search"}, "contradicts"),
    ({"temperature": 0.7}, "temperature=0.7.*do_sample=True"),
    ({"length_penalty": 2}, "length_penalty=2.*num_beams"),
    ({"num_beams": 0}, "num_beams is 0"),
    ({"num_beams": 1, "length_penalty": NAN}, "length_penalty is nan"),
    ({"num_beams": 2, "num_return_sequences": 3}, "num_return_sequences is 3"),
    ({"num_beams": 2, "beam_rule": "v4"}, "beam_rule is 'v4'.*v3"),
    ({"num_beams": 2, "early_stopping": "no"}, "early_stopping is 'no'"),
    ({"num_beams": 2, "callback": print}, "callback"),
    ({"num_return_sequences": 2}, "num_return_sequences"),
    ({"decode_strategy": "beam"}, "decode_strategy is 'beam'.*beam_search"),
    ({"repetition_penalty": 0}, "repetition_penalty is 0"),
    ({"eos_token_id": 50257}, "eos_token_id.*50257"),
    ({"bad_words_ids": [5]}, r"bad_words_ids is \[5\]"),
    ({"suppress_sequences": [["no such token"]]}, "suppress_sequences.*no such token"),
    ({"invalid_slices": [(1, 2)]}, "invalid_slices"),
    ({"invalid_slices": [slice(None)]}, "every token"),
    ({"seed": [1, 2]}, "seed has 2 entries for 1"),
    ({"seed": 0.5}, "seed is 0.5"),
    ({"prefix": ["a", "b"]}, "prefix has 2 entries for 1"),
    ({"prefix": [50257]}, "prefix.*50257"),
    ({"stop": ""}, "stop is ''"),
    ({"truncate": -1}, "truncate is -1"),
    ({"title": "a"}, "title='a'.*UNIMO"),
    ({"decoder_start_token_id": 1}, "decoder_start_token_id"),
]


@pytest.fixture(scope="module")
def refuses(gpt):
    before = gpt.generate("Hello", max_new_tokens=2)

    def check(call, pattern):
        with pytest.raises((ValueError, TypeError), match=pattern):
            call()
        assert gpt.generate("Hello", max_new_tokens=2) == before

    return check


@pytest.mark.parametrize(("inputs", "pattern"), BAD_INPUTS)
def test_bad_inputs(gpt, refuses, inputs, pattern):
    refuses(lambda: gpt.generate(inputs), pattern)


@pytest.mark.parametrize(("options", "pattern"), BAD_OPTIONS)
def test_bad_options(gpt, refuses, options, pattern):
    refuses(lambda: gpt.generate("Hello", **options), pattern)


def test_other_methods(gpt, t5, refuses):
    refuses(lambda: gpt.stream("a", max_new_tokens=0), "max_new_tokens is 0")
    refuses(lambda: gpt.stream("a", do_sample=True, num_return_sequences=2), "must be 1")
    refuses(lambda: gpt.chat("Hello"), "messages is 'Hello'")
    refuses(lambda: gpt.score(["a", "b"], ["c"]), "targets has 1 entries for 2")
    refuses(lambda: gpt.score("a", [""]), "target 0 is ''")
    refuses(lambda: gpt.score("a", top_k=2), "top_k=2")
    refuses(lambda: gpt.forward("a", log_probs="yes"), "log_probs is 'yes'")
    refuses(lambda: t5.score("a"), "targets is None")
    refuses(lambda: t5.generate("a", static_prompt="b"), "static_prompt")


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        ({"device": "cuda"}, "device is 'cuda'.*no CUDA"),
        ({"device": "tpu"}, "device is 'tpu'.*'cpu'"),
        ({"draft": "int2"}, "draft is 'int2'.*'int8', 'int4'"),
        ({"precision": "int3"}, "precision.*int3.*float32"),
        ({"precision": None}, "precision is None"),
        ({"threads": 0}, "threads is 0"),
        ({"tokenizer": 3}, "tokenizer is of type int"),
        ({"tokenizer": "/no/such/folder"}, "tokenizer is '/no/such/folder'"),
    ],
)
def test_bad_load_arguments(arguments, pattern):
    with pytest.raises((ValueError, TypeError), match=pattern):
        fg.load(GPT, **arguments)


def test_a_broken_or_absent_tokenizer_is_named(tmp_path):
    with pytest.raises(ValueError, match="holds none"):
        fg.load(GPT, tokenizer=tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(ValueError, match="cannot read the tokenizer"):
        fg.load(GPT, tokenizer=tmp_path)


def test_a_setting_that_the_engine_lacks_is_refused_where_it_matters(gpt, tmp_path):
    generator = fg.load(with_settings(GPT, tmp_path, {"typical_p": 0.1, "epsilon_cutoff": 0.0}))
    sampling = {"do_sample": True, "seed": 1, "max_new_tokens": 3}
    assert generator.generate("a", max_new_tokens=3) == gpt.generate("a", max_new_tokens=3)
    with pytest.raises(ValueError, match=r"checkpoint sets typical_p=0\.1"):
        generator.generate("a", **sampling)
    assert generator.generate("a", typical_p=None, **sampling) == gpt.generate("a", **sampling)


def test_an_empty_batch_is_an_empty_result(gpt, t5):
    assert gpt.generate([]) == t5.generate([], num_beams=2) == gpt.score([]) == t5.forward([]) == []
    with pytest.raises(ValueError, match="num_beams"):
        gpt.generate([], num_beams=0)


def test_ctrl_c_stops_a_long_call_and_frees_it(gpt, monkeypatch):
    advance, calls = Job.advance, itertools.count()
    idle = gpt._engine.info()["cache_bytes"]

    def interrupted(job, **settings):
        if next(calls) == 1:
            _thread.interrupt_main()
        return advance(job, **settings)

    monkeypatch.setattr(Job, "advance", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gpt.generate(["Hello"] * 64, min_new_tokens=1000, max_new_tokens=1000)
    assert gpt._engine.info()["cache_bytes"] == idle
    assert len(gpt.generate("Hello", max_new_tokens=2)[0].ids) == 2
