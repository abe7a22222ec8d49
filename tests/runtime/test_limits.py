"""Past a limit the refusal names its cause; below it, work grows with what is used."""

import random
import re

import pytest

from benchmarks import refusals
from benchmarks.workloads import articles
from fast_generation.runtime.detokenizer import IncrementalDetokenizer
from fast_generation.text import read_tokenizer
from tests.runtime.support import tiny_generator, tokenizer
from tests.text.test_paddle_tokenizers import KINDS
from tests.text.vocabularies import paddle_tokenizer

SEARCHES = {
    "a million beams": "num_beams is 1000000.*256",
    "a billion new tokens": "max_new_tokens is 1000000000.*1048576",
    "a million samples": "num_return_sequences is 1000000.*1024",
    "256 beams of 1,000 tokens": "may need 9.* MB of cache.*lower num_beams or max_new_tokens",
    "a billion banned ids": "suppress_tokens has 1,000,000,000 entries.*1,048,576",
}
MESSAGES = {
    "Generator": {
        "a 1 GB prompt": "input 0 has 1,000,000,000 characters.*16,777,216",
        "a 1 GB prefix": "prefix of input 0 has 1,000,000,000 characters",
        "a 1 GB message": "messages has 1,000,000,004 characters",
        "a 1 GB stop string": "stop has 1,000,000,000 characters.*1,024",
        "a 10 MB prompt": r"input 0 has \d{4} tokens or more.*1024 positions.*truncate",
        "1 GB of ids": "input 0 has 250,000,000 entries",
        "20 GB of logits": "results would take at least.*fewer or shorter inputs",
    },
    "FasterGPT": {
        "1 GB of ids in a row": r"input_ids has shape \[1, 250000000\].*1048576 tokens",
        "1 GB of ids in 250 rows": "row 0 has 1000000 tokens.*1024 positions",
        "250 million rows": r"input_ids has shape \[250000000, 1\].*1048576 rows",
        "4 GB of results": "results would take at least.*fewer rows",
    },
}
TEXT = " ".join(articles())


@pytest.mark.full
@pytest.mark.parametrize("caller", MESSAGES)
def test_refusals_under_a_memory_cap(caller):
    found, expected = refusals.measure_one(caller), SEARCHES | MESSAGES[caller]
    assert found.keys() == expected.keys()
    for name, pattern in expected.items():
        assert re.search(pattern, found[name]["message"]), found[name]


def sizes_given_to(monkeypatch, method):
    sizes, original = [], getattr(tokenizer(), method)

    def counted(argument):
        sizes.append(len(argument))
        return original(argument)

    monkeypatch.setattr(tokenizer(), method, counted)
    return sizes


@pytest.mark.parametrize("name", ["decoder", "relative"])
@pytest.mark.parametrize("gap", [" ", " " + "-" * 64], ids=["words", "long tokens"])
def test_truncate_reads_only_part_of_a_long_text(name, gap, monkeypatch):
    generator, text = tiny_generator(name, text=True), (TEXT.replace(" ", gap) * 60)[:500_000]
    ids = tokenizer().encode(text)
    sizes = sizes_given_to(monkeypatch, "encode")
    kept = generator._encoder.row("text", text, 2048).tokens
    assert kept == (ids[-2048:] if name == "decoder" else ids[:2048])
    assert sum(sizes) < len(text) / 2


def test_the_limits_on_stop_strings_are_exact():
    generator = tiny_generator(text=True)
    stop = [f"{index:01024}" for index in range(1024)]
    assert "".join(generator.stream("a", stop=stop)) == generator.generate("a")[0].text
    with pytest.raises(ValueError, match="stop has 1,025 strings"):
        generator.generate("a", stop=[*stop, "b"])


def test_a_long_stream_decodes_few_ids_for_each_token(monkeypatch):
    generator, options = tiny_generator(text=True), {"prefix": TEXT[:3000], "max_new_tokens": 1000}
    sizes, stop = sizes_given_to(monkeypatch, "_join"), TEXT[2700:2990]
    assert "".join(generator.stream("a", stop=stop, **options)) == TEXT[:2700]
    assert sorted(sizes)[-2] <= 80


def assert_transcribes(words, size):
    draw = random.Random(0)
    awkward = (
        words.encode(" it 's , n't  . 你好😀é ' \n") + list(range(140, min(180, size))) + [0, 1]
    )
    for pool in (range(size), awkward, awkward[:2], [0, 0, 0, 0, 0, 0, 0, 50]):
        ids = draw.choices(pool, k=200)
        transcript = IncrementalDetokenizer(words, ids[:3])
        for count in range(4, len(ids)):
            transcript.add(ids[count - 1])
            assert transcript.text() == words.decode(ids[:count])
            assert transcript.settled() == words.decode_settled(ids[:count])


@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "google-t5/t5-small"])
def test_a_transcript_is_the_whole_decoding(name):
    assert_transcribes(tokenizer(name), 32000)


@pytest.mark.parametrize("kind", KINDS)
def test_a_transcript_is_the_whole_decoding_in_paddlenlps_vocabularies(kind, tmp_path):
    size = paddle_tokenizer(kind, tmp_path).vocab_size
    assert_transcribes(read_tokenizer(tmp_path, "paddlenlp", ""), size)
