"""The op in graphs: `to_static`, saved models, predictors and `paddle.enable_static`."""

import contextlib
import gc

import numpy as np
import paddle
import pytest
from paddle.static import InputSpec
from paddlenlp.transformers import GPTTokenizer

import fast_generation as fg
from fast_generation.engine import packing
from tests.exports.fresh_process import predictor_of
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import (
    BEAM,
    GREEDY,
    KINDS,
    ROWS,
    SAMPLE,
    inputs,
    pad,
    sequences,
    wrap,
    wrapper,
)

IDS = InputSpec([None, None], "int32")


def arrays(result):
    return [np.array(one) for one in (result if isinstance(result, tuple | list) else [result])]


@pytest.mark.parametrize("full_graph", [True, False])
@pytest.mark.parametrize("name", KINDS)
def test_to_static_with_keywords(name, full_graph):
    graph, batch = (
        paddle.jit.to_static(wrap(name), full_graph=full_graph),
        inputs(tiny.shared(name), ROWS),
    )
    for search in (GREEDY, BEAM | {"no_repeat_ngram_size": 2, "prefix": [9]}):
        expected = arrays(wrapper(name)(**batch, **search))
        np.testing.assert_equal(arrays(graph(**batch, **search)), expected)


def test_a_graph_draws_anew_on_each_run_and_follows_paddle_seed():
    graph, ids = paddle.jit.to_static(wrap("t5"), full_graph=True), paddle.to_tensor(pad(ROWS))
    paddle.seed(3)
    first, second = graph(ids).tolist(), graph(ids).tolist()
    paddle.seed(3)
    assert graph(ids).tolist() == first != second


def test_a_bad_option_is_refused_while_tracing():
    graph = paddle.jit.to_static(wrap("t5"), full_graph=True)
    with pytest.raises(ValueError, match="num_beams is -1"):
        graph(paddle.to_tensor(pad(ROWS)), **BEAM | {"num_beams": -1})


@pytest.mark.parametrize("seed", [2**62 + 12345, -1])
def test_a_graph_keeps_every_bit_of_a_seed(seed):
    ids, search = paddle.to_tensor(pad(ROWS)), SAMPLE | {"seed": seed}
    graph = paddle.jit.to_static(wrap("t5"), full_graph=True)
    expected = fg.load(tiny.shared("t5")).generate(ROWS, **search)
    assert sequences(graph(ids, **search)) == [result.ids for result in expected]


def test_a_graph_takes_states_that_have_a_gradient_after_its_layer_was_cast():
    fast, ids = wrap("t5"), paddle.to_tensor(ROWS[:1])
    expected, states = fast(ids, **GREEDY).tolist(), fast.encoder(ids)[0]
    assert not states.stop_gradient
    fast.to(dtype="float16")
    graph = paddle.jit.to_static(fast, full_graph=True)
    assert graph(encoder_output=states, **GREEDY).tolist() == expected


def test_a_graph_follows_refresh():
    model, ids = tiny.build("t5"), paddle.to_tensor(pad(ROWS))
    graph = paddle.jit.to_static(wrap("t5", model), full_graph=True)
    old = graph(ids, **GREEDY).tolist()
    tiny.randomize(model, seed=1)
    graph.refresh()
    assert graph(ids, **GREEDY).tolist() == wrap("t5", model)(ids, **GREEDY).tolist() != old


def test_a_graph_keeps_no_screen_of_old_weights_whose_memory_is_used_again(monkeypatch):
    model, ids = tiny.build("gpt", vocab_size=2000), paddle.to_tensor(pad(ROWS))
    memories = [np.zeros(1 << 22, np.uint8) for _ in range(2)]

    def reuse(arena):
        memories.reverse()
        arena._free, arena._taken = memories[0], 0

    monkeypatch.setattr(packing._Arena, "__init__", reuse)
    graph = paddle.jit.to_static(wrap("gpt", model), full_graph=True)
    for seed in (1, 2, 3):
        tiny.randomize(model, seed=seed)
        head = model.lm_head.weight
        head.set_value(head * 10.0**seed)  # far past the bounds of an older screen
        graph.refresh()
        gc.collect()
        first_tokens = [int(tiny.logits(model, row)[-1].argmax()) for row in ROWS]
        assert graph(ids, **GREEDY)[0].tolist() == first_tokens


