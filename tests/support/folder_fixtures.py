"""Fixtures on a tiny checkpoint folder, for the tests that read or damage files."""

import pytest

import fast_generation as fg
from fast_generation.cli import main
from tests.support import tiny_folder as tiny


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="session")
def generator(model):
    return fg.load(model, threads=1)


@pytest.fixture
def folder(tmp_path):
    """A checkpoint to damage."""
    return tiny.save(tmp_path / "model")


@pytest.fixture
def run(capsys, model):
    """A command on the tiny model, in this process. Gives its status, stdout and stderr."""

    def run(command, *words, model=model):
        status = main([command, str(model), "--threads", "1", *map(str, words)])
        return status, *capsys.readouterr()

    return run
