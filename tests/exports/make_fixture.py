"""Adds a fixture of the current format: `python -m tests.exports.make_fixture NAME`.

When the format version rises, list exports that need it in `RECIPES`, and make those whose names
end in `paddle2` in `.venv-paddle2`. Never rewrite an older fixture. The expected values are those
of PaddleNLP's own model.
"""

import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.

# isort: split
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle

import fast_generation as fg
from fast_generation.exports.manifest import FORMAT_VERSION
from tests.exports.support import (
    FIXTURES,
    WITHOUT_PADDLE,
    WORDS,
    manifest_of,
    output_of,
    write_word_tokenizer,
)
from tests.support import tiny_paddle as tiny
from tests.wrappers.harness import native

# With min_p=1 only the likeliest token can be drawn, so the reference is greedy search.
_MIN_P = {"decode_strategy": "sampling", "top_k": 0, "temperature": 50.0, "min_p": 1.0}
RECIPES = {"gpt-no-graph": {}, "gpt-min-p-paddle2": _MIN_P, "gpt-min-p-paddle3": _MIN_P}
_EXPORT = """
import json, fast_generation as fg
fg.export_model(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
"""


def main(name):
    folder = FIXTURES / f"format-{FORMAT_VERSION}" / name
    if folder.exists():
        raise SystemExit(f"{folder} exists, and later releases must open it as it is")
    if not name.endswith(("no-graph", f"paddle{paddle.__version__[0]}")):
        raise SystemExit(f"{name} cannot be made under Paddle {paddle.__version__}")
    model = tiny.build("gpt", num_hidden_layers=1)
    options = {"precision": "int8", "max_length": 8} | RECIPES[name]
    with tempfile.TemporaryDirectory() as source:
        model.save_pretrained(source)
        write_word_tokenizer(Path(source))
        if name.endswith("no-graph"):
            output_of("-c", WITHOUT_PADDLE + _EXPORT, source, folder, json.dumps(options))
        else:
            fg.export_model(source, folder, **options)
    assert manifest_of(folder)["format_version"] == FORMAT_VERSION

    cases = []
    for row in tiny.prompts():
        ids = native(model, row, 8, decode_strategy="greedy_search")[0]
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
    main(*sys.argv[1:])
