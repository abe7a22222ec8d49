"""The `fast-generation` command."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

from fast_generation.cli import flags

_INTERRUPTED, _BROKEN_PIPE = 130, 141  # 128 + the signal, as a shell reports them


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status. A failure is one line on stderr."""
    try:
        words = sys.argv[1:] if arguments is None else arguments
        if (name := flags.command_name(words)) in flags.STANDALONE:
            return int(importlib.import_module(f"fast_generation.cli.{name}").main(words[1:]))
        parsed = flags.parse(words)
        from fast_generation.cli import commands  # --help need not wait for NumPy

        getattr(commands, parsed.command)(parsed)
    except KeyboardInterrupt:
        print("fast-generation: interrupted", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the flush at exit
        return _BROKEN_PIPE
    except (ValueError, TypeError, OSError, MemoryError, RuntimeError) as error:
        message = " ".join(str(error).split()) or type(error).__name__
        print(f"fast-generation: error: {message}", file=sys.stderr)
        return 2 if isinstance(error, flags.UsageError) else 1
    return 0
