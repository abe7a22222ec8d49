"""The arguments of `generate` that tuned pipelines use: `streamer` and `inputs_embeds`."""

import paddle
import pytest

from tests.support import tiny_paddle as tiny
from tests.wrappers.accelerate.native import accelerated, assert_native, assert_same, batch


class Recorder(list):
    def put(self, tokens):
        self.append((tokens.dtype, tokens.tolist()))

    def end(self):
        self.append("end")


@pytest.mark.parametrize("name", ["gpt", "t5", "unimo"])
@pytest.mark.parametrize(
    "search", [{}, {"decode_strategy": "sampling", "top_k": 1, "num_return_sequences": 2}]
)
def test_a_streamer_gets_what_native_gives_it(name, search):
    model, inputs, own, ours = accelerated(name), batch(name) | search, Recorder(), Recorder()
    expected = model.generate(**inputs, streamer=own)
    assert_same(model.generate(**inputs, streamer=ours, use_fast=True), expected)
    assert ours == own and len(own) >= 3


def test_a_streamer_that_fails_ends_the_call():
    class Failing(Recorder):
        def put(self, tokens):
            raise KeyError("stop")

    model, streamer = accelerated("gpt"), Failing()
    with pytest.raises(KeyError, match="stop"):
        model.generate(**batch("gpt"), streamer=streamer, use_fast=True)
    assert streamer == ["end"]
    beams = {"decode_strategy": "beam_search", "num_beams": 2}
    with pytest.raises(ValueError, match="streamer needs greedy search or sampling"):
        model.generate(**batch("gpt"), **beams, streamer=Recorder(), use_fast=True)


@pytest.mark.parametrize(
    "keywords", [{}, {"trunc_input": False}, {"repetition_penalty": 3.0, "forced_bos_token_id": 9}]
)
def test_inputs_embeds(keywords, engine_calls):
    paddle.seed(0)
    mask = paddle.to_tensor([[1] * 6, [0, 0, 1, 1, 1, 1]])
    inputs = {"inputs_embeds": paddle.randn([2, 6, tiny.HIDDEN]), "attention_mask": mask}
    inputs["position_ids"] = (mask.cumsum(1) - 1).clip(0)
    assert_native(accelerated("llama"), engine_calls, **inputs, **keywords)
