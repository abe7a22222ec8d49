"""An export's own settings hold in the server and the commands, whatever it was made from."""

import json

import pytest

import fast_generation as fg
from fast_generation import cli
from tests.exports.support import WORDS, write_word_tokenizer
from tests.serving.http.support import serving
from tests.support import tiny_paddle as tiny
from tests.wrappers import harness

PROMPT, IDS = "w9 w7 w30", [9, 7, 30]


@pytest.fixture
def words(tmp_path):
    return write_word_tokenizer(tmp_path, cls_token="<s>", sep_token="</s>")


@pytest.fixture
def generate(capsys):
    def generate(*arguments):
        capsys.readouterr()
        assert cli.main(["generate", *map(str, arguments), "--json"]) == 0
        return [json.loads(line)["ids"] for line in capsys.readouterr().out.splitlines()]

    return generate


@pytest.mark.parametrize("name", ["gpt", "bart", "t5", "unimo", "unified"])
def test_a_layers_export_gives_the_models_text(name, words, generate, tmp_path):
    original = fg.load(tiny.shared(name), tokenizer=words)
    expected = original.generate(PROMPT, **harness.GREEDY)[0]
    layer = harness.wrapper(name)
    folder = fg.export_model(layer, tmp_path / "export", tokenizer=words, **harness.GREEDY)
    assert generate(folder, PROMPT) == [expected.ids]
    with serving(fg.load(folder)) as client:
        assert client.texts(prompt=PROMPT) == [expected.text]


def test_rel_len_holds_in_the_server(tmp_path):
    layer = fg.FasterTransformer(**tiny.TRANSFORMER_ARGUMENTS, max_out_len=8, rel_len=True)
    fg.export_model(layer, tmp_path, tokenizer=WORDS, min_length=30)
    with serving(fg.load(tmp_path)) as client:
        for fields, count in (({}, 8 + len([*IDS, tiny.EOS])), ({"max_tokens": 5}, 5)):
            usage = client.ask(prompt=PROMPT, **fields).json()["usage"]
            assert usage["completion_tokens"] == count


def test_the_command_samples_with_the_exports_seed(words, generate, tmp_path):
    model, options = tiny.shared("gpt"), harness.SAMPLE | {"min_length": 10}
    folder = fg.export_model(model, tmp_path / "export", tokenizer=words, seed=3, **options)
    (source := tmp_path / "in.txt").write_text(f"{PROMPT}\n{PROMPT}\n")
    for flags, seed in (((), 3), (("--seed", 8), 8)):
        expected = [r.ids for r in fg.load(model).generate([IDS, IDS], seed=seed, **options)]
        assert generate(folder, PROMPT, PROMPT, *flags) == expected
        assert generate(folder, "--input", source, *flags) == expected


def test_a_row_keeps_the_exports_prefix_beside_one_with_its_own(generate, tmp_path):
    folder = fg.export_model(tiny.shared("bart"), tmp_path / "export", prefix=[20, 21])
    rows = [{"ids": IDS}, {"ids": IDS, "prefix": [40, 41]}]
    (source := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert [ids[:2] for ids in generate(folder, "--input", source)] == [[20, 21], [40, 41]]
