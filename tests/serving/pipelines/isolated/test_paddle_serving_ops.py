"""A subclass of the op as threads and as processes: batches, faults, and the server's end."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from tests.serving.pipelines.isolated.processes import PaddleServing, free_ports, wait_until
from tests.serving.pipelines.tiny import POSITIONS, PROMPTS, expected

ONE_BATCH = {"batch_size": 4, "auto_batching_timeout": 600_000}  # four requests must meet in it
LONG = {"min_new_tokens": 100, "max_new_tokens": 100}
both_kinds = pytest.mark.parametrize("threads", [True, False], ids=["threads", "processes"])


def probe(model, folder, threads, **op):
    http, rpc = free_ports(2)
    config = {
        "http_port": http,
        "rpc_port": rpc,
        "worker_num": 8,
        "dag": {"is_thread_op": threads, "retry": 2},
        "op": {"probe": op | {"local_service_conf": {"model_config": str(model)}}},
    }
    (folder / "config.yml").write_text(json.dumps(config))
    return PaddleServing(Path(__file__).with_name("probe_service.py"), "config.yml", cwd=folder)


@pytest.mark.parametrize(
    ("threads", "op"), [(True, {"concurrency": 4}), (False, ONE_BATCH)], ids=["threads", "batch"]
)
def test_requests_share_the_steps_of_one_engine(checkpoint, local, tmp_path, threads, op):
    options = [LONG | {"do_sample": True, "seed": seed, "top_k": 9 + seed} for seed in range(4)]
    requests = [{"text": p, "options": o, "act": "meet"} for p, o in zip(PROMPTS, options)]
    with probe(checkpoint, tmp_path, threads, **op) as server:
        replies = server.start().ask_together(requests)
    for prompt, own, reply in zip(PROMPTS, options, replies):
        assert reply["results"] == expected(local, prompt, **own)
        assert 100 <= int(reply["passes"]) < 200  # one after the other, they would take 400
        assert (int(reply["pid"]) == server.process.pid) == threads


@both_kinds
def test_one_request_never_harms_its_batch(checkpoint, local, tmp_path, threads):
    good = {"text": "Hello", "options": {"num_beams": 2}}
    unreadable, too_long = {"prompt": "a"}, {"text": "x" * 2 * POSITIONS}
    slow = {"text": "a", "act": "dawdle", "options": {"min_new_tokens": 500, "max_length": 500}}
    with probe(checkpoint, tmp_path, threads, timeout=2000, **ONE_BATCH) as server:
        first = server.start().ask_together([good, unreadable, too_long, slow])
        second = server.ask_together([good, {"text": "a", "act": "crash"}, {"act": "skip"}, good])
    for reply in (first[0], second[0], second[3]):
        assert reply["results"] == expected(local, "Hello", num_beams=2)
    assert [number for number, _ in first[1:]] == [5000, 5000, 6000]
    assert second[1] == (10000, "ZeroDivisionError: in a subclass")
    assert second[2]["results"] == []


@both_kinds
def test_a_signal_to_the_group_lets_running_requests_finish(checkpoint, local, tmp_path, threads):
    with (
        probe(checkpoint, tmp_path, threads, concurrency=2) as server,
        ThreadPoolExecutor() as pool,
    ):
        running = pool.submit(server.start().ask, text="Hello", act="hold")
        wait_until((tmp_path / "held").exists)
        children = server.process.children(recursive=True)
        os.killpg(server.process.pid, signal.SIGTERM if threads else signal.SIGINT)
        server.wait_for("requests to finish first: 1")
        assert server.ask(text="late") == (3001, "the server is stopping")
        (tmp_path / "released").touch()
        assert running.result()["results"] == expected(local, "Hello")
        assert server.status() == 0
        assert psutil.wait_procs(children, 0)[1] == []
        assert "Traceback" not in server.output


def test_a_second_signal_stops_at_once(checkpoint, tmp_path):
    with probe(checkpoint, tmp_path, True) as server, ThreadPoolExecutor() as pool:
        pool.submit(server.start().ask, text="Hello", act="hold")
        wait_until((tmp_path / "held").exists)
        server.process.terminate()
        server.wait_for("stopping")
        server.process.terminate()
        assert server.status() == 1


def test_a_dead_process_op_stops_the_server(checkpoint, tmp_path):
    with probe(checkpoint, tmp_path, False) as server:
        pid = int(server.start().ask(text="a")["pid"])
        os.kill(pid, signal.SIGKILL)
        assert server.status() == 1
        assert f"process {pid} ended with status -9" in server.output


@both_kinds
def test_an_error_in_init_op_stops_the_server(checkpoint, tmp_path, threads):
    (tmp_path / "fail").touch()
    with probe(checkpoint, tmp_path, threads) as server:
        assert server.status() == 1
        assert "op probe failed to start: no word list" in server.output


def test_paddle_servings_own_service_stops_for_a_model_that_does_not_load(tmp_path):
    script = """
from fast_generation.serving.paddle_serving import GenerationOp
from paddle_serving_server.web_service import WebService

class Plain(WebService):
    def get_pipeline_response(self, read_op):
        return GenerationOp(name="plain", input_ops=[read_op], source=".")

service = Plain("plain")
service.prepare_pipeline_config(yml_dict={"http_port": 18080, "rpc_port": 18090})
service.run_service()
"""
    with PaddleServing("-c", script, cwd=tmp_path) as server:
        assert server.status() == 1
        assert "config.json" in server.output.splitlines()[-1]
