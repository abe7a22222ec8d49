"""A pytest plugin for `make test-sanitized`: the tests get the engine built with sanitizers."""

from pathlib import Path

from fast_generation.engine import library

library.PATH = Path(__file__).parents[2] / "build" / "address" / library.PATH.name
assert b"__asan_report" in library.PATH.read_bytes()
