"""Servers and clients as users start them."""

import json
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import psutil

ROOT = Path(__file__).parents[4]
PATIENCE = 180


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def python(*arguments, cwd, interpreter=sys.executable):
    command = [interpreter, *map(str, arguments)]
    result = subprocess.run(command, cwd=cwd, capture_output=True, timeout=PATIENCE)
    return result.returncode, result.stdout.decode(), result.stderr.decode()


class Process:
    """Python in a process group of its own, with its output in a file."""

    def __init__(self, *arguments, cwd, interpreter=sys.executable):
        self._log = cwd / "output.log"
        with self._log.open("w") as log:
            command = [interpreter, *map(str, arguments)]
            self.process = psutil.Popen(
                command, cwd=cwd, stdout=log, stderr=log, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.process.kill()
        self.process.wait(PATIENCE)
        print(self.output)

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output or self.process.poll() is not None)
        assert text in self.output, self.output

    def status(self):
        return self.process.wait(PATIENCE)


class PaddleServing(Process):
    def start(self):
        self.wait_for(": serving ")
        self.url = self.output.partition(": serving ")[2].split()[1].rstrip(",")
        return self

    def post(self, body):
        response = httpx.post(self.url, json=body, timeout=PATIENCE, trust_env=False)
        assert response.status_code == 200, response.text
        return response.json()

    def ask(self, **fields):
        """The reply's fields, or its error's number and message."""
        values = [v if isinstance(v, str) else json.dumps(v) for v in fields.values()]
        reply = self.post({"key": list(fields), "value": values})
        if reply["err_no"]:
            return reply["err_no"], reply["err_msg"]
        fields = dict(zip(reply["key"], reply["value"]))
        return fields | ({"results": json.loads(fields["results"])} if "results" in fields else {})

    def ask_together(self, requests):
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(lambda fields: self.ask(**fields), requests))
