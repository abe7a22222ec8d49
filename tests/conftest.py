"""Loaded before every test module."""

import signal
import zlib  # noqa: F401  Paddle 2.6 exports a zlib of its own, and crashes if that loads first.

from hypothesis import settings

pytest_plugins = ["tests.support.near_ties"]

# A shell starts background jobs with Ctrl-C ignored, and the processes of tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
