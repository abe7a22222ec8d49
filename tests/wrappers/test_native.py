"""Greedy search and `beam_rule="paddlenlp"` give the tokens of the model's own `generate`."""

import paddle
import pytest
from paddlenlp.transformers import UNIMOConfig, UNIMOLMHeadModel
from tokenizers import Tokenizer

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import (
    BEAM,
    FAMILIES,
    GREEDY,
    ROWS,
    generate,
    inputs,
    native,
    sequences,
    wrap,
    wrapper,
)


def assert_native(fast, model, rows, max_length, length_penalty=0.6):
    """Runs the wrapper on a padded batch, and the model on each row alone."""
    batch, end = (
        inputs(model, rows, filler=model.config.pad_token_id or 0),
        model.config.eos_token_id,
    )
    if not model.config.is_encoder_decoder:
        batch["seq_len"] = paddle.to_tensor([len(row) for row in rows])
    greedy = GREEDY | {"max_length": max_length, "min_length": 0}
    found = sequences(fast(**batch, **greedy), end)
    assert found == [native(model, row, **greedy, num_beams=1)[0] for row in rows]

    beam = greedy | BEAM | {"max_length": max_length, "length_penalty": length_penalty}
    beam |= {"num_return_sequences": 2, "early_stopping": False}
    found = sequences(fast(**batch, **beam, beam_rule="paddlenlp"), end)
    assert [slots[:2] for slots in found] == [native(model, row, **beam) for row in rows]


@pytest.mark.parametrize("name", tiny.names(*FAMILIES))
def test_each_architecture_switch(name):
    assert_native(wrapper(name), tiny.shared(name), ROWS[:3], max_length=8)


@pytest.mark.parametrize("name", ["unimo", "unified"])
def test_a_prefix_lm_without_position_ids_counts_as_native(name):
    expected = [native(tiny.shared(name), row, **GREEDY, position_ids=None)[0] for row in ROWS]
    assert generate(name, position_ids=None, **GREEDY) == expected


@pytest.mark.parametrize(
    ("name", "restarts"), [("unimo", True), ("miro", True), ("unified", False)]
)
def test_bos_token_id_opens_the_target(name, restarts):
    expected = []
    for row in ROWS:
        positions = paddle.to_tensor([[*range(len(row) - 1), 0 if restarts else len(row) - 1]])
        opened = [*row[:-1], tiny.BOS]
        expected += native(tiny.shared(name), opened, **GREEDY, position_ids=positions)
    assert generate(name, position_ids=None, bos_token_id=tiny.BOS, **GREEDY) == expected


@pytest.mark.parametrize("name", ["gpt", "bart"])
def test_the_configs_settings_apply(name):
    settings = {"forced_eos_token_id": 9, "no_repeat_ngram_size": 1, "repetition_penalty": 1.4}
    if name == "bart":
        settings |= {"forced_bos_token_id": 11, "decoder_start_token_id": 13}
    model = tiny.build(name, **settings)
    assert_native(wrap(name, model), model, ROWS, max_length=6, length_penalty=2.0)


def test_the_start_token_is_the_argument_then_the_configs_then_bos():
    model = tiny.shared("t5")
    starting_with_7 = [native(model, row, **GREEDY, decoder_start_token_id=7)[0] for row in ROWS]
    assert generate("t5", decoder_start_token_id=7, **GREEDY) == starting_with_7
    assert generate("t5", bos_token_id=7, **GREEDY) == generate("t5", **GREEDY) != starting_with_7

    model = tiny.build("t5")
    model.config.decoder_start_token_id = model.generation_config.decoder_start_token_id = None
    found = wrap("t5", model)(**inputs(model, ROWS), bos_token_id=7, **GREEDY)
    assert sequences(found) == starting_with_7


@pytest.mark.full
def test_a_random_unimo_of_real_size():
    config = UNIMOLMHeadModel.pretrained_init_configuration["unimo-text-1.0"]
    model = UNIMOLMHeadModel(UNIMOConfig(**config))
    model.eval()
    tiny.randomize(model)
    assert (model.config.num_hidden_layers, model.config.hidden_size) == (12, 768)
    assert_native(fg.FasterUNIMOText(model), model, tiny.prompts([30, 12]), max_length=10)


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "checkpoint"),
    [
        ("gpt", "openai-community/gpt2"),
        ("gpt", "distilbert/distilgpt2"),
        ("t5", "google-t5/t5-small"),
        ("t5", "google/flan-t5-small"),
        ("bart", "facebook/bart-large-cnn"),
    ],
)
def test_real_checkpoints(family, checkpoint):
    texts = [
        "summarize: The harbour bridge, closed since a storm last winter, will be rebuilt by May.",
        "translate English to German: The museum is closed on",
    ]
    rows = [row.ids for row in Tokenizer.from_pretrained(checkpoint).encode_batch(texts)]
    model = fg.load_paddle(checkpoint)
    assert_native(wrap(family, model), model, rows, max_length=14)
