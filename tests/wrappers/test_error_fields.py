"""A wrapper's refusal says in its fields which argument and input are at fault, and why."""

import paddle
import pytest

import fast_generation as fg
from fast_generation.errors import InvalidTypeError, InvalidValueError
from tests.support import tiny_folder
from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import TRANSFORMER_ARGUMENTS, VOCAB
from tests.wrappers.harness import GREEDY, wrap, wrapper

IDS = [[5, 6], [7, 8]]


def fields_of(call, kind=InvalidValueError):
    with pytest.raises(kind) as caught:
        call()
    return caught.value.option, caught.value.index, caught.value.code


def translator(**keywords):
    return fg.FasterTransformer(**TRANSFORMER_ARGUMENTS | keywords)


def generator(**keywords):
    return fg.TransformerGenerator(*list(TRANSFORMER_ARGUMENTS.values())[:10], **keywords)


@pytest.mark.parametrize(
    ("call", "option", "code"),
    [
        (lambda: wrap("gpt", precision="float8"), "precision", "invalid_value"),
        (
            lambda: wrap("gpt", use_fp16_decoding=True, precision="int8"),
            "use_fp16_decoding",
            "conflicting_options",
        ),
        (
            lambda: wrap("gpt", tiny.build("gpt"), take_weights=True).refresh(),
            "take_weights",
            "conflicting_options",
        ),
        (lambda: wrapper("gpt")(IDS, max_length=0), "max_length", "invalid_value"),
        (lambda: wrapper("gpt")(IDS, stop="."), "stop", "not_applicable"),
        (lambda: translator(decoding_strategy="best"), "decoding_strategy", "invalid_value"),
        (
            lambda: translator(enable_fast_encoder=True, use_fp16_encoder=True),
            "use_fp16_encoder",
            "conflicting_options",
        ),
        (lambda: translator().load(), "init_from_params", "invalid_value"),
        (lambda: translator().load(__file__), "init_from_params", "invalid_source"),
        (lambda: translator().load(state_dict={}), "state_dict", "invalid_source"),
        (lambda: generator().load(), "path", "invalid_value"),
        (lambda: generator(beam_search_version="v9"), "beam_search_version", "invalid_value"),
        (lambda: generator(use_ft=False, threads=2), "threads", "not_applicable"),
        (lambda: fg.enable_ft_para(2), "tensor_para_size", "invalid_value"),
        (lambda: fg.enable_ft_para(1, 1, 0), "layer_para_batch_size", "invalid_value"),
        (lambda: fg.load_paddle(tiny.shared("gpt")), "source", "invalid_source"),
    ],
)
def test_a_bad_value(call, option, code):
    assert fields_of(call) == (option, None, code)


@pytest.mark.parametrize(
    ("call", "option", "code"),
    [
        (lambda: fg.FasterT5(tiny.shared("gpt")), "model", "invalid_type"),
        (lambda: fg.accelerate("gpt2"), "model", "invalid_type"),
        (lambda: fg.load_paddle(7), "source", "invalid_type"),
        (lambda: fg.load(tiny.shared("gpt"), tokenizer=7), "tokenizer", "invalid_type"),
        (lambda: wrap("unimo", trans_out="yes"), "trans_out", "invalid_type"),
        (lambda: wrapper("gpt")(IDS, pad_token_id="pad"), "pad_token_id", "invalid_type"),
        (lambda: wrapper("gpt")(IDS, top_q=0.5), "top_q", "unknown_option"),
        (lambda: translator().load(state_dict=[1]), "state_dict", "invalid_type"),
        (lambda: translator()(IDS, IDS, prefix=IDS), "prefix", "conflicting_options"),
        (lambda: generator(beam_width=2), "beam_width", "unknown_option"),
    ],
)
def test_a_bad_type_or_keyword(call, option, code):
    assert fields_of(call, InvalidTypeError) == (option, None, code)


def test_a_bad_row_has_its_index():
    _, index, code = fields_of(lambda: wrapper("gpt")([[5, 6], [7, VOCAB]], **GREEDY))
    assert (index, code) == (1, "invalid_value")


@pytest.mark.parametrize(
    ("keywords", "kind", "code"),
    [
        ({"stopping_criteria": object()}, InvalidValueError, "not_applicable"),
        ({"do_sample": True}, InvalidValueError, "conflicting_options"),
        ({"use_faster": False}, InvalidValueError, "conflicting_options"),
        ({"generation_config": {"top_k": 1}}, InvalidTypeError, "invalid_type"),
        ({"input_ids": IDS}, InvalidTypeError, "conflicting_options"),
    ],
)
def test_an_accelerated_model(keywords, kind, code):
    model, ids = fg.accelerate(tiny.build("gpt")), paddle.to_tensor(IDS)
    found = fields_of(lambda: model.generate(ids, use_fast=True, **keywords), kind)
    assert found == (*keywords, None, code)


def test_a_model_whose_weights_were_taken():
    wrap("gpt", model := tiny.build("gpt"), take_weights=True)
    for call in (lambda: wrap("gpt", model), lambda: fg.accelerate(model)):
        assert fields_of(call) == ("model", None, "invalid_source")


def test_the_fast_encoder():
    layer, source = paddle.nn.TransformerEncoderLayer(8, 2, 16), paddle.ones([1, 3, 8])
    layer.eval()
    fg.enable_fast_encoder(layer)
    assert fields_of(lambda: layer(source, paddle.ones([3]))) == ("src_mask", None, "invalid_value")
    assert fields_of(lambda: layer(source, cache=[])) == ("cache", None, "not_applicable")


def test_a_folder_that_holds_the_wrong_thing(tmp_path):
    folder = tiny_folder.save(tmp_path / "model", n_layer=3)
    assert fields_of(lambda: fg.load_paddle(folder)) == ("source", None, "invalid_source")
    found = fields_of(lambda: fg.load(tiny.shared("gpt"), tokenizer=tmp_path))
    assert found == ("tokenizer", None, "invalid_source")


@pytest.mark.parametrize(
    ("message", "kind", "code"),
    [
        ({"role": "user"}, InvalidTypeError, "invalid_type"),
        ({"role": "user", "content": "Hello"}, InvalidValueError, "no_chat"),
    ],
)
def test_a_bad_chat_has_its_index(tmp_path, message, kind, code):
    generate = fg.load(tiny_folder.save(tmp_path), threads=1).generate
    assert fields_of(lambda: generate(["Hello", [message]]), kind) == ("messages", 1, code)
