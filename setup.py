"""Builds `ops/` with CMake into `fast_generation/lib`. Everything else is in pyproject.toml."""

import importlib.metadata
import shutil
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext


def paddle_options() -> list[str]:
    """Without Paddle the op is left out, and compiled when it is first used."""
    try:
        paddle = importlib.metadata.distribution("paddlepaddle")
    except importlib.metadata.PackageNotFoundError:
        return ["-UFG_PADDLE_*"]
    return [
        f"-DFG_PADDLE_DIR={paddle.locate_file('paddle')}",
        f"-DFG_PADDLE_VERSION={paddle.version}",
    ]


class BuildEngine(build_ext):
    def run(self) -> None:
        folder = "build/cmake"
        package = Path("" if self.inplace else self.build_lib, "fast_generation").resolve()
        # Named each time, because CMake remembers the ninja of a build environment that is gone.
        ninja = ["-GNinja", f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja') or 'ninja'}"]
        options = [*ninja, "-DCMAKE_BUILD_TYPE=Release", *paddle_options()]
        self.spawn(["cmake", "-S", "ops", "-B", folder, *options])
        self.spawn(["cmake", "--build", folder])
        self.spawn(["cmake", "--install", folder, "--prefix", str(package)])


class PlatformDistribution(Distribution):
    def has_ext_modules(self) -> bool:
        return True


class AnyPythonWheel(bdist_wheel):
    """The binding is ctypes, so one wheel serves every Python version."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    distclass=PlatformDistribution,
    cmdclass={"build_ext": BuildEngine, "bdist_wheel": AnyPythonWheel},
)
