"""Bad input raises an error that names it, and the next call works."""

import os
import signal
import threading

import numpy as np
import paddle
import pytest

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import PAD, POSITIONS, VOCAB
from tests.wrappers.harness import (
    BEAM,
    GREEDY,
    KINDS,
    ROWS,
    SAMPLE,
    generate,
    inputs,
    wrap,
    wrapper,
)

NAN = float("nan")
PLAIN = dict.fromkeys(["token_type_ids", "position_ids", "attention_mask"])
BAD = [
    ({"input_ids": [[5, VOCAB]]}, f"{VOCAB}"),
    ({"input_ids": [[5, -3, 6]]}, "-3"),
    ({"input_ids": [[5, 2**32 + 6]]}, f"{2**32 + 6}"),
    ({"input_ids": [[5, 6], [PAD, PAD]]}, "empty|no token|padding"),
    ({"input_ids": np.zeros((2, 0), np.int64)}, "empty|no token"),
    ({"input_ids": [5, 6]}, r"input_ids.*\[2\]"),
    ({"input_ids": [[[5, 6]]]}, "input_ids"),
    ({"input_ids": [[5.0, 6.0]]}, "input_ids.*float"),
    ({"input_ids": [[5, 6], [7]]}, "input_ids"),
    ({"input_ids": "hello"}, "input_ids.*hello"),
    ({"input_ids": None}, "input_ids"),
    ({"seq_len": [3]}, "seq_len.*3"),
    ({"seq_len": [0]}, "seq_len|empty"),
    ({"seq_len": [2, 2]}, "seq_len"),
    ({"attention_mask": [[1, 1, 1]]}, "attention_mask"),
    ({"input_ids": [[5, 6, 7]], "attention_mask": [[1, 0, 1]]}, "attention_mask"),
    ({"max_length": 0}, "max_(length|new_tokens).*0"),
    ({"max_length": 2.5}, "max_length.*2.5"),
    ({"max_new_tokens": 3}, "max_length.*max_new_tokens|max_new_tokens.*max_length"),
    ({"min_length": -1}, "min_(length|new_tokens).*-1"),
    ({"eos_token_id": VOCAB}, f"eos_token_id.*{VOCAB}"),
    ({"forced_eos_token_id": VOCAB}, f"forced_eos_token_id.*{VOCAB}"),
    ({"pad_token_id": "pad"}, "pad_token_id.*pad"),
    ({"forced_bos_token_id": np.ones((1, 2), int)}, "forced_bos_token_id"),
    ({"num_return_sequences": 0}, "num_return_sequences.*0"),
    ({"decode_strategy": "best"}, "decode_strategy.*best"),
    ({"top_q": 0.5}, "top_q"),
    ({"prefix": "text"}, "prefix.*text"),
    ({"prefix": [5, -1, 6]}, "prefix.*-1"),
    ({"prefix": [VOCAB]}, f"prefix.*{VOCAB}|{VOCAB}.*prefix"),
    ({"stop": ["."]}, "stop"),
    ({"truncate": -1}, "truncate is -1"),
    ({"callback": print}, "callback"),
    ({"include_prompt_in_result": True}, "include_prompt_in_result"),
    ({"return_end_token": False}, "return_end_token"),
    (SAMPLE | {"temperature": NAN}, "temperature.*nan"),
    (SAMPLE | {"temperature": -1}, "temperature.*-1"),
    (SAMPLE | {"top_p": 1.5}, "top_p.*1.5"),
    (SAMPLE | {"top_k": -2}, "top_k.*-2"),
    (SAMPLE | {"seed": 1.5}, "seed.*1.5"),
    (SAMPLE | {"seed": [1, 2]}, "seed"),
    (BEAM | {"num_beams": 0}, "num_beams.*0"),
    (BEAM | {"length_penalty": NAN}, "length_penalty.*nan"),
    (BEAM | {"beam_rule": "v9"}, "beam_rule.*v9"),
]


@pytest.mark.parametrize(("keywords", "message"), BAD)
def test_a_bad_call_is_refused_by_name(keywords, message):
    for name in KINDS:
        before = generate(name, **GREEDY)
        with pytest.raises((ValueError, TypeError), match=message):
            wrapper(name)(**{"input_ids": [[5, 6]]} | PLAIN | GREEDY | keywords)
        assert generate(name, **GREEDY) == before


@pytest.mark.parametrize("name", ["gpt", "bart", "unimo"])
def test_the_position_table_refuses_a_given_length_and_lowers_the_default(name):
    with pytest.raises(ValueError, match=str(POSITIONS)):
        generate(name, [[5] * (POSITIONS + 1)], **GREEDY)
    default = 128 if name == "unimo" else 256
    with pytest.raises(ValueError, match=f"{default}.*{POSITIONS}|{POSITIONS}.*{default}"):
        generate(name, **GREEDY | {"max_length": default})
    if name != "bart":
        (ids,) = generate(name, [[5] * 90], decode_strategy="greedy_search", min_length=50)
        assert len(ids) in (POSITIONS - 90, POSITIONS - 89)  # the last token needs no position


@pytest.mark.parametrize("name", KINDS)
@pytest.mark.parametrize("search", [GREEDY, SAMPLE, BEAM])
def test_an_empty_batch_gives_an_empty_result(name, search):
    empty = {key: value.numpy()[:0] for key, value in inputs(tiny.shared(name), ROWS).items()}
    ids, scores = wrapper(name)(**empty, **search, return_scores=True)
    assert ids.shape[1:] == scores.shape == ([0, 6] if search is BEAM else [0])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"precision": "float8"}, "precision.*float8"),
        ({"precision": "float32", "use_fp16_decoding": True}, "use_fp16_decoding.*float32"),
        ({"threads": 0}, "threads.*0"),
        ({"device": "cpu:1"}, "device"),
        ({"trans_out": "yes"}, "trans_out"),
    ],
)
def test_a_bad_constructor_argument_takes_no_weights(keywords, message):
    model = tiny.shared("unimo")
    with pytest.raises((ValueError, TypeError), match=message):
        wrap("unimo", model, take_weights=True, **keywords)
    assert all(parameter._is_initialized() for parameter in model.parameters())


@pytest.mark.parametrize("model", ["gpt2", None, paddle.nn.Linear(2, 2), "bart"])
def test_another_kind_of_model_is_refused(model):
    with pytest.raises(
        TypeError, match=r"model is a .*FasterT5 needs .*T5ForConditionalGeneration"
    ):
        fg.FasterT5(tiny.shared(model) if model == "bart" else model)


def test_ctrl_c_stops_a_long_call():
    """Left alone, this call would run for hours."""
    fast, before = wrapper("t5"), generate("t5", **GREEDY)
    endless = {"max_length": 30_000, "min_length": 30_000, "num_return_sequences": 64}
    timer = threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            fast([ROWS[0]], **endless)
    finally:
        timer.cancel()
    assert generate("t5", **GREEDY) == before
