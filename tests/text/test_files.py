"""Tokenizer files that their libraries would take in part, or refuse without a name."""

import json

import pytest

import fast_generation as fg
from fast_generation.text import read_tokenizer
from tests.checkpoints.test_files import POINTER
from tests.support import tiny_folder as tiny
from tests.text.vocabularies import train_pieces, write_json, write_lines


def edit_tokenizer(folder, **parts):
    write_json(
        folder / "tokenizer.json", json.loads((folder / "tokenizer.json").read_bytes()) | parts
    )


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gpt2", "vocab.json"),
        ("gpt2", "merges.txt"),
        ("t5", "spiece.model"),
        ("llama", "tokenizer.model"),
        ("unimo", "vocab.txt"),
        ("pegasus", "vocab.txt"),
    ],
)
def test_a_pointer_in_place_of_a_vocabulary(family, name, tmp_path):
    if name == "merges.txt":
        write_json(tmp_path / "vocab.json", tiny.vocabulary())
    (tmp_path / name).write_text(POINTER)
    with pytest.raises(ValueError, match=f"{name} is a Git LFS pointer"):
        read_tokenizer(tmp_path, "transformers", family)


def test_a_pointer_counts_only_where_the_file_is_read(folder):
    for name in ("merges.txt", "chat_template.jinja"):
        (folder / name).write_text(POINTER)
    generator = fg.load(folder)
    with pytest.raises(ValueError, match=r"chat_template\.jinja is a Git LFS pointer"):
        generator.chat([{"role": "user", "content": "Hi"}])


def test_a_sentencepiece_model_cut_anywhere(tmp_path):
    train_pieces(path := tmp_path / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    assert read_tokenizer(tmp_path, "transformers", "t5").encode("Hello")
    whole = path.read_bytes()
    for size in (0, *range(500, 560), len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"spiece\.model is damaged"):
            read_tokenizer(tmp_path, "transformers", "t5")


def test_merges_cut_between_two_lines(tmp_path):
    letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMN"
    pairs = [(first, second) for first in letters for second in letters]
    ids = tiny.vocabulary() | {a + b: 257 + index for index, (a, b) in enumerate(pairs)}
    write_json(tmp_path / "vocab.json", ids)
    merges = ["#version: 0.2", *map(" ".join, pairs)]
    write_lines(tmp_path / "merges.txt", (f"{line}\r" for line in merges))
    assert read_tokenizer(tmp_path, "transformers", "gpt2").encode("NN") == [ids["NN"]]
    write_lines(tmp_path / "merges.txt", merges[:800])
    with pytest.raises(ValueError, match=r"merges\.txt .*799 merges cannot make 1600 tokens"):
        read_tokenizer(tmp_path, "transformers", "gpt2")


def test_a_panic_of_the_library_is_an_ordinary_error(folder):
    edit_tokenizer(folder, normalizer={"type": "Precompiled", "precompiled_charsmap": None})
    with pytest.raises(ValueError, match=r"tokenizer\.json is damaged"):
        fg.load(folder)


def test_a_text_that_the_library_cannot_encode(folder):
    edit_tokenizer(folder, model={"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "?"})
    with pytest.raises(ValueError, match="the tokenizer is damaged"):
        fg.load(folder).generate("b")


def test_a_template_that_raises_as_python_does(folder):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content + 1 }}")
    with pytest.raises(ValueError, match="chat template failed"):
        fg.load(folder).chat([{"role": "user", "content": "Hi"}])


def test_a_long_text_has_the_ids_of_its_parts(model):
    tokenizer = read_tokenizer(model, "transformers", "gpt2")
    assert (
        tokenizer.encode("中a <|endoftext|>" * 999) == tokenizer.encode("中a <|endoftext|>") * 999
    )
