import platform
from pathlib import Path

import pytest


def _instruction_sets():
    if platform.machine() == "aarch64":
        return ["generic", "neon"]
    flags = Path("/proc/cpuinfo").read_text().split()
    needs = {"avx2": "avx2", "avx512": "avx512bw"}
    return ["generic", *(isa for isa, flag in needs.items() if flag in flags)]


@pytest.fixture(params=_instruction_sets())
def isa(request, monkeypatch):
    """Each instruction set of this machine, for the engines that the test makes."""
    monkeypatch.setenv("FAST_GENERATION_ISA", request.param)
    return request.param
