"""A pytest plugin for `make test-sanitized`: the tests get the engine built with sanitizers."""

from pathlib import Path

from fast_generation import _library

_library.PATH = Path(__file__).parents[2] / "build" / "address" / _library.PATH.name
assert b"__asan_report" in _library.PATH.read_bytes()
