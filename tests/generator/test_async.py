"""`agenerate` and `astream`."""

import asyncio
import threading
import time

import pytest

STORY = "The quick brown fox"
ENDLESS = {"min_new_tokens": 1000, "max_new_tokens": 1000}


async def pieces_of(stream):
    return [piece async for piece in stream]


@pytest.mark.parametrize(
    "options",
    [{}, {"do_sample": True, "seed": 3, "n": 2}, {"num_beams": 2}, {"stop": "es"}],
    ids=str,
)
def test_results_are_generates(gpt, options):
    inputs, options = [STORY, "1 2 3", [5, 6]], options | {"max_new_tokens": 8}
    assert asyncio.run(gpt.agenerate(inputs, **options)) == gpt.generate(inputs, **options)


def test_tasks_share_the_engine(gpt):
    async def main():
        stream = pieces_of(gpt.astream("1 2 3 4", max_new_tokens=6))
        return await asyncio.gather(
            stream, gpt.agenerate("a b c d", max_tokens=3), gpt.agenerate([])
        )

    pieces, (result,), nothing = asyncio.run(main())
    assert "".join(pieces) == " 5 6 7 8 9 10"
    assert result == gpt.generate("a b c d", max_tokens=3)[0]
    assert nothing == []


def test_more_inputs_than_a_window(gpt, monkeypatch):
    monkeypatch.setattr("fast_generation.runtime.windows.WINDOW", 2)
    inputs = [[token] for token in range(5, 12)]
    assert asyncio.run(gpt.agenerate(inputs, max_tokens=2)) == gpt.generate(inputs, max_tokens=2)


def test_errors_reach_the_task(gpt):
    with pytest.raises(ValueError, match="input 1") as caught:
        asyncio.run(gpt.agenerate(["a", [10**6]]))
    assert caught.value.index == 1
    with pytest.raises(ValueError, match="a stream is one text"):
        gpt.astream("a", do_sample=True, n=2)


def assert_nothing_runs(generator):
    """A step that had begun may still end. After that, only a new call's tokens are computed."""
    generator.generate([[5]], max_new_tokens=1)
    before = generator.stats["tokens_computed"]
    generator.generate([[5]], max_new_tokens=3)
    assert generator.stats["tokens_computed"] == before + 3


@pytest.mark.parametrize("streams", [False, True])
def test_cancelling_the_task_cancels_the_request(gpt, streams):
    async def main():
        start = gpt.stats["passes"]
        call = pieces_of(gpt.astream("a", **ENDLESS)) if streams else gpt.agenerate("a", **ENDLESS)
        task = asyncio.create_task(call)
        while gpt.stats["passes"] < start + 2:
            await asyncio.sleep(0.001)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert_nothing_runs(gpt)
        assert gpt.stats["passes"] < start + 900

    asyncio.run(main())


def test_cancelling_a_task_between_two_pieces_cancels_a_stream_that_is_still_held(gpt):
    async def main():
        stream, began = gpt.astream("a", **ENDLESS), asyncio.Event()

        async def read():
            async for _ in stream:
                began.set()
                await asyncio.Event().wait()

        task = asyncio.create_task(read())
        await began.wait()
        task.cancel()
        await asyncio.wait([task])
        assert_nothing_runs(gpt)

    asyncio.run(main())


def test_a_task_that_is_cancelled_while_it_tokenizes_leaves_nothing(gpt, monkeypatch):
    began, may_end, submit = threading.Event(), threading.Event(), gpt._engine.submit
    jobs = []  # held, so that only a cancel can free them

    def slow_submit(*arguments):
        began.set()
        may_end.wait()
        jobs.append(submit(*arguments))
        return jobs[-1]

    async def main():
        task = asyncio.create_task(gpt.agenerate("a", **ENDLESS))
        await asyncio.to_thread(began.wait)
        task.cancel()
        await asyncio.wait([task])
        may_end.set()
        deadline = time.monotonic() + 60
        while not (jobs and not jobs[0]._free.alive) and time.monotonic() < deadline:
            await asyncio.sleep(0.001)

    monkeypatch.setattr(gpt._engine, "submit", slow_submit)
    asyncio.run(main())
    monkeypatch.undo()
    assert_nothing_runs(gpt)
