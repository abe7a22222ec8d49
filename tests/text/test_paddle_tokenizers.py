"""Our tokenizers against PaddleNLP's, on vocabularies that the tests build."""

import random
import subprocess
import sys

import pytest
from paddlenlp.transformers import UnifiedTransformerTokenizer

from fast_generation.runtime.prompt_encoder import PromptEncoder
from fast_generation.spec import Spec, Stack
from fast_generation.text import adopt_tokenizer, chat, read_tokenizer
from tests.text.vocabularies import (
    TEXTS,
    paddle_tokenizer,
    train_pieces,
    write_json,
    write_lines,
)

CHINESE = ("unimo", "plato", "pegasus", "cpm")
KINDS = (*CHINESE, "t5", "llama", "mbart", "mbart50")


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    """Kind to PaddleNLP's tokenizer, ours, and their folder."""
    found = {}
    for kind in KINDS:
        folder = tmp_path_factory.mktemp(kind)
        native = paddle_tokenizer(kind, folder)
        found[kind] = native, read_tokenizer(folder, "paddlenlp", ""), folder
    return found


def mixed_texts():
    draw = random.Random(0)
    letters = "".join(TEXTS[:-2])
    return TEXTS + ["".join(draw.choices(letters, k=20)) for _ in range(150)]


def id_lists(size, count=200, length=12):
    draw = random.Random(1)
    return [draw.choices(range(size), k=length) for _ in range(count)]


def prefix_layout(tokenizer, *, dialogue):
    sizes = dict.fromkeys(("layers", "heads", "kv_heads", "head_size", "ffn_size", "vocab_size"), 1)
    stack = Stack(**sizes, max_positions=512, activation="relu", attention_scale=1, roles=3)
    spec = Spec(kind="prefix_lm", hidden_size=1, embedding_size=1, decoder=stack)
    return PromptEncoder(spec, tokenizer, dialogue)


def assert_same_row(row, encoded):
    assert list(row.tokens) == encoded["input_ids"]
    assert list(row.types) == encoded["token_type_ids"]
    assert list(row.positions) == encoded["position_ids"]
    assert list(row.roles) == encoded.get("role_ids", [])


@pytest.mark.parametrize("kind", KINDS[2:])
def test_ids_are_paddlenlps(pairs, kind):
    native, ours, _ = pairs[kind]
    for tokenizer in (ours, adopt_tokenizer(native, "")):
        for text in mixed_texts():
            expected = native.build_inputs_with_special_tokens(
                native.convert_tokens_to_ids(native.tokenize(text)), None
            )
            assert [*tokenizer.head, *tokenizer.encode(text), *tokenizer.tail] == expected, text


def native_text(kind, native, ids):
    """As PaddleNLP's Taskflows and samples make text of ids."""
    ids = [index for index in ids if index not in native.all_special_ids]
    if kind in ("unimo", "plato"):
        return "".join(native.merge_subword(native.convert_ids_to_tokens(ids)))
    if kind == "cpm":
        return native.convert_ids_to_string(ids)
    return native.decode(ids, clean_up_tokenization_spaces=False)


@pytest.mark.parametrize("kind", KINDS)
def test_text_is_paddlenlps(pairs, kind):
    native, ours, _ = pairs[kind]
    for ids in [ours.encode(text) for text in TEXTS] + id_lists(native.vocab_size):
        assert ours.decode(ids) == native_text(kind, native, ids), ids


@pytest.mark.parametrize("kind", KINDS)
def test_settled_text_never_changes(pairs, kind):
    native, ours, _ = pairs[kind]
    for ids in [ours.encode(text) for text in TEXTS] + id_lists(native.vocab_size, 100):
        final = ours.decode(ids)
        assert all(final.startswith(ours.decode_settled(ids[:n])) for n in range(len(ids) + 1)), ids


@pytest.mark.parametrize("title", [None, "", "今天的 Title"])
def test_unimo_rows_are_gen_encodes(pairs, title):
    native, ours, _ = pairs["unimo"]
    layout = prefix_layout(ours, dialogue=False)
    for limit in (512, 24):
        for text in mixed_texts():
            expected = native.gen_encode(
                text,
                title=title,
                max_seq_len=limit,
                max_title_len=16,
                max_target_len=1,
                add_start_token_for_decoding=True,
            )
            assert_same_row(layout.row("input", text, limit, title=title), expected)


