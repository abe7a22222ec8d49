"""Installs the project outside the checkout in each way that a user would, and translates."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

pytestmark = pytest.mark.full

ROOT = Path(__file__).parent.parent
MODEL = "google-t5/t5-small"
PROMPT = "translate English to German: The house is wonderful."
TRANSLATION = "Das Haus ist wunderbar."  # by transformers

WRAPPER = f"""
import sys, paddle, fast_generation as fg
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

assert fg.load_op().is_relative_to(sys.prefix), fg.load_op()
tokenizer = Tokenizer.from_file(hf_hub_download({MODEL!r}, "tokenizer.json"))
ids = paddle.to_tensor([tokenizer.encode({PROMPT!r}).ids])
fast = fg.FasterT5(fg.load_paddle({MODEL!r}))
print(tokenizer.decode(fast(ids, decode_strategy="greedy_search")[:, 0].tolist()))
"""


def run(*command, cwd, **variables):
    """Nothing of the checkout is on the path, but for the tools of its environment."""
    path = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "PYTHONPATH": ""} | variables
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def borrow(folder):
    """Puts this environment's packages first, which saves installing Paddle again."""
    (site,) = folder.glob("lib/python*/site-packages")
    packages = sysconfig.get_path("purelib")
    (site / "borrowed.pth").write_text(f"import sys; sys.path.insert(0, {packages!r})")


def install(folder, *arguments, borrow_packages):
    venv.create(folder)
    if borrow_packages:
        borrow(folder)
        arguments += ("--no-build-isolation", "--no-deps", "--ignore-installed")
    pip = (sys.executable, "-m", "pip", "--python", folder / "bin/python")
    run(*pip, "install", "--no-compile", *arguments, cwd=folder)
    return folder


def translate(folder):
    return run(folder / "bin/fast-generation", "generate", MODEL, PROMPT, cwd=folder).strip()


def translate_by_wrapper(folder):
    """Without a compiler, so that only the op that was installed can serve."""
    return run(folder / "bin/python", "-c", WRAPPER, cwd=folder, CXX="false").strip()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the working tree's files, whether they are committed or not."""
    folder = tmp_path_factory.mktemp("source")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Snapshot"]):
        run(*git, *command, cwd=folder)
    return folder


def build(kind, source, folder):
    run(sys.executable, "-m", "build", kind, "--no-isolation", "--outdir", folder, cwd=source)
    (archive,) = folder.iterdir()
    return archive


def test_wheel(tmp_path):
    wheel = build("--wheel", ROOT, tmp_path / "dist")  # there, the engine is already compiled
    assert "-py3-none-linux_" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    assert {name.split("/")[0].split("-")[0] for name in names} == {"fast_generation"}
    for name in ("py.typed", "lib/src/op.cc", "lib/src/fast_generation.h"):
        assert f"fast_generation/{name}" in names
    folder = install(tmp_path / "environment", wheel, borrow_packages=True)
    assert translate(folder) == TRANSLATION
    assert translate_by_wrapper(folder) == TRANSLATION


def test_sdist(source, tmp_path):
    sdist = build("--sdist", source, tmp_path / "dist")
    folder = install(tmp_path / "environment", sdist, borrow_packages=True)
    assert translate(folder) == TRANSLATION


def test_git_url_brings_the_op_and_no_paddle(source, tmp_path):
    requirement = f"fast-generation @ git+file://localhost{source}"
    folder = install(tmp_path / "environment", requirement, borrow_packages=False)
    assert translate(folder) == TRANSLATION
    assert list(folder.glob("lib/python*/site-packages/paddle*")) == []
    # The op was built against a Paddle that is now gone, and serves another copy of that version.
    borrow(folder)
    assert translate_by_wrapper(folder) == TRANSLATION
