"""The measurement of the machine gives every figure."""

from fast_generation.engine.binding import measure_peak


def test_every_rate_is_measured():
    peak = measure_peak(1, 1 << 20, repeats=1)
    rates = [*peak.bytes_per_second, peak.flops, peak.int8_operations]
    assert len(rates) == 10
    assert all(1e6 < rate < 1e14 for rate in rates)
