"""Replaces an export atomically, so that a reader finds either the old one or the new one.

Whatever else the user keeps in the folder is linked or moved, never copied, so that open files and
working directories stay valid. Each export has a hidden work folder beside its destination:

    lock         locked for as long as the export runs
    new/         the new export; after the swap, the old one
    old/         the old export, on file systems that cannot swap two names
    destination  the folder's name and the new export's file names, written before anything is moved
"""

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

from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName
from fast_generation.exports.manifest import GRAPHS, MANIFEST, WEIGHTS, has_manifest
from fast_generation.runtime.tokenizer_sources import SAVED_FILES

_OWN_FILES = (MANIFEST, WEIGHTS, *GRAPHS, *SAVED_FILES)
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


def check_destination(folder: str | os.PathLike[str]) -> Path:
    """Returns the real path of `folder`, which must be missing, empty or an export."""
    if not isinstance(folder, str | os.PathLike):
        raise InvalidTypeError(OptionName("folder"), f" is {folder!r}; it must be a path")
    path = Path(folder).expanduser().resolve()
    if not path.exists():
        return path
    if not path.is_dir():
        problem = "is a file; name a folder"
    elif any(path.iterdir()) and not has_manifest(path):
        problem = f"has files but no export's {MANIFEST}; name a new folder, or delete this one"
    elif path.is_mount() or Path.cwd() == path:
        problem = "is a mount point or the working directory, and cannot be replaced in one step; "
        problem += "name a new folder inside it, or work from elsewhere"
    else:
        return path
    raise InvalidValueError(OptionName("folder"), f" {str(path)!r} {problem}")


@contextlib.contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yields an empty folder to fill. It becomes `folder` unless the block raises."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".{folder.name[:40]}.exporting-"
    for abandoned in folder.parent.glob(f"{glob.escape(prefix)}*/lock"):
        with contextlib.suppress(OSError), abandoned.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)  # fails unless its export was killed
            _clean_up(abandoned.parent)
    work = Path(tempfile.mkdtemp(prefix=prefix, dir=folder.parent))
    with (work / "unlocked").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            (work / "unlocked").rename(work / "lock")  # others find it only once it is held
            new = work / "new"
            new.mkdir()
            yield new
            for path in (*new.iterdir(), new):
                _flush(path)
            _publish(new, folder)
            _flush(folder.parent)
        finally:
            _clean_up(work)


def _clean_up(work: Path) -> None:
    """Deletes a work folder, but first returns the user's files that are in it to their folder."""
    new, old, destination = work / "new", work / "old", work / "destination"
    if destination.exists() and (note := destination.read_bytes()):
        name, *written = os.fsdecode(note).split("/")
        folder = work.with_name(name)
        if old.exists() and new.exists():  # the export stopped between the two renames of a swap
            old.rename(folder)
        for entry in (*_users_entries(new, written), *_users_entries(old, written)):
            target = folder / entry.name
            while os.path.lexists(target) and not os.path.samestat(entry.lstat(), target.lstat()):
                target = folder / f"{target.name}.kept"  # the name was taken meanwhile
            entry.rename(target)
        destination.unlink()
    shutil.rmtree(work, ignore_errors=True)


def _users_entries(folder: Path, written: list[str]) -> list[Path]:
    """Returns the user's own files and subfolders, such as a server's config."""
    entries = folder.iterdir() if folder.exists() else ()
    return [e for e in entries if e.name not in written and not any(map(e.match, _OWN_FILES))]


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _publish(new: Path, folder: Path) -> None:
    if not check_destination(folder).exists():  # checked again, because exporting takes a while
        new.rename(folder)
        return
    written, destination = [path.name for path in new.iterdir()], new.with_name("destination")
    destination.write_bytes(os.fsencode("/".join([folder.name, *written])))
    _flush(destination)
    for entry in _users_entries(folder, written):
        _carry_over(entry, new / entry.name)
    shutil.copystat(folder, new)
    _exchange(new, folder)


def _carry_over(entry: Path, target: Path) -> None:
    """Links `entry` where that is possible, so that its path is never missing, or else moves it."""
    try:
        os.link(entry, target, follow_symlinks=False)
    except OSError:  # a subfolder, or a file system without hard links
        try:
            entry.rename(target)
        except FileNotFoundError:
            pass  # it was deleted meanwhile
        except OSError as error:
            raise OSError(error.errno, f"{entry} cannot be moved ({error.strerror})") from error


def _exchange(new: Path, folder: Path) -> None:
    paths = (_AT_FDCWD, bytes(new), _AT_FDCWD, bytes(folder))
    if ctypes.CDLL(None, use_errno=True).renameat2(*paths, _RENAME_EXCHANGE) == 0:
        return
    if (code := ctypes.get_errno()) not in (errno.EINVAL, errno.ENOSYS):
        raise OSError(code, os.strerror(code), str(folder))
    # Some file systems, such as NFS, cannot swap two names.
    folder.rename(new.with_name("old"))
    new.rename(folder)
