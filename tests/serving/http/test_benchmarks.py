"""The arithmetic of the server's benchmarks, and a short soak. Nothing here asserts a time."""

import pytest

from benchmarks import report, server_soak
from benchmarks.tables.server import soak_checks


def test_rates_and_added_times():
    def times(generator, whole, streamed):
        own = {"generator": generator, "whole": whole, "streamed": streamed}
        return own | {"first": [0.5], "resident": 6e8}

    result = {
        "new_tokens": 64,
        "clients": {"1": times([1], [1], [1]), "16": times([3.6], [9, 4, 1], [5])},
        "lone": {"8": times([1, 2, 3], [1.004, 2.001, 3.9], [1.006, 2.006, 3])},
    }
    text = report.tables({"server": result})["server"]
    assert "| 16 | 284 | 256 | 205 | 4.00 | 4.00 | 0.500 | 600 |" in text
    assert "| whole | 8 | 3 | 4.0 | 2.5 to 452.0 |" in text
    assert "| streamed | 8 | 3 | 6.0 | 3.0 to 6.0 |" in text


@pytest.mark.parametrize(
    ("index", "change"),
    list(
        enumerate(
            [{"lost": 1}, {"probe_texts": 2}, {"resident": [100, 103]}, {"probe_seconds": [1, 2.1]}]
        )
    ),
)
def test_each_bound_of_the_soak_can_fail(index, change):
    good = {"lost": 0, "probe_texts": 1, "resident": [100, 101], "probe_seconds": [1, 2]}
    checks = soak_checks(good | {"probes": 9} | change)
    assert [met for *_, met in checks] == [other != index for other in range(4)]


@pytest.mark.full
def test_under_overload_every_request_is_answered_or_refused():
    result = server_soak.measure("distilbert/distilgpt2", seconds=10)
    assert (result["lost"], result["probe_texts"]) == (0, 1)
    assert all(result[name] for name in ("answered", "queue_full", "bad", "left"))
