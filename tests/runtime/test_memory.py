"""Memory stays bounded, and running out of it harms as little as it can."""

import pytest

from tests.runtime.support import in_new_process

# A page of the tiny decoder takes 12 KB, so a row of 2,000 tokens takes 1.5 MB.
ENGINE = """
    import pytest
    from fast_generation.engine import Input
    from tests.support.reference_model import tiny_model
    engine = Engine(tiny_model("decoder").packed, 1)
"""


def test_requests_start_again_when_memory_runs_out():
    in_new_process(
        ENGINE
        + """
    inputs = [Input([3 + i], seed=i) for i in range(24)]
    options = {"task": "sample", "max_new_tokens": 700, "return_scores": True}
    with engine.submit(inputs, options) as job:
        engine.step()
        with room_for(6):
            job.wait()
        outputs = [job.read(index) for index in range(job.size)]
    info = engine.info()
    assert info["tokens_computed"] > 24 * 700 and info["cache_bytes"] == 0
    assert outputs == engine.run(inputs, options)
    """
    )


def test_only_the_request_that_cannot_fit_fails():
    in_new_process(
        ENGINE
        + """
    small, greedy = [Input([3]), Input([4])], {"task": "greedy", "max_new_tokens": 100}
    expected = engine.run(small, greedy)
    large = {"task": "sample", "max_new_tokens": 300, "num_return_sequences": 200}
    jobs = [engine.submit(*call) for call in ((small, greedy), (small[:1], large), (small, greedy))]
    with room_for(8):
        while engine.step():
            pass
        with pytest.raises(MemoryError, match="out of memory.*fewer beams"):
            jobs[1].read(0)
        assert engine.run(small, greedy) == expected
    assert [[job.read(0), job.read(1)] for job in jobs[::2]] == [expected] * 2
    """
    )


def test_the_batch_admits_only_what_memory_can_hold():
    in_new_process(
        ENGINE
        + """
    options = {"task": "sample", "max_new_tokens": 2000, "num_return_sequences": 40}
    def started():
        with engine.submit([Input([3])] * 6, options) as job:
            engine.step()
            return sum(bool(job.read(index).hypotheses) for index in range(6))
    with room_for(200):
        assert started() == 2  # of 61 MB each, in three quarters of the room
        with pytest.raises(ValueError, match="input 0 may need 184 MB.*num_return_sequences"):
            engine.submit([Input([3])], options | {"num_return_sequences": 120})
    engine = Engine(engine.model, 1)
    assert started() == 6
    """
    )


def test_a_draft_that_lacked_memory_is_made_later():
    in_new_process("""
    import fast_generation as fg
    generator = fg.load("distilbert/distilgpt2", threads=1)
    def generate():
        return generator.generate("Hello", max_new_tokens=4)
    with room_for(30):
        without = generate()
        assert generator.info["draft"] is None
    before = status_bytes("VmData")
    while generator.info["draft"] != "int8":
        assert generate() == without
    assert status_bytes("VmData") - before > 80e6  # the draft and the screen
    """)


@pytest.mark.parametrize("count", [10_000, pytest.param(100_000, marks=pytest.mark.full)])
def test_many_prompts_take_little_more_than_their_results(count):
    in_new_process(f"""
    generator = tiny_generator()
    distinct = [[index % 53, index // 53] for index in range(997)]
    expected = [result.ids for result in generator.generate(distinct, max_new_tokens=3)]
    prompts = [distinct[index % 997] for index in range({count})]
    with room_for(10 + {count} * 400e-6):
        results = generator.generate(prompts, max_new_tokens=3)
    assert all(result.ids == expected[index % 997] for index, result in enumerate(results))
    assert len(results) == {count}
    """)


@pytest.mark.full
def test_a_short_soak_leaks_nothing():
    in_new_process("""
    import ctypes, gc
    from benchmarks import soak
    generators = [tiny_generator(name, text=True) for name in ("decoder", "relative")]

    class Heap(ctypes.Structure):
        _fields_ = [("others", ctypes.c_size_t * 7), ("used", ctypes.c_size_t),
                    ("rest", ctypes.c_size_t * 2)]
    heap = ctypes.CDLL(None).mallinfo2
    heap.restype = Heap

    def after_a_soak():
        result = soak.measure(generators, 800)
        assert result["probe_texts"] == 1
        assert [generator._engine.info()["cache_bytes"] for generator in generators] == [0, 0]
        gc.collect()
        return result["resident"][1], heap().used, sys.getallocatedblocks()

    # The same calls again, so nothing is new to any cache.
    first, second = after_a_soak(), after_a_soak()
    resident, heap_bytes, objects = (late - early for early, late in zip(first, second))
    assert resident < 8e6 and heap_bytes < 50_000 and objects < 400, (first, second)
    """)
