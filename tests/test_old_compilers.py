"""The engine builds with a compiler that lacks what GCC 8 and 9 lack.

This machine's compiler plays the part. `make test-cpp-old-gcc` uses a real GCC 8.
"""

import json
import platform
import shlex
import subprocess
import sysconfig
from pathlib import Path

import pytest

OPS = Path(__file__).parent.parent / "ops"

COMPILER = """#!/bin/sh
case "$*" in *-mavx512bf16*) echo "unrecognized option -mavx512bf16" >&2; exit 1;; esac
exec g++ -isystem "$(dirname "$0")" '-D__builtin_cpu_supports(name)=old_cpu_supports(name)' \\
    -include old_cpu_supports.h "$@"
"""
HEADERS = {
    "sanitizer/asan_interface.h": "#error the sanitizers are not installed",
    "charconv": """#pragma once
        #include_next <charconv>
        #undef __cpp_lib_to_chars
        #pragma GCC poison chars_format""",
    "old_cpu_supports.h": """
        constexpr bool is_known(const char* name) { return __builtin_strcmp(name, "avx512bf16"); }
        #define old_cpu_supports(name) [] { static_assert(is_known(name)); return true; }()""",
}


@pytest.fixture(scope="module")
def commands(tmp_path_factory: pytest.TempPathFactory) -> list[dict[str, str]]:
    """The compile commands that CMake chooses for that compiler."""
    folder = tmp_path_factory.mktemp("compiler")
    (folder / "sanitizer").mkdir()
    for name, content in (HEADERS | {"c++": COMPILER}).items():
        (folder / name).write_text(content + "\n")
    (folder / "c++").chmod(0o755)
    cmake = Path(sysconfig.get_path("scripts"), "cmake")
    options = [f"-DCMAKE_CXX_COMPILER={folder}/c++", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    subprocess.run([cmake, "-S", OPS, "-B", folder / "build", *options], check=True)
    return json.loads((folder / "build/compile_commands.json").read_text())


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the missing instructions are x86's")
@pytest.mark.parametrize("part", ["FG_ISA=avx512 ", "/kernels.cc", "/memory.cc", "/json.cc"])
def test_what_depends_on_the_compiler_compiles(part: str, commands: list[dict[str, str]]) -> None:
    (entry,) = (entry for entry in commands if part in entry["command"])
    command = [*shlex.split(entry["command"]), "-fsyntax-only"]
    subprocess.run(command, cwd=entry["directory"], check=True)
