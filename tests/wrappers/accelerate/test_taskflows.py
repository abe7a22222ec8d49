"""After the patch, PaddleNLP's generation Taskflows give the same text from the engine."""

import json
import socket
import string
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import paddle
import pytest
import sentencepiece
from paddlenlp import Taskflow, transformers
from paddlenlp.taskflow import question_generation

from tests.support import tiny_paddle as tiny

TEXTS = ["今天天气很好我们去公园散步", "山上有花", "河里有鱼和船"]
CODE = ["def f(a):", "x = 1 + y"]
CODEGEN = "Salesforce/codegen-350M-mono"  # the task takes no path, so this is a relative folder


def write_vocabulary(folder, specials, line="{token}\t{id}\n"):
    characters = dict.fromkeys(
        "".join(TEXTS) + "答案：下文" + "".join(map(chr, range(0x4E00, 0x4E40)))
    )
    path = folder / "vocab.txt"
    tokens = [*specials, *characters][: tiny.VOCAB]
    lines = [line.format(token=token, id=index) for index, token in enumerate(tokens)]
    path.write_text("".join(lines), encoding="utf-8")
    return str(path)


def save_unimo(folder):
    vocabulary = write_vocabulary(folder, ["[PAD]", "[CLS]", "[MASK]", "[UNK]", "[SEP]"])
    return tiny.build("unimo"), transformers.UNIMOTokenizer(vocabulary)


def save_pegasus(folder):
    specials = ["[PAD]", "[CLS]", "[unused1]", "[UNK]", "[SEP]", "[unused2]", "[unused3]"]
    vocabulary = write_vocabulary(folder, specials, "{token}\n")
    return tiny.build("pegasus"), transformers.PegasusChineseTokenizer(vocabulary)


def save_plato(folder):
    vocabulary = write_vocabulary(
        folder, ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"], "{token}\n"
    )
    with (folder / "pieces.model").open("wb") as pieces:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=pieces, model_type="char", minloglevel=2
        )
    model = tiny.build("unified", unk_token_id=tiny.PAD)  # PLATO pads with its unknown token
    # The task always samples. With logits this far apart, every draw is the likeliest token.
    for weight in (*model.lm_head.layer_norm.parameters(), model.lm_head.decoder_bias):
        weight.set_value(weight * 50_000)
    return model, transformers.UnifiedTransformerTokenizer(vocabulary, pieces.name)


def save_codegen(folder):
    tokens = [
        "<0>",
        "<1>",
        "<|endoftext|>",
        "Ġ",
        "Ċ",
        *"():=+",
        *string.digits,
        *string.ascii_letters,
    ]
    vocabulary, merges = folder / "vocab.json", folder / "merges.txt"
    vocabulary.write_text(json.dumps(dict(zip(tokens, range(tiny.VOCAB)))))
    merges.write_text("#version: 0.2\n")
    return tiny.build("codegen"), transformers.CodeGenTokenizer(str(vocabulary), str(merges))


SHORT = {"max_length": 10, "min_length": 3, "output_scores": True}
QUESTIONS = [{"context": text, "answer": text[:2]} for text in TEXTS]
# case: task, what builds its model and tokenizer, its settings, its input
CASES = {
    "summary-unimo": ("text_summarization", save_unimo, SHORT | {"batch_size": 2}, TEXTS),
    "summary-pegasus": ("text_summarization", save_pegasus, SHORT | {"batch_size": 2}, TEXTS),
    "dialogue": ("dialogue", save_plato, {"batch_size": 2}, [TEXTS[1:], TEXTS[:1], TEXTS[2:]]),
    "code": ("code_generation", save_codegen, SHORT | {"model": CODEGEN, "top_k": 1}, CODE),
    "questions": ("question_generation", save_unimo, SHORT, QUESTIONS),
}


@pytest.fixture
def offline(monkeypatch, tmp_path):
    attempts = []

    def refuse(*arguments, **keywords):
        attempts.append(arguments)
        raise OSError("this test has no network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    # Unless it thinks that it has, a Taskflow reports its use to PaddleNLP's server.
    monkeypatch.setattr("paddlenlp.taskflow.utils.DOWNLOAD_CHECK", True)
    monkeypatch.chdir(tmp_path)
    yield
    assert not attempts


@pytest.mark.parametrize("case", CASES)
def test_text_to_text(case, offline, patch, engine_calls, monkeypatch):
    task, build, settings, inputs = CASES[case]
    folder = Path(CODEGEN if case == "code" else "model")
    folder.mkdir(parents=True)
    for part in build(folder):
        part.save_pretrained(str(folder))

    def run(**keywords):
        flow = Taskflow(task, task_path=str(folder), **settings, **keywords)
        for layer in flow.task_instance._model.sublayers():
            if hasattr(layer, "causal_mask"):  # 2.8.1's CodeGen does not run natively otherwise
                layer.causal_mask = layer.causal_mask.astype("bool")
        engine_calls.clear()
        paddle.seed(0)
        result = flow(*inputs) if task == "dialogue" else flow(inputs)
        return result if "output_scores" in settings else (result, [0])

    with monkeypatch.context() as context:  # unpatched, this task fails on NumPy 2.4
        context.setattr(question_generation, "math", SimpleNamespace(exp=lambda x: np.exp(x[0])))
        expected, expected_scores = run()
    assert not engine_calls
    assert len(set(expected)) == len(inputs)
    patch()
    for keywords in ({}, {"use_fast": True}, {"use_faster": True}, {"use_faster": False}):
        texts, scores = run(**keywords)
        assert texts == expected
        np.testing.assert_allclose(scores, expected_scores, rtol=1e-4, atol=1e-4)
        assert bool(engine_calls) == all(keywords.values())
    tiny.shared("gpt").generate(max_length=1)
    assert not engine_calls
