import json

import pytest

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint

GPT, T5 = "distilbert/distilgpt2", "google-t5/t5-small"


@pytest.fixture(scope="package")
def gpt():
    return fg.load(GPT)


@pytest.fixture(scope="package")
def t5():
    return fg.load(T5)


def with_settings(name, folder, settings):
    """A folder with the checkpoint's files, and `settings` added to its generation_config.json."""
    source = open_checkpoint(name).folder
    for path in source.iterdir():
        if path.name != "generation_config.json":
            (folder / path.name).symlink_to(path)
    own = json.loads((source / "generation_config.json").read_text())
    own.pop("_from_model_config", None)
    (folder / "generation_config.json").write_text(json.dumps(own | settings))
    return folder
