"""An export keeps the settings of its cache, for its graph and for `load`."""

import pytest

import fast_generation as fg
from tests.exports.support import manifest_of
from tests.exports.test_export_model import predicted
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import GREEDY, ROWS, wrap


@pytest.mark.parametrize(
    ("arguments", "loaded", "version"),
    [
        ({}, "float32", 1),
        ({"precision": "int8"}, "int8", 2),
        ({"precision": "int8", "cache_precision": "float32"}, "float32", 1),
        ({"cache_precision": "bfloat16"}, "bfloat16", 2),
        ({"prefix_cache": 0}, "float32", 2),
    ],
    ids=str,
)
def test_the_graph_and_load_have_the_same_cache(arguments, loaded, version, tmp_path):
    for source, given in ((tiny.shared("t5"), arguments), (wrap("t5", **arguments), {})):
        folder = fg.export_model(source, tmp_path / "first", **given, **GREEDY)
        again = fg.export_model(folder, tmp_path / "again")
        for export in (folder, again):
            generator = fg.load(export)
            assert manifest_of(export)["format_version"] == version
            assert generator.info["cache_precision"] == loaded
            assert (generator.info["prefix_cache"] == 0) == ("prefix_cache" in arguments)
        assert predicted(folder, ROWS)[0] == [[result.ids] for result in generator.generate(ROWS)]


def test_load_can_choose_another_cache(tmp_path):
    folder = fg.export_model(tiny.shared("gpt"), tmp_path, cache_precision="int8", prefix_cache=0)
    info = fg.load(folder, cache_precision="float32", prefix_cache=999).info
    assert (info["cache_precision"], info["prefix_cache"]) == ("float32", 999)


def test_a_built_layer_keeps_its_own(tmp_path):
    with pytest.raises(ValueError, match="cache_precision to the layer's constructor"):
        fg.export_model(wrap("gpt"), tmp_path, cache_precision="int8")
