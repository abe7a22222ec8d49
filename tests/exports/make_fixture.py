"""Adds a fixture of the current format: `python -m tests.exports.make_fixture NAME`.

When the format version rises, list exports that need it in `RECIPES`, and make those whose names
end in `paddle2` in `.venv-paddle2`. Never rewrite an older fixture. The expected values are those
of the model in its own library.
"""

import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.

# isort: split
import json
import shutil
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
from tests.support import peers
from tests.support import tiny_paddle as tiny

# With min_p=1 only the likeliest token can be drawn, so the reference is greedy search.
_MIN_P = {"decode_strategy": "sampling", "top_k": 0, "temperature": 50.0, "min_p": 1.0}
RECIPES = {"gpt-no-graph": {}, "gpt-min-p-paddle2": _MIN_P, "gpt-min-p-paddle3": _MIN_P}
_EXPORT = """
import json, fast_generation as fg
fg.export_model(sys.argv[1], sys.argv[2], **json.loads(sys.argv[3]))
"""


# Models with the switches that format 1 lacks, by the names of their parity tests.
HUGGING_FACE = {"gemma3-paddle3": "gemma3_text-all", "phi3-paddle3": "phi3-long"}
PREFIXED = "prefix-paddle3"
_GREEDY = """
import torch, transformers
model, response = transformers.AutoModelForCausalLM.from_pretrained(request["folder"]), []
for row in request["rows"]:
    ids = model.generate(torch.tensor([row]), max_new_tokens=8)
    response.append((ids[0, len(row) :].tolist(), model(ids).logits[0, len(row) - 1 : -1].tolist()))
"""


def _from_paddlenlp(name, source):
    """Saves the model, and returns the export's arguments and each prompt's ids and logits."""
    if name == PREFIXED:
        from tests.tuning.test_paddlenlp import with_prefix

        model, options = with_prefix(), {"adapter": source / "prefix"}
        model.model.save_pretrained(str(source))
        model.save_pretrained(str(source / "prefix"))
    else:
        model, options = tiny.build("gpt", num_hidden_layers=1), {"precision": "int8"}
        model.save_pretrained(str(source))
    answers = []
    for row in tiny.prompts():
        ids = model.generate(input_ids=paddle.to_tensor([row]), max_new_tokens=8)[0][0].tolist()
        answers.append((ids, tiny.logits(model, row + ids[:-1])[-len(ids) :]))
    return options | RECIPES.get(name, {}), answers


def _from_transformers(name, source):
    from tests.models import test_transformers_parity as parity

    case = HUGGING_FACE[name]
    inputs = {"row": [5], "prompts": [], "buckets": [], "cases": {case: parity.CASES[case]}}
    script = Path(parity.__file__).with_name("peer_checkpoints.py")
    peers.run(script, inputs | {"folder": str(source)})
    shutil.copytree(source / case, source, dirs_exist_ok=True)
    return {}, peers.run(_GREEDY, {"folder": str(source), "rows": tiny.prompts()})


def main(name):
    folder = FIXTURES / f"format-{FORMAT_VERSION}" / name
    if folder.exists():
        raise SystemExit(f"{folder} exists, and later releases must open it as it is")
    if not name.endswith(("no-graph", f"paddle{paddle.__version__[0]}")):
        raise SystemExit(f"{name} cannot be made under Paddle {paddle.__version__}")
    with tempfile.TemporaryDirectory() as source:
        make = _from_transformers if name in HUGGING_FACE else _from_paddlenlp
        options, answers = make(name, Path(source))
        options["max_length"] = 8
        write_word_tokenizer(Path(source))
        if name.endswith("no-graph"):
            output_of("-c", WITHOUT_PADDLE + _EXPORT, source, folder, json.dumps(options))
        else:
            fg.export_model(source, folder, **options)
    assert manifest_of(folder)["format_version"] == FORMAT_VERSION

    cases = []
    for row, (ids, logits) in zip(tiny.prompts(), answers, strict=True):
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
