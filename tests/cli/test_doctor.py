"""`fast-generation doctor` and the choice of a device, where no GPU can be used."""

import json
import os
import subprocess
import sys

import numpy as np
import paddle
import pytest

from fast_generation.engine import devices, selfcheck


def doctor(**environment):
    command = [sys.executable, "-m", "fast_generation", "doctor", "--json"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    findings = [json.loads(line) for line in result.stdout.splitlines()]
    return result.returncode, {finding.pop("subject"): finding for finding in findings}


def test_a_sound_install():
    status, findings = doctor()
    assert status == 0
    assert findings["Paddle"]["text"].startswith(paddle.__version__)
    assert findings["op"]["text"].endswith(".so")
    assert findings["cpu"]["text"] == "agrees with the portable kernels"
    assert findings["GPU"]["text"].startswith("none: ")


def test_a_broken_paddle_and_a_broken_cuda_library(tmp_path):
    (tmp_path / "paddle.py").write_text("raise ImportError('libgomp.so.1 is missing')")
    (tmp_path / "cuda.so").write_text("not a library")
    status, findings = doctor(
        PYTHONPATH=str(tmp_path), FAST_GENERATION_CUDA_LIBRARY=str(tmp_path / "cuda.so")
    )
    assert status == 1
    assert {subject for subject, finding in findings.items() if not finding["ok"]} == {
        "Paddle",
        "GPU",
    }
    assert "libgomp.so.1 is missing" in findings["Paddle"]["text"]
    assert "cuda.so" in findings["GPU"]["text"]


def test_auto_warns_of_a_broken_cuda_library_and_cuda_raises(monkeypatch, tmp_path):
    monkeypatch.setenv("FAST_GENERATION_CUDA_LIBRARY", str(tmp_path / "gone.so"))
    with pytest.warns(UserWarning, match="no GPU is used.*gone.so"):
        assert devices.choose_device("auto") == "cpu"
    with pytest.raises(RuntimeError, match="device is 'cuda', but the CUDA back end does not load"):
        devices.choose_device("cuda")


@pytest.mark.parametrize("device", ["tpu", "cuda:", "cuda:-1", "cuda:1x", 0, None])
def test_unknown_devices(device):
    with pytest.raises(ValueError, match="it must be 'auto', 'cpu', 'cuda' or 'cuda:N'"):
        devices.choose_device(device)


@pytest.mark.parametrize("wrong", [[[1, 3]], np.array([1.0, np.nan]), np.array([1.0, 2.001])])
def test_the_comparison_notices(wrong):
    key, right = ("decoder", "float32", "answers"), [[1, 2]]
    right = right if isinstance(wrong, list) else np.array([1.0, 2.0])
    assert selfcheck.faults_of({key: right}, {key: right}) == []
    assert len(selfcheck.faults_of({key: wrong}, {key: right})) == 1
