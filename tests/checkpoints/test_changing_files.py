"""A file of weights that changes during a load gives an error that names it, and no SIGBUS."""

import errno
import fcntl
import multiprocessing
import os
import pickle
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint, open_state_dict, pickles, read_pdparams
from fast_generation.engine.packing import Packer
from fast_generation.models import pack
from tests.models.running import assert_same_weights
from tests.support import tiny_folder as tiny

CHANGED = "changed while it was being read"


def in_a_child(check: Callable[[], None]) -> None:
    """Runs `check` in a process that a signal may end."""
    process = multiprocessing.get_context("fork").Process(target=check)
    process.start()
    process.join()
    assert process.exitcode == 0


def truncate_before(owner: type, method: str, path: Path) -> threading.Thread:
    """At the method's first call, another thread truncates `path` or starts waiting to do so."""
    writer, original = threading.Thread(target=os.truncate, args=(path, 0)), getattr(owner, method)

    def patched(*arguments: Any) -> Any:
        setattr(owner, method, original)
        writer.start()
        while writer.is_alive() and not a_writer_waits(path):
            time.sleep(0.001)
        return original(*arguments)

    setattr(owner, method, patched)
    return writer


def a_writer_waits(path: Path) -> bool:
    locks = Path("/proc/locks").read_text().splitlines()
    return any("BREAKING" in line and f":{path.stat().st_ino} " in line for line in locks)


@pytest.fixture
def with_leases(tmp_path: Path) -> None:
    (path := tmp_path / "leased").touch()
    with path.open() as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            pytest.skip("this file system grants no leases")


@pytest.fixture(params=["model.safetensors", "pytorch_model.bin", "model-2.safetensors"])
def weights_file(request: pytest.FixtureRequest, folder: Path) -> Path:
    if request.param == "pytorch_model.bin":
        (folder / "model.safetensors").unlink()
        (folder / request.param).write_bytes(tiny.torch_bytes(tiny.weights()))
    elif request.param == "model-2.safetensors":
        tiny.save_sharded(folder, tiny.weights())
    return folder / request.param


@pytest.mark.usefixtures("with_leases")
def test_truncated_in_the_middle_of_a_tensor(weights_file: Path) -> None:
    def check() -> None:
        writer = truncate_before(Packer, "matrix", weights_file)
        with pytest.raises(OSError, match=f"{weights_file} {CHANGED}"):
            fg.load(weights_file.parent)
        writer.join()
        assert weights_file.stat().st_size == 0

    in_a_child(check)


@pytest.mark.usefixtures("with_leases")
def test_truncated_while_its_pickle_is_parsed(tmp_path: Path) -> None:
    (path := tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(tiny.weights(), 4))

    def check() -> None:
        truncate_before(pickles.Record, "__init__", path)
        with pytest.raises(OSError, match=f"{path} {CHANGED}"):
            read_pdparams(path)

    in_a_child(check)


def test_truncated_between_opening_and_packing(weights_file: Path) -> None:
    def check() -> None:
        checkpoint = open_checkpoint(weights_file.parent)
        os.truncate(weights_file, 0)
        with pytest.raises(OSError, match=f"{weights_file} {CHANGED}"):
            pack(checkpoint)

    in_a_child(check)


def test_truncated_before_a_tensor_is_read(tmp_path: Path) -> None:
    (path := tmp_path / "model_state.pdparams").write_bytes(pickle.dumps(tiny.weights(), 4))

    def check() -> None:
        weights = open_state_dict("gpt", {}, read_pdparams(path)).weights
        os.truncate(path, 0)
        with pytest.raises(OSError, match=f"{path} {CHANGED}"):
            weights["wte.weight"].read()

    in_a_child(check)


def test_without_a_lease_it_loads_and_still_notices_a_change(
    folder: Path, model: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    def refuse(*_: object) -> int:
        raise OSError(errno.EACCES, "as for another user's file")

    def rewrite(*_: object) -> None:
        os.utime(folder / "model.safetensors", (1, 1))

    expected = pack(open_checkpoint(model))
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    assert_same_weights(pack(open_checkpoint(folder)), expected)
    monkeypatch.setattr(Packer, "table", rewrite)
    with pytest.raises(OSError, match=CHANGED):
        pack(open_checkpoint(folder))


def test_a_file_that_is_replaced_by_renaming_keeps_its_old_weights(
    folder: Path, model: Path
) -> None:
    checkpoint = open_checkpoint(folder)
    (folder / "config.json").rename(folder / "model.safetensors")
    assert_same_weights(pack(checkpoint), pack(open_checkpoint(model)))


def test_a_failed_load_keeps_no_writer_waiting(tmp_path: Path) -> None:
    with pytest.raises(ValueError, match="has no h.2") as kept_with_its_frames:
        fg.load(tiny.save(tmp_path, n_layer=3))
    os.close(os.open(tmp_path / "model.safetensors", os.O_WRONLY | os.O_NONBLOCK))
    del kept_with_its_frames
