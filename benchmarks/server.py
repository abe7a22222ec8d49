"""Times the HTTP server on gpt2 against `Generator` on the same prompts."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from statistics import median
from typing import Any

from benchmarks.engines import ours
from benchmarks.http_client import Answer, Connection, Server, serve
from benchmarks.processes import Worker, say
from benchmarks.rounds import Reply, Run, alternate, back_and_forth, seconds, start
from benchmarks.workloads import GPT2, Batch, prompts

_CLIENTS = (1, 4, 16)
_NEW_TOKENS = 64
# Single requests are short, because a long generation's noise would hide the server's overhead.
_LONE_TOKENS = (1, 8)
_PAIRS_PER_ROUND = 16


def _rows(count: int, round_index: int) -> Batch:
    return list(islice(cycle(prompts()), round_index, round_index + count))


class _Clients:
    def __init__(self, server: Server, loop: asyncio.AbstractEventLoop) -> None:
        self._server, self._loop = server, loop
        self._connections = [
            loop.run_until_complete(Connection.open(server)) for _ in range(max(_CLIENTS))
        ]

    def ask(self, count: int, tokens: int, stream: bool, round_index: int) -> Reply:
        fields = {
            "max_tokens": tokens,
            "min_new_tokens": tokens,
            "temperature": 0,
            "stream": stream,
        }
        requests = [fields | {"prompt": row} for row in _rows(count, round_index)]

        async def together() -> tuple[list[Answer], float]:
            begun = time.perf_counter()
            answers = [*map(Connection.complete, self._connections, requests)]
            return [await answer for answer in answers], time.perf_counter() - begun

        answers, elapsed = self._loop.run_until_complete(together())
        time.sleep(0.005)  # until the server's threads have stopped spinning
        return {
            "seconds": elapsed,
            "first": median(answer.first_seconds for answer in answers),
            "resident": self._server.resident_bytes(),
            "value": [answer.text() for answer in answers],
        }


def _calls(
    worker: Worker, clients: _Clients, count: int, tokens: int
) -> dict[str, Callable[[int], Reply]]:
    def generate(index: int) -> Reply:
        return worker.call("generate", rows=_rows(count, index), search={"new_tokens": tokens})

    return {
        "whole": partial(clients.ask, count, tokens, False),
        "generator": generate,
        "streamed": partial(clients.ask, count, tokens, True),
    }


def _times(run: Run, replies: dict[str, dict[int, Reply]]) -> dict[str, Any]:
    decode = GPT2.tokenizer().decode_batch
    expected = [decode(reply["value"]) for reply in replies["generator"].values()]
    for name in ("whole", "streamed"):
        if [reply["value"] for reply in replies[name].values()] != expected:
            run.problems.append(f"the server's texts ({name}) are not those of Generator")
    streamed = replies["streamed"].values()
    return {name: seconds(own) for name, own in replies.items()} | {
        "first": [reply["first"] for reply in streamed],
        "resident": max(reply["resident"] for reply in streamed),
    }


def measure(run: Run) -> dict[str, Any]:
    say("timing the HTTP server")
    flags = ("--draft", "none", "--prefix-cache", 0, "--threads", run.threads)
    with (
        start(ours(), GPT2, run.threads) as worker,
        serve(GPT2.name, *flags) as server,
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        calls = partial(_calls, worker, _Clients(server, loop))
        for warm_up in calls(max(_CLIENTS), 4).values():
            warm_up(0)
        # All cases share the same rounds, since one client is also compared with sixteen.
        cases = {(n, name): call for n in _CLIENTS for name, call in calls(n, _NEW_TOKENS).items()}
        replies = alternate(cases, run.rounds)
        pairs = _PAIRS_PER_ROUND * run.rounds
        return {
            "new_tokens": _NEW_TOKENS,
            "clients": {
                str(count): _times(run, {name: r for (n, name), r in replies.items() if n == count})
                for count in _CLIENTS
            },
            "lone": {str(n): _times(run, back_and_forth(calls(1, n), pairs)) for n in _LONE_TOKENS},
        }
