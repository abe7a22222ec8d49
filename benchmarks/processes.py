"""Where the peers live, and how to start one without risking the machine's memory."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS_PYTHON = ROOT / ".venv-peers" / "bin" / "python"


def capped(command: Sequence[str | Path], memory_gb: float) -> list[str]:
    """`command`, with allocations past the cap failing. Mapped files and libraries are free."""
    limit = f'ulimit -d {int(memory_gb * 2**20)} && exec "$@"'
    return ["sh", "-c", limit, "sh", *map(str, command)]
