"""The wrappers and `accelerate` take the cache's settings as `load` does."""

import copy
import json

import numpy as np
import paddle
import pytest

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import GREEDY, ROWS, inputs, native, sequences, wrap
from tests.wrappers.test_static import static_program

LONG = list(range(5, 25))


@pytest.mark.parametrize("cache_precision", ["float32", "int8"])
@pytest.mark.parametrize("name", ["gpt", "t5"])
def test_a_wrapper_scores_as_load_does(name, cache_precision):
    fast = wrap(name, cache_precision=cache_precision, prefix_cache=2**20)
    generator = fg.load(tiny.shared(name), cache_precision=cache_precision, prefix_cache=0)
    expected = [result.score for result in generator.generate(ROWS, **GREEDY, return_scores=True)]
    for _ in range(2):  # the second call starts from the prefix cache
        _, scores = fast(**inputs(tiny.shared(name), ROWS), **GREEDY, return_scores=True)
        assert scores.flatten().tolist() == expected
        fast.generate(**inputs(tiny.shared(name), ROWS), **GREEDY, cache_salt="tenant")


def settings(fused):
    spec = json.loads(fused.packed().spec_json())
    return spec.get("cache_precision"), spec.get("prefix_cache")


def test_the_settings_reach_the_op_and_outlive_a_new_snapshot():
    assert settings(wrap("gpt")._fused) == (None, None)
    assert settings(wrap("gpt", precision="int8")._fused) == ("auto", None)
    given = {"cache_precision": "float16", "prefix_cache": 0}
    fast = wrap("gpt", **given)
    fast.refresh()
    assert settings(fast._fused) == ("float16", 0)
    translator = fg.TransformerGenerator(**tiny.TRANSFORMER_ARGUMENTS, **given)
    assert settings(translator.transformer._fused) == ("float16", 0)


def test_accelerate_and_its_copies_use_the_narrow_cache():
    def score(model):
        keywords = {"decode_strategy": "greedy_search", "max_new_tokens": 4, "use_fast": True}
        return model.generate(paddle.to_tensor(ROWS[:1]), **keywords)[1].item()

    wide, narrow = (fg.accelerate(tiny.build("gpt"), cache_precision=c) for c in ("auto", "int8"))
    assert score(wide) != score(narrow) == score(copy.deepcopy(narrow))
    assert score(narrow) == pytest.approx(score(wide), rel=0.05)


def test_a_graph_whose_weights_are_overwritten_uses_no_stale_keys(tmp_path):
    fg.load_op()
    models = [tiny.build("gpt", seed) for seed in (0, 1)]
    folders = [fg.export_model(m, tmp_path / str(i), **GREEDY) for i, m in enumerate(models)]
    first, second = (paddle.jit.load(str(folder / "model")) for folder in folders)
    ids = paddle.to_tensor([LONG], "int32")
    assert sequences(first(ids)[0]) == native(models[0], LONG, 10)
    first.set_state_dict(dict(zip(first.state_dict(), second.state_dict().values())))
    assert sequences(first(ids)[0]) == native(models[1], LONG, 10)


@pytest.mark.parametrize("prefix_cache", ["auto", 2**20])
def test_export_params_leaves_no_stale_keys(prefix_cache):
    models = [tiny.build("gpt", seed) for seed in (0, 1)]
    cases = [
        ({name: w.numpy() for name, w in model.state_dict().items()}, native(model, LONG, 10))
        for model in models
    ]
    with static_program() as ids:
        fast = fg.FasterGPT(type(models[0])(models[0].config), prefix_cache=prefix_cache)
        output = fast(ids, **GREEDY)
        executor = paddle.static.Executor(paddle.CPUPlace())
        executor.run(paddle.static.default_startup_program())
        for state, expected in cases:
            fast.export_params(state, paddle.CPUPlace())
            (result,) = executor.run(feed={"ids": np.array([LONG])}, fetch_list=[output])
            assert sequences(result) == expected


def test_a_prediction_is_refused_by_name():
    with pytest.raises((TypeError, ValueError), match="prediction"):
        wrap("gpt")(**inputs(tiny.shared("gpt"), ROWS), prediction=[5, 6])
