"""Puts a new export in a folder's place in one step, so that readers find the old or the new."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import fcntl
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from fast_generation.exports.manifest import GRAPHS, MANIFEST, WEIGHTS, has_manifest
from fast_generation.runtime.tokenizer_sources import SAVED_FILES

_OWN_FILES = (MANIFEST, WEIGHTS, *GRAPHS, *SAVED_FILES)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_destination(folder: str | os.PathLike[str]) -> Path:
    """The real path of `folder`, which must be missing, empty or an export."""
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"folder is {folder!r}; it must be a path")
    path = Path(folder).expanduser().resolve()
    if not path.exists():
        return path
    if not path.is_dir():
        problem = "is a file; name a folder"
    elif any(path.iterdir()) and not has_manifest(path):
        problem = f"has files but no export's {MANIFEST}; name a new folder, or delete this one"
    elif path.is_mount() or Path.cwd().is_relative_to(path):
        problem = "is a mount point or the working directory, and cannot be replaced in one step; "
        problem += "name a new folder inside it, or work from elsewhere"
    else:
        return path
    raise ValueError(f"folder {str(path)!r} {problem}")


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder to fill. It becomes `folder` unless the block fails."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name[:40]}.exporting-"
    for abandoned in folder.parent.glob(f"{glob.escape(prefix)}*/lock"):
        _remove_unless_locked(abandoned)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent) as work,
        Path(work, "unlocked").open("w") as lock,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        Path(work, "unlocked").rename(Path(work, "lock"))  # others find it only once it is held
        new = Path(work, "new")
        new.mkdir()
        yield new
        for path in (*new.iterdir(), new):
            _flush(path)
        _publish(new, folder)
        _flush(folder.parent)


def _remove_unless_locked(lock: Path) -> None:
    """Clears up after an export that was killed, unless it holds the only copy of an older one."""
    with contextlib.suppress(OSError), lock.open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not (lock.with_name("old").exists() and lock.with_name("new").exists()):
            shutil.rmtree(lock.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(new: Path, folder: Path) -> None:
    if check_destination(folder).exists():  # checked again, because exporting takes a while

        def own_files(parent: str, names: list[str]) -> list[str]:
            if Path(parent) != folder:
                return []
            return [n for n in names if (new / n).exists() or any(map(Path(n).match, _OWN_FILES))]

        # What the user keeps there, such as a server's config, stays; so do the permissions.
        shutil.copytree(folder, new, symlinks=True, ignore=own_files, dirs_exist_ok=True)
        _exchange(new, folder)
    else:
        new.rename(folder)


def _exchange(new: Path, folder: Path) -> None:
    paths = (_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder))
    if ctypes.CDLL(None, use_errno=True).renameat2(*paths, _RENAME_EXCHANGE) == 0:
        return
    if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS):
        raise OSError(code, os.strerror(code), str(folder))
    # Some file systems, such as NFS, cannot swap two names.
    old = new.with_name("old")
    try:
        folder.rename(old)
        new.rename(folder)
    finally:
        if not folder.exists():
            old.rename(folder)
