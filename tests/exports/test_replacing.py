"""An export takes its folder's place whole, or not at all."""

import ctypes
import errno
import multiprocessing
import os
import resource
import signal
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
