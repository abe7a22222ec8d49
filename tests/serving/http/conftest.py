import pytest

import fast_generation as fg
from tests.serving.http.support import Gate, serving, write_model


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="package")
def tiny(folder):
    return fg.load(folder, threads=1)


@pytest.fixture(scope="package")
def client(tiny):
    with serving(tiny) as client:
        yield client


@pytest.fixture
def gated(folder):
    """A server with room for three requests, whose engine waits at a gate."""
    generator = fg.load(folder, threads=1, draft=None)
    gate = Gate(generator._engine)
    with serving(generator, max_queue=3) as client:
        yield client, gate
        gate.allow()
