"""The committed exports, a tokenizer for the tiny models, and new processes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).parent / "fixtures"
T5_EXPORT, GPT_EXPORT = FIXTURES / "format-1/t5-paddle3", FIXTURES / "format-1/gpt-paddle2"
NO_GRAPH_EXPORT = FIXTURES / "format-2/gpt-no-graph"
WITHOUT_PADDLE = "import sys; sys.modules['paddle'] = sys.modules['paddlenlp'] = None\n"
"""The start of a script in which importing Paddle fails as it does where none is installed."""
WORDS = ["<pad>", "<s>", "</s>", "<unk>", "<mask>", *(f"w{index}" for index in range(5, 67))]


def write_word_tokenizer(folder, **settings):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(WORDS[:5])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    config = {"tokenizer_class": "PreTrainedTokenizerFast"} | settings
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def cases_of(fixture):
    """What PaddleNLP's own model gave when the fixture was made."""
    return json.loads(fixture.with_suffix(".json").read_text())


def manifest_of(export):
    return json.loads((export / "manifest.json").read_text())


def copy_of(export, parent):
    return Path(shutil.copytree(export, parent / "copy"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def python(*arguments, **settings):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=ROOT, capture_output=True, text=True, timeout=600, check=False, **settings
    )


def output_of(*arguments, **settings):
    result = python(*arguments, **settings)
    assert result.returncode == 0, result.stderr
    return result.stdout
