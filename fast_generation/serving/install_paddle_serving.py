"""Installs Paddle Serving's pipeline server beside this package. Arguments are passed on to pip.

No extra can do it: the server pins a grpcio that has no wheel for Python 3.10 or later, so pip must
be told to leave its dependencies alone.
"""

from __future__ import annotations

import subprocess
import sys

# What the server imports, pytest included.
_DEPENDENCIES = ("flask", "func-timeout", "grpcio", "protobuf", "pytest", "pyyaml", "six")
_SERVING = ("--no-deps", "paddle-serving-server==0.9.0", "paddle-serving-app==0.9.0")


def main() -> int:
    install = (sys.executable, "-m", "pip", "install", *sys.argv[1:])
    return subprocess.call([*install, *_DEPENDENCIES]) or subprocess.call([*install, *_SERVING])


if __name__ == "__main__":
    sys.exit(main())
