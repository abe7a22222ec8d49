"""Chat templates: their variables, where they are read from, and special tokens in messages."""

import json

import pytest

import fast_generation as fg
from fast_generation.text import chat, read_tokenizer
from tests.serving.http.support import serving
from tests.support import peers
from tests.support import tiny_folder as tiny
from tests.text.vocabularies import train_llama_pieces, write_json

HI = [{"role": "user", "content": "Hi"}]
TEMPLATE = (
    "{% if tools is not none %}TOOLS {% endif %}{% if documents is not none %}DOCS {% endif %}"
    "{% for m in messages %}{{ boi_token }}{{ m.name is defined }}{{ m.content.split('|')[-1] }}"
    "{{ eos_token }}{% endfor %}{% if enable_thinking is false %}<think>{% endif %}{{ note }}"
)
CALLS = [
    (HI, {}),
    ([HI[0] | {"name": None}], {"enable_thinking": False, "tools": [{"name": "f"}]}),
    ([{"role": "user", "content": "a</s>b <think> c<boi><other>"}], {"note": "<s> the end"}),
    ([{"role": "user", "content": "x<|endoftext|>y"}, *HI], {"eos_token": "."}),
]
REFERENCE = """
    from transformers import AutoTokenizer
    response = []
    for folder in request["folders"]:
        tokenizer = AutoTokenizer.from_pretrained(folder)
        tokenizer.add_tokens(["<think>", "<other>"])
        tokenizer.save_pretrained(folder)
        response.append([
            tokenizer.apply_chat_template(messages, add_generation_prompt=True, **values).input_ids
            for messages, values in request["calls"]
        ])
"""


@pytest.mark.full
def test_a_chat_has_the_ids_of_transformers(tmp_path):
    folders = []
    for kind in ("GPT2", "Llama"):
        for sanitized in (False, True):
            folders.append(folder := tiny.save(tmp_path / f"{kind}-{sanitized}"))
            if kind == "Llama":
                (folder / "tokenizer.json").unlink()
                train_llama_pieces(folder / "tokenizer.model")
            config = {"tokenizer_class": f"{kind}Tokenizer", "sanitize_control_tokens": sanitized}
            config |= {"boi_token": "<boi>", "chat_template": TEMPLATE}
            write_json(folder / "tokenizer_config.json", config)
    expected = peers.run(REFERENCE, {"folders": [*map(str, folders)], "calls": CALLS})
    assert expected[0] != expected[1] and expected[2] != expected[3]
    for folder, rows in zip(folders, expected, strict=True):
        tokenize = fg.load(folder, threads=1).tokenize
        assert [tokenize(chat, chat_template_kwargs=values) for chat, values in CALLS] == rows


@pytest.mark.parametrize(("library", "text"), [("paddlenlp", "B Hi"), ("transformers", "A Hi")])
def test_paddlenlp_prefers_its_own_file(folder, library, text):
    write_json(folder / "chat_template.json", {"query": "B {{ query }}"})
    write_json(folder / "tokenizer_config.json", {"chat_template": "A {{ messages[0].content }}"})
    assert chat.render(read_tokenizer(folder, library, "gpt2"), HI) == text


def test_variables_reach_the_template_from_every_entrance(folder, run, tmp_path):
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}{{ note }}")
    generator, options = fg.load(folder, threads=1), {"chat_template_kwargs": {"note": " you"}}
    score = generator.generate("Hi you", return_scores=True, max_new_tokens=6)[0].score
    assert generator.chat(HI, return_scores=True, max_new_tokens=6, **options).score == score
    assert generator.score([HI], **options) == generator.score("Hi you")

    flags = ["--chat-template-kwargs", '{"note": " you"}', "--max-new-tokens", 6, "--return-scores"]
    _, output, _ = run("generate", "Hi", "--chat", "--json", *flags, model=folder)
    assert json.loads(output)["score"] == pytest.approx(score)
    assert run("export", tmp_path / "export", *flags, model=folder)[0] == 0
    assert fg.load(tmp_path / "export").chat(HI).score == score
    with serving(generator) as client:
        reply = client.ask(messages=HI, max_tokens=1, **options).json()
    assert reply["usage"]["prompt_tokens"] == len("Hi you")


@pytest.mark.parametrize("values", [["a"], {1: 2}, {"messages": []}, {"a": object()}, "{}"])
def test_bad_variables_are_refused(generator, values):
    with pytest.raises((TypeError, ValueError), match=r"chat_template_kwargs is .* JSON values"):
        generator.chat(HI, chat_template_kwargs=values)


def test_variables_without_messages_are_refused(generator):
    with pytest.raises(ValueError, match="only to inputs that are chat messages"):
        generator.generate("Hi", chat_template_kwargs={"a": 1})
