"""Requests beside each other. A gate on the engine's steps stands in for a clock."""

import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fast_generation.serving import limits
from tests.serving.http.support import MESSAGES, PATIENCE, PROMPT, serving, until

LONG = {"prompt": PROMPT, "max_tokens": 400, "min_new_tokens": 400, "seed": 0}


def answer(client, fields):
    response = client.ask(**fields)
    if not response.headers["content-type"].startswith("text/event-stream"):
        return response.status_code, response.json().get("choices") or response.json()
    events = [json.loads(event[6:]) for event in response.text.split("\n\n")[:-2]]
    return "".join(
        c["text"] for event in events for c in event.get("choices", ())
    ), "error" in events[-1]


def wait_for_queue(client, count):
    until(lambda: client.metric("requests_in_progress") == count)


def test_an_answer_is_the_same_alone_and_among_32_others_good_and_bad(client, tiny, monkeypatch):
    everything = [[0, tiny._encoder.decoder.vocab_size]]
    kinds = [
        {"temperature": 0, "logprobs": 2},
        {"temperature": 0.8, "n": 3, "stop": "e"},
        {"num_beams": 3, "no_repeat_ngram_size": 2},
        {"top_p": 0.7, "stream": True},
        {"messages": MESSAGES, "logprobs": True},
        {"invalid_slices": everything},  # fails only in the batch
        {"invalid_slices": everything, "stream": True},
        {"max_tokens": 10**9},
    ]
    requests = [
        ({} if "messages" in own else {"prompt": PROMPT * (1 + index % 7)})
        | {"seed": index, "max_tokens": 20 + index}
        | own
        for index in range(33)
        for own in [kinds[index % len(kinds)]]
    ]
    before = client.metric("passes_total")
    alone = [answer(client, fields) for fields in requests]
    passes_alone = client.metric("passes_total") - before
    assert alone[5][0] == 400 and "every token is banned" in str(alone[5])
    assert alone[6] == ("", True)

    arrived, step = threading.Event(), tiny._engine.step
    monkeypatch.setattr(tiny._engine, "step", lambda **own: arrived.wait(PATIENCE) and step(**own))
    with ThreadPoolExecutor(33) as pool:
        together = pool.map(lambda fields: answer(client, fields), requests)
        wait_for_queue(client, 29)
        arrived.set()
        assert list(together) == alone
    assert client.metric("passes_total") - before - passes_alone < passes_alone / 4


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_row_before_the_next_step(gated, stream):
    client, gate = gated
    with client.connect(**LONG, stream=stream):
        gate.allow(3)
        until(lambda: gate.taken == 3)
        assert client.metric("cache_bytes") > 0
    until(lambda: client.metric("requests_total", endpoint="completions", status="499") == 1)
    wait_for_queue(client, 0)
    assert client.metric("cache_bytes") == 0
    gate.allow()
    assert client.ask(prompt=PROMPT, max_tokens=1).status_code == 200
    assert client.metric("passes_total") == 3 + 1


def test_a_stream_shows_each_step(gated):
    client, gate = gated
    fields = LONG | {"prefix": "The", "stream": True}
    with client.stream("POST", "/v1/completions", json=fields) as response:
        gate.allow(1)
        assert json.loads(next(response.iter_lines())[6:])["choices"][0]["text"].startswith("The")


def test_a_stop_string_frees_its_row(gated):
    client, gate = gated
    gate.allow(1)
    assert client.texts(**LONG, prefix="The", stop="he") == ["T"]
    assert client.metric("cache_bytes") == 0


def test_a_full_queue_refuses_until_there_is_room(gated):
    client, gate = gated
    waiting = [client.connect(**LONG) for _ in range(3)]
    wait_for_queue(client, 3)
    refusal = client.ask(prompt=PROMPT)
    assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
    assert refusal.json()["error"]["code"] == "queue_full"
    assert client.get("/health").status_code == 200
    gate.allow()
    for connection in waiting:
        with connection:
            assert connection.recv(12) == b"HTTP/1.1 200"
    assert client.ask(prompt=PROMPT, max_tokens=2, min_new_tokens=2).status_code == 200
    assert client.metric("requests_total", endpoint="completions", status="429") == 1
    assert client.metric("requests_total", endpoint="completions", status="200") == 4
    assert client.metric("completion_tokens_total") == 3 * 400 + 2
    assert client.metric("request_seconds_count") == 4


def test_many_prompts_leave_room_for_a_newcomer(gated):
    client, gate = gated
    with client.connect(**LONG | {"prompt": ["a"] * 1000}):
        gate.allow(1)
        until(lambda: client.metric("passes_total") >= 1)
        with client.connect(prompt=PROMPT, max_tokens=2) as newcomer:
            wait_for_queue(client, 2)
            gate.allow(3)
            assert newcomer.recv(12) == b"HTTP/1.1 200"


def test_a_reader_that_stalls_holds_up_nobody_and_loses_nothing(client):
    """Its answer is several times what the sockets can hold."""
    fields = LONG | {"n": 40, "logprobs": 20, "stream": True}
    with client.connect(**fields) as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        assert stalled.recv(12) == b"HTTP/1.1 200"
        until(lambda: client.metric("cache_bytes") == 0)
        assert client.ask(prompt=PROMPT).status_code == 200
        rest = stalled.makefile("rb").read()
    assert len(rest) > 8e6
    assert rest.count(b'"finish_reason":"length"') == 40


@pytest.mark.full
def test_a_reader_that_never_reads_loses_its_place(tiny, monkeypatch):
    monkeypatch.setattr(limits, "PATIENCE_SECONDS", 1)
    with serving(tiny) as client, client.connect(**LONG, n=40, logprobs=20, stream=True):
        until(lambda: client.metric("requests_total", endpoint="completions", status="499") == 1)
        wait_for_queue(client, 0)


def test_a_long_tokenisation_holds_up_nobody(client, tiny, monkeypatch):
    began, release, tokenizer = threading.Event(), threading.Event(), tiny._encoder.tokenizer

    def slow(text, encode=tokenizer.encode):
        if text.startswith("slow"):
            began.set()
            release.wait(PATIENCE)
        return encode(text)

    monkeypatch.setattr(tokenizer, "encode", slow)
    with client.connect(prompt="slow " * 2000, truncate=True) as long:
        assert began.wait(PATIENCE)
        assert client.ask(prompt=PROMPT).status_code == 200
        assert client.metric("requests_in_progress") == 1
        release.set()
        assert long.recv(12) == b"HTTP/1.1 200"


@pytest.mark.parametrize(("failure", "status"), [(MemoryError, 503), (RuntimeError, 500)])
def test_the_server_outlives_a_failure_of_the_engine(client, tiny, monkeypatch, failure, status):
    def fail(**_):
        raise failure("a secret path")

    with monkeypatch.context() as patch:
        patch.setattr(tiny._engine, "step", fail)
        response = client.ask(prompt=PROMPT)
    assert (response.status_code, response.json()["error"]["type"]) == (status, "server_error")
    assert "secret" not in response.text
    assert client.ask(prompt=PROMPT).status_code == 200
