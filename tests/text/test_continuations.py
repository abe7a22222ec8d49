"""The text of a result: its first space, and a checkpoint's own stop strings."""

import numpy as np
import pytest
from sentencepiece import SentencePieceProcessor

import fast_generation as fg
from fast_generation.serving.http.logprobs import TokenBytes
from tests.exports.support import write_word_tokenizer
from tests.serving.http.support import serving
from tests.support import tiny_folder as tiny
from tests.text.vocabularies import train_llama_pieces, write_json


@pytest.fixture(scope="module", params=["LlamaTokenizer", "TokenizersBackend"])
def spaced(request, tmp_path_factory):
    """A model with a SentencePiece vocabulary, which can only write " the", and that vocabulary."""
    embedding = np.random.default_rng(0).standard_normal((460, tiny.HIDDEN), np.float32)
    weights = tiny.weights() | {"wte.weight": embedding}
    folder = tiny.save(tmp_path_factory.mktemp("spaced"), weights, vocab_size=460, eos_token_id=2)
    (folder / "tokenizer.json").unlink()
    word = train_llama_pieces(folder / "tokenizer.model").index("▁the")
    config = {"tokenizer_class": request.param, "chat_template": "{{ messages[0].content }}"}
    write_json(folder / "tokenizer_config.json", config | {"add_bos_token": True})
    others = [index for index in range(460) if index != word]
    generator = fg.load(folder, threads=1).with_defaults(suppress_tokens=others, max_new_tokens=2)
    return generator, SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))


@pytest.mark.parametrize("prompt", ["Hello", "Hello\n", "Hello ", "", "𠮷", "a" + "</s>" * 9])
@pytest.mark.parametrize("count", [2, 100])
def test_prompt_and_text_are_the_decoding_of_all_ids(spaced, prompt, count):
    generator, pieces = spaced
    (result,), ids = generator.generate(prompt, max_new_tokens=count), generator.tokenize(prompt)
    assert pieces.decode(ids) + result.text == pieces.decode(ids + result.ids)
    assert "".join(generator.stream(prompt, max_new_tokens=count)) == result.text


def test_the_first_space_counts_for_stop_echo_and_logprobs(spaced):
    generator, _ = spaced
    assert generator.generate("Hello", stop=" the")[0].text == ""
    assert generator.generate([[1]], static_prompt="Hello")[0].text == " the the"
    assert generator.generate("Hello", include_prompt_in_result=True)[0].text == "Hello the the"
    with serving(generator) as client:
        request = {"prompt": "Hello", "temperature": 0}
        assert client.texts(**request, echo=True) == ["Hello the the"]
        logprobs = client.ask(**request, logprobs=0).json()["choices"][0]["logprobs"]
    assert (logprobs["tokens"], logprobs["text_offset"]) == ([" the", " the"], [5, 9])


def test_whole_words_are_parted_from_the_prompt(folder):
    generator = fg.load(write_word_tokenizer(folder), threads=1)
    assert generator.generate("w5 </s>", prefix="w6 w7", max_new_tokens=2)[0].text == " w6 w7"


def test_byt5_survives_an_export_and_lists_its_bytes(folder, tmp_path):
    (folder / "tokenizer.json").unlink()
    write_json(folder / "config.json", tiny.CONFIG | {"tokenizer_class": "ByT5Tokenizer"})
    generator = fg.load(fg.export_model(folder, tmp_path / "export"), threads=1)
    assert generator.tokenize("Hi") == [75, 108, 1]
    spell = TokenBytes(generator.tokenizer).spell
    assert b"".join(spell(id_, False) for id_ in generator.tokenize("é")) == "é".encode()


def test_a_reply_is_a_text_of_its_own(spaced):
    assert spaced[0].chat([{"role": "user", "content": "Hello"}]).text == "the the"


def test_a_checkpoints_stop_strings_are_the_default_of_stop(folder, generator, tmp_path):
    options = {"max_new_tokens": 8, "prefix": "ab.cd"}
    write_json(folder / "generation_config.json", {"stop_strings": ["."]})
    whole = generator.generate("Hi", **options)[0].text
    for source in (folder, fg.export_model(folder, tmp_path / "export")):
        stopping = fg.load(source, threads=1)
        assert stopping.generate("Hi", **options)[0].text == "ab"
        assert stopping.generate("Hi", stop="d", **options)[0].text == "ab.c"
        for waiver in ({"stop": []}, {"stop_strings": None}):
            assert stopping.with_defaults(**waiver).generate("Hi", **options)[0].text == whole
