"""Finding, compiling and caching the op's library, and holding weights for it."""

import os
import subprocess
import sys

import paddle
import pytest

from fast_generation.checkpoints import open_checkpoint
from fast_generation.engine import library
from fast_generation.models import pack
from fast_generation.wrappers import paddle_op
from tests.support import tiny_paddle as tiny


@pytest.fixture
def other_paddle(monkeypatch, tmp_path):
    """`load_op` as under another Paddle, with a compiler that only counts its runs."""
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\necho run >> "$0.log"\nfor last; do :; done\ntouch "$last"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CXX", str(compiler))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(paddle, "__version__", "9.9.9")
    monkeypatch.setattr(paddle_op, "load_op_meta_info_and_register_op", lambda path: None)
    return paddle_op.load_op.__wrapped__


def test_the_library_is_the_one_for_this_paddle():
    assert paddle_op.load_op().name.startswith(f"paddle_op-{paddle.__version__}")


def test_it_is_compiled_once_per_paddle_and_source(other_paddle, monkeypatch, tmp_path):
    first = other_paddle()
    assert first.parent == tmp_path / "fast_generation"
    assert other_paddle() == first
    monkeypatch.setattr(paddle, "__version__", "9.9.8")
    second = other_paddle()
    (tmp_path / "src").mkdir()
    (tmp_path / "src/op.cc").write_text("// a later release")
    monkeypatch.setattr(paddle_op, "_SOURCES", tmp_path / "src")
    assert len({first, second, other_paddle()}) == 3
    assert (tmp_path / "compiler.log").read_text() == "run\n" * 3


@pytest.mark.parametrize(
    ("compiler", "message"), [("no-such-compiler", "no C.. compiler"), ("false", "failed")]
)
def test_a_failed_compilation_says_why_and_is_not_cached(
    other_paddle, monkeypatch, compiler, message
):
    with monkeypatch.context() as patch:
        patch.setenv("CXX", compiler)
        with pytest.raises(RuntimeError, match=f"9.9.9.*{message}"):
            other_paddle()
    assert other_paddle().exists()


@pytest.mark.full
def test_processes_that_start_together_share_one_real_compilation(tmp_path):
    compiler = tmp_path / "compiler"
    compiler.write_text('#!/bin/sh\necho run >> "$0.log"\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    script = """
import fast_generation as fg, fast_generation.wrappers.paddle_op, paddle
paddle.__version__ += "+other"
fg.load_op()
assert paddle.base.framework.OpProtoHolder.instance().get_op_proto("fast_generation")
"""
    environment = os.environ | {"CXX": str(compiler), "XDG_CACHE_HOME": str(tmp_path)}
    root = library.DIRECTORY.parents[1]
    command = [sys.executable, "-c", script]
    processes = [subprocess.Popen(command, env=environment, cwd=root) for _ in range(2)]
    assert [process.wait() for process in processes] == [0, 0]
    assert (tmp_path / "compiler.log").read_text() == "run\n"


def test_the_tensors_share_the_packers_memory():
    packed = pack(open_checkpoint(tiny.shared("t5")))
    fused = paddle_op.FusedModel(packed)
    addresses = [buffer.ctypes.data for buffer in packed.buffers]
    assert [tensor.data_ptr() for tensor in fused.buffers()] == addresses
    assert not fused.state_dict()
