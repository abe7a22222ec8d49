"""Threads, forks and exits."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_void_p

import pytest

from fast_generation.engine import library
from tests.runtime.support import in_new_process, tiny_generator

SEARCHES = [{}, {"do_sample": True, "seed": 1}, {"num_beams": 3}, {"repetition_penalty": 2}]
GENERATOR = """
    generator = tiny_generator(text=True)
    def short(): return generator.generate("Hello", max_new_tokens=8, stop="never")
    def long(): generator.generate([[5]] * 1000, max_new_tokens=2000)
"""
WRAPPER = """
    from tests.wrappers import harness
    wrapper = harness.wrap("gpt", threads=2)
    def short(): return wrapper([[5, 6]], **harness.GREEDY).tolist()
    def long(): wrapper([[5]] * 100_000, **harness.GREEDY)
"""
BUSY_DAEMONS = """
    import os, sys, threading
    expected, started = short(), threading.Semaphore(0)
    def forever(work):
        while True:
            started.release()
            work()
    for work in (short, long):
        threading.Thread(target=forever, args=[work], daemon=True).start()
        started.acquire()
"""


def in_eight_threads(call):
    barrier = threading.Barrier(8)

    def together(index):
        barrier.wait()
        return call(index)

    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(together, range(8)))


def passes_of(fused):
    """Opens the engine that the op keeps for these weights."""
    tensors, spec, name = fused._snapshot
    spans = [(tensor.data_ptr(), tensor.size) for tensor in tensors]
    weights = (library.Weight * len(spans))(*spans)
    place = library.Placement(b"cpu", fused._threads, None, name.encode())
    engine, info = c_void_p(), c_char_p()
    library.call("fg_engine_open", byref(place), spec.encode(), weights, len(spans), byref(engine))
    library.call("fg_engine_info", engine, byref(info))
    library.load().fg_engine_free(engine)
    return json.loads(info.value)["passes"]


def test_eight_threads_get_the_serial_results():
    generator = tiny_generator(text=True)

    def call(index):
        options = SEARCHES[index % 4] | {"max_new_tokens": 20}
        prompt = "word " * (index + 1)
        pieces = "".join(generator.stream(prompt, **options))
        return pieces, generator.generate([prompt, "a"], **options), generator.score(prompt)

    assert in_eight_threads(call) == [call(index) for index in range(8)]


def test_eight_threads_share_a_batch():
    generator, barrier = tiny_generator(), threading.Barrier(8)

    def all_have_started(step):
        if step.step == 0:
            barrier.wait()

    def call(index):
        options = {"do_sample": True, "seed": index, "temperature": 9, "max_new_tokens": 200}
        return generator.generate([[index]], callback=all_have_started, **options)

    assert [len(result.ids) for (result,) in in_eight_threads(call)] == [200] * 8
    assert generator._engine.info()["passes"] < 300


def test_eight_threads_share_a_wrapper():
    from tests.wrappers import harness

    def call(index):
        search = (harness.GREEDY, harness.BEAM, harness.SAMPLE | {"seed": index})[index % 3]
        return [harness.generate("bart", harness.ROWS[turn:], **search) for turn in range(4)]

    serial = [call(index) for index in range(8)]
    assert in_eight_threads(call) == serial


def test_eight_threads_share_a_wrappers_batch():
    """A wrapper has no callback to hold its calls together, so they get many chances to meet."""
    from tests.wrappers import harness

    wrapper = harness.wrap("gpt", threads=1, draft=None)

    def passes_for(calls):
        before = passes_of(wrapper._fused)
        calls(lambda _: wrapper([[5, 6]] * 16, **harness.GREEDY, min_length=10))
        return passes_of(wrapper._fused) - before

    serial = passes_for(lambda call: [*map(call, range(8))])
    assert serial == 80
    assert any(passes_for(in_eight_threads) < serial for _ in range(2000))


@pytest.mark.parametrize(
    "caller",
    [
        pytest.param(GENERATOR, id="generator"),
        pytest.param(WRAPPER, id="wrapper", marks=pytest.mark.full),
    ],
)
def test_forks_and_exits_while_other_threads_generate(caller):
    """A child that had to work off the lost thread's queue would never finish."""
    ending = """
    for turn in range(8):
        if not (child := os.fork()):
            good = short() == expected
            (sys.exit if turn == 0 else os._exit)(int(not good))
        assert os.waitpid(child, 0)[1] == 0
    """
    assert "terminate" not in in_new_process(caller + BUSY_DAEMONS + ending)


def test_an_open_stream_goes_on_after_a_fork_and_may_stay_open():
    stderr = in_new_process("""
    import os, threading, warnings
    warnings.simplefilter("ignore", DeprecationWarning)
    generator = tiny_generator(text=True)
    options = {"max_new_tokens": 40, "do_sample": True, "seed": 1}
    (whole,) = generator.generate("Hello", **options)
    streams, heads = [], []
    def start():
        streams.append(generator.stream("Hello", **options))
        heads.append("".join(next(streams[-1]) for _ in range(5)))
    start()
    thread = threading.Thread(target=start)
    thread.start(), thread.join()
    child = os.fork()
    assert [head + "".join(rest) for head, rest in zip(heads, streams)] == [whole.text] * 2
    start()
    assert not child or os.waitpid(child, 0)[1] == 0
    """)
    assert stderr == ""


def test_an_idle_engine_has_no_thread_that_runs():
    in_new_process("""
    import os, time
    generator = tiny_generator(text=True)
    stream = generator.stream("Hello")
    next(stream)
    def activity():
        files = (Path(f"/proc/self/task/{task}/status") for task in os.listdir("/proc/self/task"))
        others = (path.read_text() for path in files if path.parent.name != str(os.getpid()))
        return [line for text in others for line in text.splitlines()
                if line.startswith("State") or "ctxt_switches" in line]
    # Any thread that spins is running, and any that polls is switched to.
    while True:
        earlier = activity()
        time.sleep(0.4)
        if activity() == earlier and not any("running" in line for line in earlier):
            break
    assert earlier
    """)
