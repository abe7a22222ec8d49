"""A forked child inherits held locks, but not the threads that would release them."""

import os
import threading

no_fork = threading.RLock()
"""A fork waits for this. Hold it over work that takes Python's locks, such as a late import."""

os.register_at_fork(
    before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=no_fork.release
)
