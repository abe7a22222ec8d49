import psutil
import pytest


@pytest.fixture(scope="session", autouse=True)
def _only_loopback():
    interfaces = [name for name, state in psutil.net_if_stats().items() if state.isup]
    assert interfaces == ["lo"], "these tests open servers to all; run `make test-pipelines`"
