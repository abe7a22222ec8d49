"""Trains a little, and runs a tuned model in each way that it can be deployed."""

import json
import subprocess

import paddle
from starlette.testclient import TestClient

import fast_generation as fg
from fast_generation.serving.http import create_app
from tests.exports.support import write_word_tokenizer
from tests.support import tiny_paddle as tiny
from tests.support.tiny_folder import COMMAND

PROMPTS, NEW_TOKENS = tiny.prompts((6, 6, 6)), 8


def train(model, steps=4):
    """Teaches the model to continue with a few ids, and leaves it in eval mode."""
    trainable = [parameter for parameter in model.parameters() if not parameter.stop_gradient]
    optimizer, ids = paddle.optimizer.Adam(0.05, parameters=trainable), paddle.to_tensor(PROMPTS)
    is_seq2seq = model.config.is_encoder_decoder
    for _ in range(steps):
        output = model(ids, **{"decoder_input_ids": ids} if is_seq2seq else {})
        logits = output[0] if isinstance(output, tuple) else output
        paddle.nn.functional.cross_entropy(logits, ids % 7 + 20).backward()
        optimizer.step()
        optimizer.clear_grad()
    model.eval()
    return model


def native_ids(model, **keywords):
    ids, _ = model.generate(
        input_ids=paddle.to_tensor(PROMPTS), max_new_tokens=NEW_TOKENS, **keywords
    )
    return [row[: row.index(tiny.EOS) + 1] if tiny.EOS in row else row for row in ids.tolist()]


def our_ids(source, **arguments):
    results = fg.load(source, **arguments).generate(PROMPTS, max_new_tokens=NEW_TOKENS)
    return [result.ids for result in results]


def assert_deployed(base, adapter, expected, scratch):
    """The command line, an export, its graph and the server all give the tuned tokens."""
    assert our_ids(base, adapter=adapter) == expected
    (words := scratch / "words").mkdir()
    write_word_tokenizer(words)
    export = scratch / "export"
    flags = ["--adapter", adapter, "--tokenizer", words, "--max-new-tokens", NEW_TOKENS]
    subprocess.run([*COMMAND, "export", *map(str, [base, export, *flags])], check=True)
    assert our_ids(export) == expected
    fg.load_op()
    rows = paddle.jit.load(str(export / "model"))(paddle.to_tensor(PROMPTS))[0].T.tolist()
    assert [row[: len(ids)] for row, ids in zip(rows, expected)] == expected
    generator = fg.load(export)
    with TestClient(create_app(generator, name="tuned"), base_url="http://localhost") as client:
        reply = client.post("/v1/completions", json={"prompt": PROMPTS, "temperature": 0}).json()
    texts = [choice["text"].strip() for choice in reply["choices"]]
    assert texts == [generator.detokenize(ids) for ids in expected]
    return json.loads((export / "manifest.json").read_text())
