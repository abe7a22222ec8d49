"""An export takes its folder's place whole, or not at all."""

import ctypes
import errno
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

import fast_generation as fg
from fast_generation import exporting
from fast_generation.exports import reading, replacing, writing
from tests.exports.support import GPT_EXPORT, T5_EXPORT, cases_of, contents, copy_of


def answers_as(fixture, generator):
    case = cases_of(fixture)[0]
    return generator.generate(case["prompt"])[0].ids == case["ids"]


def exit_status_of(function):
    process = multiprocessing.get_context("fork").Process(target=function)
    process.start()
    process.join()
    return process.exitcode


@pytest.fixture
def old(tmp_path):
    return copy_of(GPT_EXPORT, tmp_path)


@pytest.fixture
def without_exchange(monkeypatch):
    """As on NFS."""

    def refuse(*_):
        ctypes.set_errno(errno.EINVAL)
        return -1

    library = SimpleNamespace(renameat2=refuse)
    fake = SimpleNamespace(CDLL=lambda *_, **__: library, get_errno=ctypes.get_errno)
    monkeypatch.setattr(replacing, "ctypes", fake)


def test_replacing_keeps_the_users_files_and_running_generators(old):
    (old / "logs").mkdir()
    (old / "logs/vocab.txt").write_text("log")
    (old / "config.yml").write_text("port: 1")
    (old / "merges.txt").write_text("of the old tokenizer")
    old.chmod(0o750)
    (link := old.with_name("link")).symlink_to(old)
    running = fg.load(old)
    fg.export_model(T5_EXPORT, link)
    assert answers_as(T5_EXPORT, fg.load(link)) and answers_as(GPT_EXPORT, running)
    listed = {"manifest.json", *reading.read_export(old).manifest["files"]}
    assert {path.name for path in old.iterdir()} == listed | {"logs", "config.yml"}
    assert (old / "logs/vocab.txt").read_text() == "log"
    assert old.stat().st_mode & 0o777 == 0o750
    assert sorted(old.parent.iterdir()) == [old, link] and link.is_symlink()


def test_an_export_can_replace_itself_and_a_damaged_one(old):
    fg.export_model(old, old, max_new_tokens=1)
    assert len(fg.load(old).generate("w65 w50")[0].ids) == 1
    os.truncate(old / "manifest.json", 100)
    assert answers_as(T5_EXPORT, fg.load(fg.export_model(T5_EXPORT, old)))


