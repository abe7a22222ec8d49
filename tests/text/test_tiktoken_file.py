"""Llama 3's tiktoken file, against PaddleNLP 3, which has its own environment."""

import base64
import json
import subprocess

import pytest

from benchmarks.processes import ROOT
from fast_generation.text import read_tokenizer
from tests.text.vocabularies import CORPUS, TEXTS, write_json, write_lines

REFERENCE = """
import json, sys
from paddlenlp.transformers import Llama3Tokenizer
folder, texts = sys.argv[1], json.load(sys.stdin)
tokenizer = Llama3Tokenizer(folder + "/ranks")
tokenizer.add_special_tokens({"additional_special_tokens": ["<eod>"]})
tokenizer.save_pretrained(folder)
tokenizer = Llama3Tokenizer.from_pretrained(folder)
ids = [tokenizer(text).input_ids for text in texts]
print(json.dumps([[row, tokenizer.decode(row[1:], skip_special_tokens=True)] for row in ids]))
"""


def write_ranks(path):
    text = "".join(CORPUS).encode() + b" 12345"
    runs = (text[i : i + size] for size in (2, 3, 5) for i in range(0, len(text), size - 1))
    tokens = dict.fromkeys([*(bytes([byte]) for byte in range(256)), *runs])
    write_lines(path, (f"{base64.b64encode(t).decode()} {i}" for i, t in enumerate(tokens)))


@pytest.mark.full
def test_ids_and_text_are_those_of_paddlenlp(tmp_path):
    write_ranks(tmp_path / "ranks")
    texts = [*TEXTS, "12345<|eot_id|><|start_header_id|>a<|reserved_special_token_250|>"]
    command = [ROOT / ".venv-nlp3/bin/python", "-c", REFERENCE, tmp_path]
    peer = subprocess.run(command, input=json.dumps(texts), capture_output=True, text=True)
    assert peer.returncode == 0, peer.stderr
    ours = read_tokenizer(tmp_path, "paddlenlp", "llama")
    for text, (ids, shown) in zip(texts, json.loads(peer.stdout.splitlines()[-1]), strict=True):
        assert [*ours.head, *ours.encode(text), *ours.tail] == ids
        assert ours.decode(ids) == shown


def test_a_damaged_file_is_named(tmp_path):
    write_json(tmp_path / "tokenizer_config.json", {"tokenizer_class": "Llama3Tokenizer"})
    write_lines(tmp_path / "tokenizer.model", ["YQ== 0", "Yg"])
    with pytest.raises(ValueError, match=r"tokenizer\.model is damaged"):
        read_tokenizer(tmp_path, "paddlenlp", "llama")
