import pytest

import fast_generation as fg
from tests.serving.pipelines import tiny

collect_ignore = ["isolated"]  # `make test-pipelines` runs them, in a network of their own


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return tiny.write(tmp_path_factory.mktemp("checkpoint"))


@pytest.fixture(scope="session")
def local(checkpoint):
    """The in-process generator, whose results every deployment must give."""
    return fg.load(checkpoint)