def test_only_the_packed_weights_are_saved(tmp_path):
    fast = fg.TransformerGenerator(**tiny.TRANSFORMER_ARGUMENTS, output_time_major=False)
    fast.load(state_dict=tiny.shared("transformer").state_dict())
    source = pad(ROWS).astype(np.int32)
    expected = arrays(fast(source))
    paddle.jit.save(fast, str(tmp_path / "model"), [InputSpec([None, None], "int32", "src_word")])
    np.testing.assert_equal(predictor_of(tmp_path / "model")({"src_word": source}), expected)
    packed = sum(int(weight.size) for weight in fast.transformer._fused.buffers())
    assert (tmp_path / "model.pdiparams").stat().st_size < 1.1 * packed


@contextlib.contextmanager
def static_program():
    paddle.enable_static()
    try:
        with (
            paddle.static.program_guard(paddle.static.Program(), paddle.static.Program()),
            paddle.static.scope_guard(paddle.static.Scope()),
        ):
            yield paddle.static.data("ids", [None, None], "int64")
    finally:
        paddle.disable_static()


def run_static(fast, ids, output, checkpoint, tmp_path):
    """The result of the program, and of a predictor on the saved program."""
    executor, feed = paddle.static.Executor(paddle.CPUPlace()), {"ids": pad(ROWS)}
    executor.run(paddle.static.default_startup_program())
    fast.export_params(checkpoint, paddle.CPUPlace())
    result = executor.run(feed=feed, fetch_list=[output])
    paddle.static.save_inference_model(str(tmp_path / "model"), [ids], [output], executor)
    return result, predictor_of(tmp_path / "model")(feed)


def test_a_program_without_its_weights_is_refused():
    with static_program() as ids:
        output = fg.FasterTransformer(**tiny.TRANSFORMER_ARGUMENTS)(ids)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        with pytest.raises(ValueError, match="export_params"):
            executor.run(feed={"ids": pad(ROWS)}, fetch_list=[output])


def test_a_graph_takes_an_empty_batch():
    graph = paddle.jit.to_static(wrap("t5"), input_spec=[IDS], full_graph=True)
    assert graph(paddle.zeros([0, 4], "int32")).shape[1] == 0


def test_export_params_of_the_transformer(tmp_path):
    path = str(tmp_path / "transformer.pdparams")
    paddle.save(tiny.shared("transformer").state_dict(), path)
    dynamic = fg.FasterTransformer(**tiny.TRANSFORMER_ARGUMENTS)
    dynamic.load(path)
    expected = arrays(dynamic(pad(ROWS)))
    with static_program() as ids:
        fast = fg.FasterTransformer(**tiny.TRANSFORMER_ARGUMENTS)
        second = fast(src_word=ids, trg_word=paddle.zeros_like(fast(ids)[0]))  # an empty prefix
        results = run_static(fast, ids, second, path, tmp_path)
    np.testing.assert_equal(results, (expected, expected))


@pytest.mark.parametrize("name", ["gpt", "opt"])
def test_export_params_of_the_gpt_family(name, tmp_path):
    model, expected = tiny.shared(name), arrays(wrapper(name)(pad(ROWS), **GREEDY))
    state = {key: value.numpy() for key, value in model.state_dict().items()}
    with static_program() as ids:
        fast = wrap(name, type(model)(model.config))
        results = run_static(fast, ids, fast(ids, **GREEDY), state, tmp_path)
    np.testing.assert_equal(results, (expected, expected))


def test_the_other_wrappers_refuse_static_mode():
    model = tiny.shared("t5")
    with static_program(), pytest.raises(ValueError, match="to_static"):
        fg.FasterT5(model)


def test_save_resources(tmp_path):
    (tmp_path / "vocab.json").write_text('{"b": 1, "a": 0, "\\u0120ab": 2}')
    (tmp_path / "pairs.txt").write_text("#version: 0.2\na b\n")
    tokenizer = GPTTokenizer(str(tmp_path / "vocab.json"), str(tmp_path / "pairs.txt"))
    wrapper("gpt").save_resources(tokenizer, tmp_path / "export")
    assert (tmp_path / "export/vocab.txt").read_text("utf-8") == "a\nb\nĠab\n"
    assert (tmp_path / "export/merges.txt").read_text() == "#version: 0.2\na b\n"