@pytest.mark.parametrize("style", ["continuous", "relative"])
@pytest.mark.parametrize("limit", [512, 150])
def test_plato_rows_are_dialogue_encodes(pairs, style, limit):
    native, ours, _ = pairs["plato"]
    layout, texts = prefix_layout(ours, dialogue=True), mixed_texts()
    texts.append(texts[0] * 20)
    for end in range(5, len(texts) + 1):
        history, knowledge = texts[end - (1, 3, 5)[end % 3] : end], "今天" if end % 2 else None
        messages = [{"role": "system", "content": knowledge}] if knowledge else []
        messages += [
            {"role": ("user", "assistant")[index % 2], "content": text}
            for index, text in enumerate(history)
        ]
        expected = native.dialogue_encode(
            history,
            knowledge=knowledge,
            max_seq_len=limit,
            max_knowledge_len=8,
            add_start_token_as_response=True,
            is_split_into_words=False,
            return_role_ids=True,
            position_style=style,
        )
        assert_same_row(layout.row("input", messages, limit, position_style=style), expected)


def test_english_plato_keeps_spaces_and_listed_tokens(tmp_path):
    pieces = [piece for piece in train_pieces(tmp_path / "spm.model")[3:] if piece[-1].isascii()]
    marks, listed = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"], ["[laugh]", "<url>"]
    native = UnifiedTransformerTokenizer(
        write_lines(tmp_path / "vocab.txt", marks + listed + pieces),
        str(tmp_path / "spm.model"),
        special_tokens_file=write_lines(tmp_path / "listed.txt", listed),
    )
    native.save_pretrained(str(tmp_path))
    for ours in (read_tokenizer(tmp_path, "paddlenlp", ""), adopt_tokenizer(native, "")):
        for text in [*TEXTS, "[laugh] Hello <url>world, see<url> [laugh][laugh]"]:
            assert ours.encode(text) == native.dialogue_encode(text)["input_ids"][1:-1], text
        for ids in id_lists(native.vocab_size):
            shown = [index for index in ids if index not in native.all_special_ids]
            assert ours.decode(ids) == native.convert_ids_to_string(shown), ids


def test_chat_template_in_paddlenlps_form(tmp_path):
    template = {
        "system": "Be brief.\n",
        "conversation": ["{% if is_first %}^{% endif %}[{{index}}] Q: {{user}}\n", "A: {{bot}}\n"],
        "query": "[{{index}} of {{length}}] Q: {{query}}\nA:",
    }
    native = paddle_tokenizer("llama", tmp_path)
    native.init_chat_template(template)
    write_json(tmp_path / "chat_template.json", template)
    expected = native.apply_chat_template([["a", "b"], ["c", "d"], ["e"]], tokenize=False)
    messages = [{"role": ("user", "assistant")[i % 2], "content": c} for i, c in enumerate("abcde")]
    for ours in (read_tokenizer(tmp_path, "paddlenlp", ""), adopt_tokenizer(native, "")):
        assert chat.render(ours, messages) == expected
        with pytest.raises(ValueError, match="ending with user"):
            chat.render(ours, messages[:2])


def test_chinese_tokenizers_need_no_paddle(pairs):
    script = """if True:
        import pathlib, sys
        sys.modules["paddle"] = sys.modules["paddlenlp"] = None
        from fast_generation.text import read_tokenizer
        for folder in sys.argv[1:]:
            tokenizer = read_tokenizer(pathlib.Path(folder), "paddlenlp", "")
            print(tokenizer.decode(tokenizer.encode("今天天气很好")))
    """
    folders = [pairs[kind][2] for kind in CHINESE]
    run = subprocess.run([sys.executable, "-c", script, *folders], capture_output=True, check=True)
    assert run.stdout.decode().splitlines() == ["今天天气很好"] * 4
    assert not run.stderr
