"""`generate(use_fast=True)` against PaddleFormers' own `generate`."""

import numpy as np
import paddle
import pytest
from paddleformers.generation import GenerationConfig

import fast_generation as fg
from tests.formers.tiny import CLASSES, PROMPT, SWITCHES, build

pytestmark = pytest.mark.filterwarnings("error::fast_generation.UnverifiedWarning")

BEAMS = {"decode_strategy": "beam_search", "num_beams": 4}
ROWS = paddle.to_tensor([PROMPT[:6], PROMPT[6:]])


def assert_as_native(model, ids=ROWS, **options):
    options = {"max_new_tokens": 6} | options
    expected, expected_scores = model.generate(ids, **options)
    found, scores = model.generate(ids, use_fast=True, **options)
    assert (found.tolist(), found.dtype) == (expected.tolist(), expected.dtype)
    np.testing.assert_allclose(scores.numpy(), expected_scores.numpy(), atol=2e-4)


@pytest.mark.parametrize("family", CLASSES)
def test_searches(family):
    model = fg.accelerate(build(family))
    end = model.generate(ROWS, max_new_tokens=3)[0][0, -1].item()
    assert_as_native(model, eos_token_id=end, trunc_input=False)
    assert_as_native(model, repetition_penalty=1.5, min_new_tokens=3)
    assert_as_native(model, decode_strategy="sampling", top_k=1)
    assert_as_native(model, **BEAMS, num_return_sequences=2, eos_token_id=end, length_penalty=0.5)
    assert_as_native(model, **BEAMS, num_beam_groups=2, diversity_rate=0.5)


@pytest.mark.parametrize("family", CLASSES)
def test_padding_and_positions(family):
    model = fg.accelerate(build(family))
    padded = paddle.to_tensor([PROMPT[:6], [0, 0, *PROMPT[8:]]])
    assert_as_native(model, padded, attention_mask=(padded != 0).astype("int64"))
    assert_as_native(model, position_ids=paddle.to_tensor([[0, 2, 4, 6, 8, 9]] * 2))


@pytest.mark.parametrize("family", CLASSES)
def test_switches(family):
    model = fg.accelerate(build(family, **SWITCHES[family]))
    assert_as_native(model, use_cache=False)
    assert_as_native(model, use_cache=False, **BEAMS)


def test_a_generation_config():
    model = fg.accelerate(build("llama"))
    expected = model.generate(ROWS, GenerationConfig(max_new_tokens=4))[0].tolist()
    config = GenerationConfig(max_new_tokens=4, use_fast=True)
    assert model.generate(ROWS, config, seed=1)[0].tolist() == expected


class Streamer(list):
    def put(self, tokens):
        self.append(tokens.tolist())

    def end(self):
        self.append("end")


@pytest.mark.parametrize("embedded", [False, True])
def test_a_streamer(embedded):
    model, expected, found = fg.accelerate(build("llama")), Streamer(), Streamer()
    given = {"inputs_embeds": model.model.embed_tokens(ROWS)} if embedded else {"input_ids": ROWS}
    given |= {"attention_mask": paddle.ones_like(ROWS), "max_new_tokens": 4}
    model.generate(**given, streamer=expected)
    model.generate(**given, streamer=found, use_fast=True)
    assert found == expected


def test_later_changes_are_noticed():
    model = fg.accelerate(build("gemma3_text"))
    model.model.norm.weight.set_value(-model.model.norm.weight)
    assert_as_native(model)
    model.model.layers[0].mlp.register_forward_post_hook(lambda layer, inputs, output: -output)
    with pytest.raises(ValueError, match=r"layers\.0\.mlp has a forward hook"):
        model.generate(ROWS, use_fast=True)


def test_a_model_without_a_head_is_refused():
    with pytest.raises(TypeError, match="language-model head"):
        fg.accelerate(build("llama").model)
