"""Builds a peer's environment and converts its model, once, before the peer first starts."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from pathlib import Path

from huggingface_hub import hf_hub_download

from benchmarks.processes import (
    LLAMA_PYTHON,
    ROOT,
    Setup,
    WorkerError,
    capped,
    converted,
    gguf_file,
    openvino_folder,
    say,
)
from benchmarks.workloads import Model

_OPENVINO_REQUIREMENTS = ROOT / "requirements" / "openvino.txt"
_REQUIREMENTS = ROOT / "requirements" / "llama-cpp.txt"
_LIBRARY_ONLY = Path(__file__).with_name("llama_cpp_library_only.cmake")


def cpu_flags() -> list[str]:
    found = re.search(r"(?:flags|Features)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1].split() if found else []


def llama_cpp_version() -> str:
    return _REQUIREMENTS.read_text().partition("llama-cpp-python==")[2].split()[0]


def openvino_version() -> str:
    return _OPENVINO_REQUIREMENTS.read_text().partition("openvino-genai==")[2].split()[0]


def prepare(setup: Setup, model: Model) -> None:
    module = setup.adapter.partition(":")[0]
    if module == "peer_ctranslate2" and not converted(model.name).exists():
        _convert(setup, model, module, model.name)
    if module == "peer_llama_cpp":
        _build_llama_cpp()
        kind = str(setup.arguments["kind"])
        if not (target := gguf_file(model.name, kind)).exists():
            files = [hf_hub_download(model.name, f) for f in ("config.json", "model.safetensors")]
            _convert(setup, model, "gguf_files", *files, kind, target)
    if module == "peer_openvino":
        if not setup.python.exists():
            raise WorkerError("OpenVINO GenAI is not installed. Run `make openvino`.")
        if not openvino_folder(model.name).exists():
            _convert(setup, model, module, model.name)


def _convert(setup: Setup, model: Model, module: str, *arguments: str | Path) -> None:
    say(f"converting {model.name} with {module}")
    command = [setup.python, "-m", f"benchmarks.engines.{module}", *arguments]
    subprocess.run(capped(command), cwd=ROOT, env={**os.environ, **setup.environment}, check=True)


def _llama_cpp_stamp() -> tuple[Path, str]:
    """Returns the stamp file, and the version and CPU flags that a current build records in it."""
    return LLAMA_PYTHON.parents[1] / ".ready", _REQUIREMENTS.read_text() + " ".join(cpu_flags())


def _build_llama_cpp() -> None:
    stamp, wanted = _llama_cpp_stamp()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    say("compiling llama.cpp for this processor. This takes some minutes, once")
    subprocess.run([sys.executable, "-m", "venv", "--clear", stamp.parent], check=True)
    flags = f"-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF -DCMAKE_PROJECT_INCLUDE={_LIBRARY_ONLY}"
    # pip's cache could hold a wheel that was compiled for another processor.
    install = [LLAMA_PYTHON, "-m", "pip", "install", "-q", "--no-cache-dir", "-r", _REQUIREMENTS]
    subprocess.run(install, env={**os.environ, "CMAKE_ARGS": flags}, check=True)
    stamp.write_text(wanted)
