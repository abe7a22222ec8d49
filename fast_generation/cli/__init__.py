"""The `fast-generation` command."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from fast_generation.cli import flags
from fast_generation.common.terminal import abandon, notice

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # 128 + the signal, as a shell reports them


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A failure prints one line on stderr."""
    try:
        words = sys.argv[1:] if arguments is None else arguments
        if (name := flags.command_name(words)) in flags.STANDALONE:
            return int(importlib.import_module(f"fast_generation.cli.{name}").main(words[1:]))
        parsed = flags.parse(words)
        from fast_generation.cli import commands  # --help need not wait for NumPy

        return int(getattr(commands, parsed.command)(parsed))
    except KeyboardInterrupt:
        notice("interrupted")
        return _INTERRUPTED
    except BrokenPipeError as error:
        abandon(sys.stdout)
        notice(f"error: {error}")
        return _BROKEN_PIPE
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        notice(f"error: {str(error) or type(error).__name__}")
        return 2 if isinstance(error, flags.UsageError) else 1
