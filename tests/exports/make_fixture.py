"""Adds this Paddle's fixture of the current format: `python -m tests.exports.make_fixture`.

Run it in `.venv` and `.venv-paddle2` when the format version rises. Never rewrite an older fixture.
The expected values are those of PaddleNLP's own model.
"""

import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.

# isort: split
import json
import tempfile
from pathlib import Path

import numpy as np
import paddle

import fast_generation as fg
from fast_generation.exports.manifest import FORMAT_VERSION
from tests.exports.support import FIXTURES, WORDS, write_word_tokenizer
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import native

_ENCODER_DECODER = ("t5", "float32", {"num_layers": 1}, {"num_beams": 3, "length_penalty": 0.6})
_DECODER = ("gpt", "int8", {"num_hidden_layers": 1}, {})


def main():
    major = paddle.__version__[0]
    family, precision, sizes, search = _ENCODER_DECODER if major == "3" else _DECODER
    folder = FIXTURES / f"format-{FORMAT_VERSION}" / f"{family}-paddle{major}"
    if folder.exists():
        raise SystemExit(f"{folder} exists, and later releases must open it as it is")
    model = tiny.build(family, **sizes)
    search = search | {"decode_strategy": "beam_search" if search else "greedy_search"}
    with tempfile.TemporaryDirectory() as words:
        write_word_tokenizer(Path(words))
        fg.export_model(model, folder, tokenizer=words, precision=precision, max_length=8, **search)

    cases = []
    for row in tiny.prompts():
        ids = native(model, row, 8, **search)[0]
        if family == "t5":
            logits = tiny.logits(model, row, [model.config.decoder_start_token_id, *ids[:-1]])
        else:
            logits = tiny.logits(model, row + ids[:-1])[-len(ids) :]
        log_probs = logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))
        cases.append(
            {
                "prompt": " ".join(WORDS[token] for token in row),
                "ids": ids,
                "text": " ".join(WORDS[token] for token in ids if token >= tiny.FIRST_WORD),
                "log_probs": [round(float(p[token]), 5) for p, token in zip(log_probs, ids)],
            }
        )
    folder.with_suffix(".json").write_text(json.dumps(cases) + "\n")


if __name__ == "__main__":
    main()
