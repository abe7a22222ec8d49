"""`--resume`. The output shows how far a run got, and a note beside it identifies the run.

The note's first line describes the run. Each later line records an exception: a row whose output
does not have the usual number of lines, with its fault if it has none.
"""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import itertools
import json
import secrets
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fast_generation.cli.files.lines import Row
from fast_generation.cli.files.output import Output
from fast_generation.cli.flags import UsageError, flag_of
from fast_generation.common.terminal import notice
from fast_generation.generator import Generator

# These change no result, so they may differ.
_WITHOUT_EFFECT = ("threads", "device", "draft", "prefix_cache", "cache_salt", "prediction")
_FLAGS = ("chat", "json", "line_numbers", "target", "column", "target_column")


def _describe(arguments: Namespace, digest: str | None) -> dict[str, Any]:
    """Returns everything that decides the results, in the form that it has after a JSON trip."""
    model = Path(arguments.model).expanduser()
    run = {
        "the command": arguments.command,
        "the model": str(model.resolve()) if model.is_dir() else arguments.model,
        "the input": digest,
    }
    flags = {name: value for name in _FLAGS if (value := getattr(arguments, name, None))}
    for name, value in (flags | arguments.load | arguments.options).items():
        if name not in _WITHOUT_EFFECT:
            run[flag_of(name)] = value
    if isinstance(texts := arguments.load.get("calibration"), list):
        checksum = hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12]
        run["--calibration"] = f"a file with the checksum {checksum}"
    return dict(json.loads(json.dumps(run, default=repr)))


class Resumption:
    """Writes results, and with `--resume` skips the rows whose results `output` already holds."""

    def __init__(self, output: Output, arguments: Namespace, digest: str | None) -> None:
        if arguments.resume and not output.path:
            raise UsageError("--resume needs --output FILE, the regular file that it is to finish")
        output.lock()
        self._output, self._arguments = output, arguments
        self._run = _describe(arguments, digest)
        self._note = output.path and Path(f"{output.path.resolve()}.resume")
        self._size = output.path.stat().st_size if output.path and arguments.resume else 0
        self._kept_bytes = 0
        self._more = self._size > 0
        self.seed: int = secrets.randbits(63)
        """The first row's seed, unless `--seed` or an export gives one."""
        self._exceptions: dict[int | None, tuple[int, str | None]] = {}
        self._has_exceptions = False
        self._model: dict[str, str] = {}
        self._noted = self._more and self._read_note()

    def check_model(self, generator: Generator) -> None:
        """Refuses to resume if the model's files have changed since the run began."""
        if self._note:
            earlier, self._model = self._model, generator.fingerprint()
            for name, then in earlier.items():
                if then != self._model.get(name, then):
                    raise self._refusal(f"{name} have changed since it was begun")

    def unfinished(self, rows: Sequence[Row], lines_each: int) -> Sequence[Row]:
        """Returns those of the next good rows that failed earlier or have no result yet."""
        if not (self._more and self._output.path):
            return rows
        failed = []
        with self._output.path.open("rb") as file:
            file.seek(self._kept_bytes)
            for index, row in enumerate(rows):
                count, fault = self._exceptions.get(row.line, (lines_each, None))
                if fault:
                    failed.append(dataclasses.replace(row, fault=fault))
                    continue
                lines = list(itertools.islice(file, count))
                if len(lines) < count or not lines[-1].endswith(b"\n"):
                    self._more = False
                    return [*failed, *rows[index:]]
                if not self._belongs(lines[0], row):
                    raise self._refusal(f"another result stands where line {row.line}'s belongs")
                self._kept_bytes += sum(map(len, lines))
        return failed

    def begin(self) -> None:
        """Prepares for the first new result. The note is written before the output holds any."""
        if not self._output.begun:
            self._output.begin(self._kept_bytes)
            if not self._noted:
                self._write_note("w", {"run": self._run, "model": self._model, "seed": self.seed})

    def write(self, row: Row, text: str, lines_each: int) -> None:
        if (count := text.count("\n")) != lines_each:
            self._has_exceptions = True
            self._write_note("a", [row.line, count, row.fault])
        self._output.write(text)

    def finish(self, rows_left_out: bool) -> None:
        """Removes the note, unless it is needed to tell which row each result belongs to."""
        if self._more and self._kept_bytes < self._size:
            raise self._refusal("it holds more results than the input has rows")
        self._output.begin(self._kept_bytes)
        numbered = self._arguments.json or self._arguments.line_numbers
        ambiguous = self._exceptions or self._has_exceptions or (rows_left_out and not numbered)
        if self._note and not ambiguous:
            self._note.unlink(missing_ok=True)

    def _write_note(self, mode: str, entry: object) -> None:
        """Adds an entry after a line break, which ends any torn line. Skips read-only folders."""
        with self._output.named_failures(), contextlib.suppress(PermissionError):
            if self._note:
                with self._note.open(mode) as file:
                    file.write("\n" * (mode == "a") + json.dumps(entry))

    def _read_note(self) -> bool:
        if not (self._note and self._note.exists() and (lines := self._note.read_bytes())):
            notice(f"there is no {self._note}, so the input and options are taken to be the same")
            return False
        first, *exceptions = lines.splitlines()
        try:
            note = json.loads(first)
            earlier, self.seed = dict(note["run"]), int(note["seed"])
            self._model = dict(note["model"])
        except (ValueError, TypeError, KeyError):
            raise self._refusal(f"{self._note} is damaged") from None
        for entry in exceptions:
            with contextlib.suppress(ValueError):  # torn, before its result was written
                line, count, fault = json.loads(entry)
                self._exceptions[line] = count, fault
        for name in earlier | self._run:
            then, now = earlier.get(name), self._run.get(name)
            if name == "the input":
                if then and now and then != now:  # a pipe has no digest
                    raise self._refusal("the input has changed since it was begun")
            elif then != now:
                then, now = ("not given" if value is None else value for value in (then, now))
                raise self._refusal(f"{name} was {then} when it was begun, and is {now} now")
        return True

    def _belongs(self, result: bytes, row: Row) -> bool:
        if not self._arguments.json:
            return not self._arguments.line_numbers or result.startswith(f"{row.line}\t".encode())
        try:
            return bool(json.loads(result)["line"] == row.line)
        except (ValueError, TypeError, KeyError):
            return False

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(
            f"cannot resume {self._output.name}: {cause}; "
            "repeat the first command on the same input, or leave out --resume to start anew"
        )
