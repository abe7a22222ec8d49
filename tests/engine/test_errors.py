"""The engine's refusals say in fields which option and input are at fault."""

import functools

import numpy as np
import pytest

from fast_generation.engine import Input, library, selfcheck
from fast_generation.engine.binding import check_draft, thread_count
from fast_generation.engine.devices import choose_device
from fast_generation.engine.packing import Packer, check_precision
from fast_generation.errors import InputName, InvalidTypeError, InvalidValueError, OptionName

GREEDY = {"task": "greedy", "max_new_tokens": 4}


@functools.cache
def engine():
    """It has 150 ids and 100 positions."""
    return selfcheck.tiny_engine("cpu")


def refusal(inputs=(), **options):
    with pytest.raises((InvalidValueError, InvalidTypeError)) as caught:
        engine().run([Input([1]), *inputs], GREEDY | options)
    return caught.value


def options_in(error):
    return [part.name for part in error.parts if isinstance(part, OptionName)]


def test_a_long_input_is_named_with_its_lead():
    error = refusal([Input([1] * 101)])
    assert error.parts == [
        InputName(1, "input", lead="input_ids of "),
        " has 101 tokens, but the model has 100 positions; shorten it",
    ]
    assert (error.option, error.index, error.code) == (None, 1, "context_length_exceeded")


def test_a_length_limit_is_named_with_its_aside():
    error = refusal([Input([1] * 99)])
    assert error.parts == [
        OptionName("max_new_tokens", " (max_length)"),
        " is 4, but the model has 100 positions and ",
        InputName(1),
        " takes 99; at most 2 new tokens fit",
    ]
    assert (error.option, error.index) == ("max_new_tokens", 1)
    assert error.code == "context_length_exceeded"


@pytest.mark.parametrize(
    ("options", "mentioned", "code"),
    [
        ({"top_p": 2}, ["top_p"], "invalid_value"),
        ({"top_k": "many"}, ["top_k"], "invalid_type"),
        ({"beam_rule": "é"}, ["beam_rule"], "invalid_value"),
        ({"bad_words_ids": [[150]]}, ["bad_words_ids"], "invalid_value"),
        ({"eos_token_id": [1] * 257}, ["eos_token_id"], "limit_exceeded"),
        ({"static_prompt": [1] * 100}, ["static_prompt"], "context_length_exceeded"),
        ({"draft": "float16"}, ["draft"], "invalid_value"),
        (
            {"task": "beam", "num_beams": 3, "num_beam_groups": 2},
            ["num_beam_groups", "num_beams"],
            "invalid_value",
        ),
        ({"task": "beam", "patience": 2}, ["patience", "beam_rule", "beam_rule"], "invalid_value"),
    ],
)
def test_every_mention_of_an_option_is_marked(options, mentioned, code):
    error = refusal(**options)
    assert (options_in(error), error.option, error.code) == (mentioned, mentioned[0], code)
    assert isinstance(error, TypeError if code == "invalid_type" else ValueError)


@pytest.mark.parametrize(
    ("row", "option"),
    [
        (Input([1], prefix=[150]), "prefix"),
        (Input([1], prefix=[2**31]), "prefix"),
        (Input([1], positions=[0, 1]), "position_ids"),
        (Input([1], max_new_tokens=2**31), "max_new_tokens"),
        (Input([1], encoder_output=np.zeros((1, 3), np.float32)), "encoder_output"),
        (Input([2**31]), None),
    ],
)
def test_a_part_of_an_input_names_the_argument_and_the_input(row, option):
    error = refusal([row])
    assert (error.option, error.index) == (option, 1)


def test_an_error_while_running_has_the_index_that_its_message_lacks():
    rows = [Input([1]), Input([1], min_new_tokens=4)]
    options = GREEDY | {"eos_token_id": [0], "invalid_slices": [[1, 150]]}
    with engine().submit(rows, options) as job:
        job.wait()
        assert job.read(0).hypotheses[0].ids == [0]
        with pytest.raises(InvalidValueError, match=r"^every token is banned") as caught:
            job.read(1)
    assert caught.value.index == 1
    assert not any(isinstance(part, InputName) for part in caught.value.parts)
    assert refusal(top_p=2).index is None


@pytest.mark.parametrize(
    ("call", "option", "kind"),
    [
        (lambda: thread_count(0), "threads", InvalidValueError),
        (lambda: thread_count("2"), "threads", InvalidTypeError),
        (lambda: check_draft("int8", "int8"), "draft", InvalidValueError),
        (lambda: choose_device("tpu"), "device", InvalidValueError),
        (lambda: choose_device("cuda:999"), "device", InvalidValueError),
        (lambda: check_precision("int3"), "precision", InvalidValueError),
        (lambda: check_precision(8), "precision", InvalidTypeError),
    ],
)
def test_arguments_of_loading_are_named(call, option, kind):
    with pytest.raises(kind, match=f"^{option} is ") as caught:
        call()
    assert caught.value.option == option


def test_a_tensor_is_refused_under_the_name_that_its_user_knows():
    with pytest.raises(ValueError, match=r"^lm_head holds a weight .* too large for float16"):
        Packer("float16").matrix("ffn.down.weight", np.full((2, 2), 1e9), shown="lm_head")


def refuse_as_the_op_does(options=b'{"task": "greedy", "top_k": "many"}'):
    assert library.load().fg_batch_ranks(options, b"{}", None, None)
    raise ValueError("Paddle's text")


def test_engine_errors_replaces_the_error_and_keeps_its_class():
    with pytest.raises(InvalidValueError, match=r"^top_k is") as caught, library.engine_errors():
        refuse_as_the_op_does()
    assert (caught.value.option, caught.value.code) == ("top_k", "invalid_type")


def test_engine_errors_leaves_other_errors_alone():
    with pytest.raises(ValueError, match="Paddle's text"):
        refuse_as_the_op_does()  # before the block
    with pytest.raises(ValueError, match=r"^unrelated$"), library.engine_errors():
        raise ValueError("unrelated")


def test_engine_errors_ignores_a_refusal_that_was_handled_in_the_block():
    def fail_after_a_refusal():
        refusal(top_p=2)
        raise ValueError("unrelated")

    with pytest.raises(ValueError, match=r"^unrelated$"), library.engine_errors():
        fail_after_a_refusal()


@pytest.mark.parametrize(
    ("inputs", "option", "row"),
    [
        ({"input_ids": [[1, 2], [1, 150]]}, None, InputName(1, "row", "input_ids of ")),
        ({"input_ids": [[1, 2], [1, 2]], "seq_len": [2, 3]}, "seq_len", InputName(1, "row")),
        ({"input_ids": [[1, 2]], "attention_mask": [[1, 2]]}, "attention_mask", None),
    ],
)
def test_the_op_refuses_a_padded_batch_with_fields(inputs, option, row):
    paddle_op = pytest.importorskip("fast_generation.wrappers.paddle_op")
    model = paddle_op.FusedModel(engine().model)
    with pytest.raises(InvalidValueError) as caught, library.engine_errors():
        model(GREEDY, {}, **inputs)
    assert (caught.value.option, caught.value.index) == (option, row and row.index)
    assert row is None or row in caught.value.parts
