"""One wheel under each supported Python and Paddle. `make test-installs` runs these."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest
from huggingface_hub import constants

from fast_generation.checkpoints import open_checkpoint
from tests.test_packaging import MODEL, PROMPT, ROOT, TRANSLATION, WRAPPER, build, run

pytestmark = pytest.mark.installs

WITH_PADDLENLP = ["3.10", "3.11", "3.12"]
PYTHONS = [*WITH_PADDLENLP, "3.13"]
NO_COMPILER = {"CC": "false", "CXX": "false"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    open_checkpoint(MODEL)  # into the cache, while there is a network
    return build("--wheel", ROOT, tmp_path_factory.mktemp("dist"))


@pytest.fixture
def folder(tmp_path):
    yield tmp_path
    shutil.rmtree(tmp_path)  # gigabytes, which pytest would keep


def offline(folder, program, *arguments):
    """With no network, and no program on the path but the environment's own."""
    isolated = (shutil.which("unshare"), "--map-root-user", "--net", folder / "bin" / program)
    variables = {"PATH": str(folder / "bin"), "HF_HUB_OFFLINE": "1", "PIP_CONFIG_FILE": os.devnull}
    return run(*isolated, *arguments, cwd=folder, **variables, **NO_COMPILER).strip()


def install_offline(version, requirement, folder):
    """As docs/installing.md has it: gather the wheels where there is a network, then install."""
    run(f"python{version}", "-m", "venv", folder, cwd=folder, PYENV_VERSION=version)
    gather = (folder / "bin/pip", "wheel", "--use-pep517", "--wheel-dir", "wheels", requirement)
    run(*gather, cwd=folder, **NO_COMPILER)
    local = ("--no-compile", "--no-index", "--find-links", "wheels")
    offline(folder, "pip", "install", *local, requirement)
    assert offline(folder, "python", "--version").startswith(f"Python {version}.")


@pytest.mark.parametrize("version", PYTHONS)
def test_the_wheel_alone_and_then_paddle_serving(wheel, version, folder):
    install_offline(version, wheel, folder)
    assert offline(folder, "fast-generation", "generate", MODEL, PROMPT) == TRANSLATION
    offline(folder, "fast-generation", "export", MODEL, "copy")
    assert offline(folder, "fast-generation", "generate", "copy", PROMPT) == TRANSLATION
    installer = ("-m", "fast_generation.serving.install_paddle_serving", "--no-compile")
    run(folder / "bin/python", *installer, cwd=folder, **NO_COMPILER)
    script = """
"$0/bin/fast-generation" serve "$1" --paddle-serving 2> log &
until "$0/bin/python" "$2/http_client.py" "$3" 2> /dev/null; do kill -0 $! || exit; sleep 1; done
"$0/bin/python" "$2/grpc_client.py" "$3" && kill $! && wait $!
"""
    isolated = ("sh", ROOT / "make/isolated.sh", "sh", "-c", script)
    arguments = (folder, MODEL, ROOT / "export/paddle_serving", PROMPT)
    output = run(*isolated, *arguments, cwd=folder, HF_HUB_OFFLINE="1")
    assert output.splitlines().count(TRANSLATION) == 2


@pytest.mark.parametrize("version", WITH_PADDLENLP)
def test_the_wheel_with_the_cpu_extra(wheel, version, folder):
    install_offline(version, f"{wheel}[cpu]", folder)
    assert offline(folder, "python", "-c", WRAPPER) == TRANSLATION


@pytest.mark.parametrize(
    "packages",
    ["paddlepaddle==2.6.2 numpy==1.26.4", "paddlepaddle==3.0.0", "paddlepaddle==3.2.2"],
    ids=lambda packages: packages.split()[0],
)
def test_eight_processes_under_another_paddle_compile_the_op_once(wheel, packages, folder):
    venv.create(folder)
    python = folder / "bin/python"
    pip = (sys.executable, "-m", "pip", "--python", python, "install", "--no-compile")
    run(*pip, "--no-deps", wheel, cwd=folder)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "others.pth").write_text(sysconfig.get_path("purelib"))  # after its own
    run(*pip, *packages.split(), cwd=folder)

    compiler = folder / "compiler"
    compiler.write_text('#!/bin/sh\necho run >> "$0.log"\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    variables = {"CXX": str(compiler), "XDG_CACHE_HOME": str(folder), "HF_HOME": constants.HF_HOME}
    script = "from fast_generation import load_op; print(flush=True); input(); print(load_op())"
    settings = {"cwd": folder, "env": os.environ | variables | {"PYTHONPATH": ""}, "text": True}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    processes = [subprocess.Popen([python, "-c", script], **pipes, **settings) for _ in range(8)]
    for process in processes:
        process.stdout.readline()  # it has imported Paddle, and waits for the others
    for process in processes:
        print(file=process.stdin, flush=True)
    (library,) = {process.communicate()[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 8
    assert f"paddle_op-{packages.split()[0].partition('==')[2]}-" in library

    assert (
        run(python, "-c", f"import zlib{WRAPPER}", cwd=folder, **variables).strip() == TRANSLATION
    )
    assert (folder / "compiler.log").read_text() == "run\n"
