"""Which format an export is written in, and what each format's manifest may hold."""

from dataclasses import dataclass

import paddle
import pytest

import fast_generation as fg
from fast_generation.exports import read_export
from fast_generation.exports.manifest import seal
from fast_generation.exports.versions import oldest_version
from fast_generation.options.layers import Layer
from fast_generation.spec import Spec
from tests.exports.support import (
    FIXTURES,
    NO_GRAPH_EXPORT,
    T5_EXPORT,
    cases_of,
    copy_of,
    manifest_of,
)
from tests.exports.test_export_model import predicted
from tests.support import tiny_paddle as tiny
from tests.wrappers import harness
from tests.wrappers.harness import BEAM, ROWS, SAMPLE, native

HOT = SAMPLE | {"temperature": 50.0}


def edited(export, parent, change):
    """A copy of an export, with `change` applied to its manifest and the checksum renewed."""
    manifest = manifest_of(folder := copy_of(export, parent))
    change(manifest)
    (folder / "manifest.json").write_bytes(seal(manifest))
    return folder


@pytest.mark.parametrize(
    ("name", "options", "version"),
    [
        *((name, {}, 1) for name in harness.FAMILIES),
        ("t5", BEAM | {"beam_rule": "transformers", "early_stopping": "never"}, 1),
        ("gpt", {"truncate": 4, "static_prompt": [7], "prefix": [8]}, 1),
        ("gpt", SAMPLE | {"min_p": 0}, 1),
        ("gpt", SAMPLE | {"min_p": 0.1}, 2),
        ("t5", {"truncate": 4}, 2),
    ],
)
def test_format_2_is_only_for_what_format_1_cannot_say(name, options, version, tmp_path):
    for source in (tiny.shared(name), harness.wrapper(name)):
        export = read_export(fg.export_model(source, tmp_path, **options))
        assert export.manifest["format_version"] == version
        if version == 1:
            assert "min_p" not in export.manifest["defaults"]["options"]
            assert b"min_p" not in export.graph_file.read_bytes()


def test_a_new_switch_needs_format_2_unless_it_is_at_its_default():
    @dataclass(frozen=True, kw_only=True)
    class LaterSpec(Spec):
        window: int = 0

    manifest, fields = manifest_of(T5_EXPORT), vars(read_export(T5_EXPORT).model.spec)
    for change, version in (({}, 1), ({"window": 8}, 2), ({"head_activation": "mish"}, 2)):
        manifest["model"]["spec"] = LaterSpec(**fields | change).to_json()
        assert oldest_version(manifest) == version


def test_min_p_holds_in_the_graph_and_in_load(tmp_path):
    greedy = [native(tiny.shared("gpt"), row, **harness.GREEDY) for row in ROWS]
    assert predicted(fg.export_model(tiny.shared("gpt"), tmp_path, **HOT), ROWS)[0] != greedy
    for source in (tiny.shared("gpt"), harness.wrapper("gpt")):
        fg.export_model(source, tmp_path, min_p=1, **HOT)
        assert predicted(tmp_path, ROWS)[0] == greedy
        assert [[result.ids] for result in fg.load(tmp_path).generate(ROWS)] == greedy


def test_the_committed_graph_with_min_p_still_runs():
    fg.load_op()
    cases = cases_of(folder := FIXTURES / f"format-2/gpt-min-p-paddle{paddle.__version__[0]}")
    ids, _ = predicted(folder, [case["prompt"] for case in cases])
    assert ids == [[case["ids"]] for case in cases]


def test_a_missing_setting_that_became_an_option_is_the_checkpoints(tmp_path):
    missing = {"min_p": 1.0, "typical_p": 0.5}
    folder = edited(T5_EXPORT, tmp_path, lambda m: m["defaults"].update(missing=missing))
    assert read_export(folder).defaults.settings["min_p"][:2] == (1.0, Layer.CHECKPOINT)
    generator, sampling = fg.load(folder), HOT | {"typical_p": None, "seed": 1}
    greedy = fg.load(T5_EXPORT).generate(ROWS, **harness.GREEDY)
    assert generator.generate(ROWS, **sampling) == greedy
    assert generator.generate(ROWS, **sampling, min_p=0) != greedy
    with pytest.raises(ValueError, match="typical_p"):
        generator.generate(ROWS, **HOT)

    # While the export's own search does not use it, format 1 can still say so.
    again = manifest_of(fg.export_model(folder, tmp_path / "again"))
    assert (again["format_version"], again["defaults"]["missing"]) == (1, missing)
    again = manifest_of(fg.export_model(folder, tmp_path / "again", **sampling))
    assert (again["format_version"], again["defaults"]["options"]["min_p"]) == (2, 1.0)
    assert "min_p" in again["inherited"]


@pytest.mark.parametrize(
    ("export", "change", "message"),
    [
        (T5_EXPORT, lambda m: m.update(graph=None), "has None as graph"),
        (T5_EXPORT, lambda m: m.update(format_version=0), "has the format version 0"),
        (T5_EXPORT, lambda m: m.update(inherited="top_k"), "has 'top_k' as inherited"),
        (T5_EXPORT, lambda m: m.update(inherited=[[]]), r"has \[\] as inherited\[\]"),
        (NO_GRAPH_EXPORT, lambda m: m.pop("graph"), "lacks its graph"),
        (NO_GRAPH_EXPORT, lambda m: m["files"].clear(), "does not list a graph and its weights"),
        (NO_GRAPH_EXPORT, lambda m: m["model"]["spec"].update(later=1), "later.*upgrade"),
        (NO_GRAPH_EXPORT, lambda m: m["defaults"]["options"].update(later=1), "later.*upgrade"),
    ],
)
def test_a_manifest_that_its_format_does_not_allow_is_refused(export, change, message, tmp_path):
    with pytest.raises(ValueError, match=message) as refusal:
        read_export(edited(export, tmp_path, change))
    assert refusal.value.code == "invalid_source"
