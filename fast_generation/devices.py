"""Chooses the device that an engine runs on."""

from __future__ import annotations


def choose_device(device: str, draft: str | None = None) -> str:
    """The `device` argument as the engine takes it."""
    if device not in ("auto", "cpu"):
        on_gpu = str(device).startswith(("cuda", "gpu"))
        cause = ", but this build has no CUDA back end" if on_gpu else ""
        raise ValueError(f"device is {device!r}{cause}; it must be 'auto' or 'cpu'")
    return "cpu"
