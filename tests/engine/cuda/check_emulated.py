"""What only the emulator can count or provoke."""

import ctypes
import gc
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

from fast_generation.cli import doctor
from fast_generation.engine import Engine, Input, devices
from tests.engine.cuda.check_parity import ids
from tests.support.reference_checks import beam_options, random_inputs, run, tiny_engine
from tests.support.reference_model import SPECS, TinyModel, tiny_model

LIBRARY = Path(os.environ["FAST_GENERATION_CUDA_LIBRARY"])
KERNELS = Path(__file__).parents[3] / "ops/cuda/kernels"
GREEDY = {"task": "greedy", "max_new_tokens": 6}
# The parts of the kernel suite that reach each file's barriers.
PARTS = {
    "attention.cu": ["attention"],
    "block.cuh": ["rowwise", "thin"],
    "ranking.cuh": ["choices"],
    "selection.cu": ["choices"],
    "thin_product.cu": ["thin"],
}
BARRIERS = [
    (path.name, number)
    for path in sorted(KERNELS.iterdir())
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads()" in line and "only for speed" not in line
]


class Meters(ctypes.Structure):
    """As in `ops/tests/cuda/emulator/cuda_runtime.h`."""

    COUNTS = ("launches", "graph_launches", "kernels_run", "gemms_run", "allocations")
    COUNTS += ("bytes_to_host", "bytes_in_use")
    SETTINGS = ("capacity", "total", "spoil_captures", "gemm_fault")
    _fields_ = [(name, ctypes.c_int64) for name in COUNTS + SETTINGS]

    def during(self, action):
        before = Meters.from_buffer_copy(self)
        action()
        return {name: getattr(self, name) - getattr(before, name) for name in self.COUNTS}


@pytest.fixture
def meters():
    gc.collect()
    meters = Meters.in_dll(ctypes.CDLL(str(LIBRARY)), "emulator_meters")
    before = Meters.from_buffer_copy(meters)
    yield meters
    for name in Meters.SETTINGS:
        setattr(meters, name, getattr(before, name))


def fresh(name):
    return Engine(tiny_model(name).packed, device="cuda:0")


def third_step(meters, engine, inputs, options):
    with engine.submit(inputs, options):
        for _ in range(3):  # the prompt, then a step that is issued, and one that is captured
            engine.step()
        return meters.during(engine.step)


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (1, GREEDY),
        (1, GREEDY | {"task": "sample", "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2}),
        (2, beam_options("v3", no_repeat_ngram_size=2, eos_token_id=[])),
        (66, GREEDY),  # through cuBLAS
    ],
)
def test_a_step_is_one_graph_that_allocates_and_downloads_nothing(meters, rows, options):
    engine, inputs = fresh("decoder"), random_inputs(rows, longest=3)
    if rows == 2:  # forks take pages, so the pool has to have met as many
        run(engine, inputs, **options)
    counts = third_step(meters, engine, inputs, options)
    assert counts.pop("kernels_run") > 0
    assert (counts.pop("gemms_run") > 0) == (rows > 64)
    assert counts == dict.fromkeys(counts, 0) | {"graph_launches": 1}


@pytest.mark.parametrize("name", ["decoder", "rotary"])  # GPT-2's layer, and Llama's
def test_a_layer_takes_five_launches(meters, name):
    def kernels(layers):
        spec = replace(SPECS[name], decoder=replace(SPECS[name].decoder, layers=layers))
        engine = Engine(TinyModel(spec).packed, device="cuda:0")
        return third_step(meters, engine, random_inputs(2), GREEDY)["kernels_run"]

    assert kernels(3) - kernels(2) == 5


def test_a_spoiled_capture_costs_no_token(meters):
    meters.spoil_captures = 1
    inputs = random_inputs(2)
    expected = ids(run(tiny_engine("decoder"), inputs, **GREEDY))
    assert ids(run(fresh("decoder"), inputs, **GREEDY)) == expected


def test_weights_that_do_not_fit_leave_nothing_behind(meters):
    in_use, engine = meters.bytes_in_use, fresh("decoder")
    meters.capacity = meters.bytes_in_use - 1000
    del engine
    with pytest.raises(MemoryError, match="the GPU is out of memory"):
        fresh("decoder")
    assert meters.bytes_in_use == in_use


@pytest.mark.parametrize("name", ["decoder", "post_norm"])
def test_memory_may_run_out_anywhere_and_the_next_call_works(meters, name):
    inputs, plenty = [Input(list(range(40)) * 2), Input([5, 6])], meters.capacity
    options = beam_options("v3", num_beams=2, max_new_tokens=2)
    expected, failures = ids(run(tiny_engine(name), inputs, **options)), 0
    for spare in (0, 20_000, 60_000, 120_000, 250_000, 1 << 20):
        engine = fresh(name)
        with engine.submit(inputs, options | {"decoder_start_token_id": 1}) as job:
            meters.capacity = meters.bytes_in_use + spare
            job.wait()
            meters.capacity = plenty
            for index in range(job.size):
                try:
                    assert ids([job.read(index)]) == [expected[index]]
                except MemoryError:
                    failures += 1
        assert ids(run(engine, inputs, **options)) == expected
    assert failures >= 6


def test_an_idle_engine_keeps_only_its_share(meters):
    plenty, meters.total = meters.total, 16 << 10
    engine = fresh("decoder")
    meters.total, loaded = plenty, meters.bytes_in_use
    with engine.submit([Input(list(range(40)))] * 8, GREEDY | {"max_new_tokens": 2}) as job:
        engine.step()
        busy, cache = meters.bytes_in_use - loaded, engine.info()["cache_bytes"]
        job.wait()
    assert meters.bytes_in_use - loaded <= busy - cache


def test_an_engine_returns_all_its_memory(meters):
    in_use, engine = meters.bytes_in_use, fresh("relative")
    run(engine, [Input(list(range(40)) * 2)], **GREEDY)
    assert meters.bytes_in_use > in_use
    del engine
    assert meters.bytes_in_use == in_use


def test_auto_and_doctor_notice_a_wrong_gpu(meters):
    meters.gemm_fault = 30
    devices._require_agreement.cache_clear()
    with pytest.raises(RuntimeError, match="cuda:0 fails a quick comparison.*device='cpu'"):
        devices.choose_device("auto")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FAST_GENERATION_ISA", "")
        verdicts = {finding.subject: finding.ok for finding in doctor._back_ends()}
    assert verdicts == {"CPU": True, "cpu": True, "GPU": True, "cuda:0": False}


@pytest.mark.parametrize(("file", "line"), BARRIERS)
def test_the_suite_fails_without_this_barrier(file, line):
    result = subprocess.run(
        [LIBRARY.parents[1] / "test_cuda", *PARTS[file]],
        env=os.environ | {"EMULATOR_SKIP_BARRIER": f"{file}:{line}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1, result.stdout + result.stderr
