"""Loaded before every test module."""

import zlib  # noqa: F401  Paddle 2.6 exports a zlib of its own, and crashes if that loads first.

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
