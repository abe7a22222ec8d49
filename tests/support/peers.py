"""Runs code beside torch, transformers and CTranslate2, which have their own environment."""

import json
import subprocess
import tempfile
import textwrap
from pathlib import Path

from benchmarks.processes import PEERS_PYTHON, ROOT, capped

_PROLOGUE = "import json, pathlib, sys; request = json.load(sys.stdin)\n"
_EPILOGUE = "\npathlib.Path(sys.argv[1]).write_text(json.dumps(response))\n"


def run(script, request=None, *, memory_gb=10):
    """Runs `script` (source text or a Path), which reads `request` and assigns `response`.

    Both travel as JSON, so the script may print what it likes. Importing torch and transformers
    takes seconds: send many cases in one request.
    """
    source = script.read_text() if isinstance(script, Path) else textwrap.dedent(script)
    if not PEERS_PYTHON.exists():
        raise RuntimeError(f"{PEERS_PYTHON} is missing: run `make environments`")
    with tempfile.TemporaryDirectory() as folder:
        response = Path(folder, "response.json")
        process = subprocess.run(
            capped([PEERS_PYTHON, "-c", _PROLOGUE + source + _EPILOGUE, response], memory_gb),
            input=json.dumps(request),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=ROOT,
            check=False,
        )
        if process.returncode:
            raise RuntimeError(f"the peer exited with {process.returncode}:\n{process.stdout}")
        return json.loads(response.read_text())