@pytest.mark.parametrize("name", ["thesis.txt", "manifest.json", "model.pdiparams"])
def test_another_folder_is_never_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(ValueError, match="has files but no export's manifest.json; name a new"):
        fg.export_model(T5_EXPORT, tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        fg.export_model(T5_EXPORT, tmp_path / name)
    assert contents(tmp_path) == {name: b'{"mine": 1}'}


def test_the_working_directory_is_not_replaced(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="working directory"):
        fg.export_model(T5_EXPORT, ".")


@pytest.mark.parametrize(
    ("module", "step"),
    [(writing, "write_tensors"), (exporting, "_try_out"), (replacing, "_exchange")],
)
def test_a_killed_export_leaves_the_old_one_and_is_cleared_up(module, step, old):
    def export_and_die():
        setattr(module, step, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
        fg.export_model(T5_EXPORT, old)

    assert exit_status_of(export_and_die) == -signal.SIGKILL
    assert contents(old) == contents(GPT_EXPORT)
    assert len(list(old.parent.iterdir())) == 2
    fg.export_model(T5_EXPORT, old)
    assert list(old.parent.iterdir()) == [old]


def test_a_failed_write_leaves_the_old_one(old):
    def export_without_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        with pytest.raises(OSError, match=f"cannot write {old}: File too large"):
            fg.export_model(T5_EXPORT, old)

    assert exit_status_of(export_without_room) == 0
    assert contents(old) == contents(GPT_EXPORT) and list(old.parent.iterdir()) == [old]


def test_two_exports_at_once_end_with_the_later_one(old, monkeypatch):
    def export_another(*_):
        monkeypatch.undo()
        fg.export_model(GPT_EXPORT, old)

    monkeypatch.setattr(exporting, "_try_out", export_another)
    assert answers_as(T5_EXPORT, fg.load(fg.export_model(T5_EXPORT, old)))


def test_a_reader_that_is_overtaken_gets_the_new_export(old, monkeypatch):
    def verify_then_replace(folder):
        monkeypatch.undo()
        manifest = reading.verify(folder)
        fg.export_model(T5_EXPORT, old)
        return manifest

    monkeypatch.setattr(reading, "verify", verify_then_replace)
    assert answers_as(T5_EXPORT, fg.load(old))


@pytest.mark.usefixtures("without_exchange")
def test_a_file_system_that_cannot_swap_names(old, monkeypatch):
    rename = Path.rename

    def fail_for_the_new(path, target):
        if path.name == "new":
            raise KeyboardInterrupt
        return rename(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", fail_for_the_new)
        with pytest.raises(KeyboardInterrupt):
            fg.export_model(T5_EXPORT, old)
    assert contents(old) == contents(GPT_EXPORT)
    assert answers_as(T5_EXPORT, fg.load(fg.export_model(T5_EXPORT, old)))
    assert list(old.parent.iterdir()) == [old]


@pytest.fixture(params=["usual", "without_exchange", "without_links"])
def any_file_system(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> None:
    def refuse(*_: object, **__: object) -> None:
        raise OSError(errno.EPERM, "as on FAT")

    if request.param == "without_exchange":
        request.getfixturevalue(request.param)
    elif request.param == "without_links":
        monkeypatch.setattr(os, "link", refuse)


def add_users_files(folder: Path) -> dict[str, int]:
    """Gives the folder a file, a subfolder and links. Returns their inodes."""
    (folder / "logs").mkdir()
    (folder / "logs/run.log").write_text("a")
    (folder / "run.log").write_text("a")
    (folder / "latest").symlink_to("logs")
    (folder / "dead").symlink_to("gone")
    return users_inodes(folder)


def users_inodes(folder: Path) -> dict[str, int]:
    names = ("logs", "logs/run.log", "run.log", "latest", "dead")
    return {name: (folder / name).lstat().st_ino for name in names}


def assert_holds_only(fixture: Path, folder: Path, inodes: dict[str, int]) -> None:
    assert answers_as(fixture, fg.load(folder)) and users_inodes(folder) == inodes
    users = {path.name for path in folder.iterdir()} - contents(fixture).keys()
    assert users == {"logs", "run.log", "latest", "dead"}
    assert list(folder.parent.iterdir()) == [folder]


@pytest.mark.usefixtures("any_file_system")
def test_the_users_files_stay_the_same_files(old: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    inodes = add_users_files(old)
    monkeypatch.chdir(old / "logs")
    with (old / "run.log").open("a") as outer, Path("run.log").open("a") as inner:
        fg.export_model(T5_EXPORT, old)
        outer.write("b")
        inner.write("c")
    assert ((old / "run.log").read_text(), (old / "logs/run.log").read_text()) == ("ab", "ac")
    assert Path.cwd() == old / "logs"
    assert_holds_only(T5_EXPORT, old, inodes)


def test_files_that_appear_during_the_swap_are_kept(
    old: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def write_then_exchange(new: Path, folder: Path) -> None:
        monkeypatch.undo()
        assert (old / "run.log").read_text() == "a"  # a linked file is never missing
        (old / "late.txt").write_text("late")
        (old / "logs").mkdir()
        (old / "logs/run.log").write_text("again")
        replacing._exchange(new, folder)

    add_users_files(old)
    monkeypatch.setattr(replacing, "_exchange", write_then_exchange)
    fg.export_model(T5_EXPORT, old)
    names = ("late.txt", "logs/run.log", "logs.kept/run.log")
    assert [(old / name).read_text() for name in names] == ["late", "a", "again"]


@pytest.mark.usefixtures("any_file_system")
def test_a_subfolder_that_cannot_move_leaves_everything_as_it_was(
    old: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    inodes, rename, listed = add_users_files(old), Path.rename, Path.iterdir

    def refuse_the_mount(path: Path, target: Path) -> Path:
        if path.name == "mount":
            raise OSError(errno.EBUSY, "Busy")
        return rename(path, target)

    (old / "mount").mkdir()
    monkeypatch.setattr(Path, "rename", refuse_the_mount)
    monkeypatch.setattr(Path, "iterdir", lambda path: sorted(listed(path)))  # after "logs"
    with pytest.raises(OSError, match=f"{old}/mount cannot be moved .Busy"):
        fg.export_model(T5_EXPORT, old)
    (old / "mount").rmdir()
    assert_holds_only(GPT_EXPORT, old, inodes)


@pytest.mark.usefixtures("any_file_system")
@pytest.mark.parametrize("ending", ["killed", "interrupted"])
def test_no_file_is_lost_wherever_an_export_stops(ending: str, tmp_path: Path) -> None:
    """Stops after the first rename, then after the second, and so on until the export succeeds."""

    def replace(folder: Path, fixture: Path) -> None:
        with replacing.replacing(folder) as new:
            shutil.copytree(fixture, new, dirs_exist_ok=True)

    def replace_and_stop(folder: Path, renames: int) -> None:
        rename, counter = Path.rename, itertools.count(1)

        def rename_and_stop(path: Path, target: Path) -> None:
            rename(path, target)
            if next(counter) == renames:
                os.kill(os.getpid(), signal.SIGKILL if ending == "killed" else signal.SIGINT)

        Path.rename = rename_and_stop
        replace(folder, T5_EXPORT)

    for renames in itertools.count(1):
        folder = copy_of(GPT_EXPORT, tmp_path / str(renames))
        inodes = add_users_files(folder)
        if exit_status_of(partial(replace_and_stop, folder, renames)) == 0:
            break
        replace(folder, T5_EXPORT)
        assert_holds_only(T5_EXPORT, folder, inodes)
    assert renames > 3


def test_a_killed_exports_files_go_back_to_its_own_folder(tmp_path: Path) -> None:
    """Work folders are named after only the first 40 characters of their destination."""
    first, second = (tmp_path / ("x" * 40 + end) for end in "12")
    inodes = add_users_files(shutil.copytree(GPT_EXPORT, first))

    def export_and_die() -> None:
        replacing._exchange = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        fg.export_model(T5_EXPORT, first)

    assert exit_status_of(export_and_die) == -signal.SIGKILL
    shutil.rmtree(fg.export_model(T5_EXPORT, second))
    assert_holds_only(GPT_EXPORT, first, inodes)


def test_an_exports_file_with_an_unusual_name_is_replaced(old: Path) -> None:
    for content in ("first", "second"):
        with replacing.replacing(old) as new:
            shutil.copytree(T5_EXPORT, new, dirs_exist_ok=True)
            (new / "custom.bpe").write_text(content)
    assert contents(old) == contents(T5_EXPORT) | {"custom.bpe": b"second"}
