"""Loaded before every test module."""

import gc
import os
import signal
import zlib  # noqa: F401  Paddle 2.6 exports a zlib of its own, and crashes if that loads first.

from hypothesis import settings

pytest_plugins = ["tests.support.near_ties"]

# A shell starts background jobs with Ctrl-C ignored, and the processes of tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A forked child must not collect its parent's garbage: freeing one of Paddle's executors joins
# threads that the child does not have, and crashes.
os.register_at_fork(after_in_child=gc.freeze)

# Whichever test first needs a model downloads it, and must see the same standard error as the rest.
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
