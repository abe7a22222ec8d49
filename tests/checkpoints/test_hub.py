"""The real hub client against a server of this file's own, which fails in each usual way."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from safetensors.numpy import save

from tests.support import tiny_folder as tiny

COMMIT, OTHER_COMMIT = "a" * 40, "b" * 40
_CLIENT = """
import json, sys
from fast_generation.checkpoints import hub, open_checkpoint
from fast_generation.models import pack
for line in sys.stdin:
    kind, name, *revision = line.split()
    try:
        folder = (hub.tokenizer_folder if kind == "tokenizer" else hub.hub_folder)(name, *revision)
        if kind == "model":
            pack(open_checkpoint(name, None, *revision))
        if kind == "adapter":
            assert open_checkpoint(name).tuning.pairs
        print(json.dumps(sorted(path.name for path in folder.iterdir())), flush=True)
    except Exception as error:
        print(json.dumps(f"{type(error).__name__}: {error}"), flush=True)
"""


class Hub(BaseHTTPRequestHandler):
    """Serves `server.files` under any name, unless `server.failure` is set."""

    def do_GET(self):
        server, path = self.server, self.path.partition("?")[0]
        server.requests += 1
        commit = OTHER_COMMIT if "/v2" in path or OTHER_COMMIT in path else COMMIT
        if server.failure == "silent":
            server.closing.wait()
        elif server.failure == "hang up":
            pass
        elif server.failure:
            self.answer(*server.failure)
        elif "/v9" in path:
            self.answer(404, b"", {"X-Error-Code": "RevisionNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(c), "oid": n}
                for n, c in server.files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif path.startswith("/api/"):
            siblings = [{"rfilename": name} for name in server.files]
            self.answer(
                200, json.dumps({"id": "a/b", "sha": commit, "siblings": siblings}).encode()
            )
        elif (content := server.files.get(path.rpartition("/")[2])) is None:
            self.answer(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            tag = hashlib.sha1(content).hexdigest()
            self.answer(200, content, {"X-Repo-Commit": commit, "ETag": f'"{tag}"'})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Client:
    """A process of its own, as the client reads its variables on import."""

    def __init__(self, port, home, timeout):
        self.home = home
        kept = {k: v for k, v in os.environ.items() if not k.upper().startswith(("HF_", "HUGGING"))}
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(home),
            "HF_HUB_ETAG_TIMEOUT": str(timeout),
            "HF_HUB_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "*",
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([sys.executable, "-c", _CLIENT], env=kept | own, **pipes)

    def ask(self, name, kind="model"):
        """The files that were fetched, or the error."""
        self.process.stdin.write(f"{kind} {name}\n".encode())
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())


@pytest.fixture(scope="module")
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.closing = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def hub(server, folder):
    tiny.save_sharded(folder, tiny.weights())
    server.files = {path.name: path.read_bytes() for path in folder.iterdir()}
    server.failure, server.requests = None, 0
    return server


@pytest.fixture(scope="module")
def client(server, tmp_path_factory):
    client = Client(server.server_port, tmp_path_factory.mktemp("home"), 300)
    with client.process:
        yield client


def test_a_cache_that_another_program_filled_is_completed(hub, client):
    before = client.ask("owner/partial")
    shutil.rmtree(client.home / "hub/models--owner--partial/.no_exist")
    hub.failure = (503, b"")
    assert client.ask("owner/partial") == before
    hub.failure, hub.files["generation_config.json"] = None, b"{}"
    for listing in client.home.glob("hub/models--owner--partial/trees/*"):
        listing.unlink()
    assert client.ask("owner/partial") == sorted(hub.files)


def test_revisions(hub, client):
    main = client.ask("owner/revised")
    hub.files["generation_config.json"] = b"{}"
    assert client.ask("owner/revised v2") == sorted(hub.files)
    hub.failure = (503, b"")
    assert client.ask(f"owner/revised {OTHER_COMMIT}") == client.ask("owner/revised v2") != main
    assert client.ask("owner/revised") == main
    hub.failure = None
    assert "revision is no branch, tag or commit" in client.ask("owner/revised v9")


def test_an_adapter(hub, client, folder):
    factors = {"A": np.ones((2, tiny.HIDDEN), "f"), "B": np.ones((24, 2), "f")}
    weights = {f"base_model.model.h.0.mlp.c_fc.lora_{n}.weight": v for n, v in factors.items()}
    config = {"peft_type": "LORA", "base_model_name_or_path": str(folder)}
    hub.files = {"adapter_config.json": json.dumps(config).encode()}
    hub.files["adapter_model.safetensors"] = save(weights)
    assert client.ask("owner/adapter", "adapter") == sorted(hub.files)


def test_only_the_needed_files_are_fetched_and_only_once(hub, client):
    needed = sorted(hub.files)
    hub.files |= dict.fromkeys(("pytorch_model.bin", "other.safetensors", "README.md"), b"x")
    assert client.ask("owner/once") == needed
    requests = hub.requests
    assert (client.ask("owner/once"), hub.requests) == (needed, requests)
    assert client.ask("owner/words", "tokenizer") == ["config.json", "tokenizer.json"]


def test_an_interrupted_download_is_refused_offline_and_finished_online(hub, client):
    whole = client.ask("owner/part")
    (shard,) = client.home.glob("hub/*--part/snapshots/*/model-2.safetensors")
    shard.resolve().unlink()
    hub.failure = "hang up"
    assert "did not serve" in client.ask("owner/part")
    hub.failure = None
    assert client.ask("owner/part") == whole


def test_what_is_cached_works_while_the_hub_is_down(hub, client):
    words = client.ask("owner/cached-words", "tokenizer")
    del hub.files["tokenizer.json"]
    model = client.ask("owner/ids-only")
    hub.failure = "hang up"
    assert client.ask("owner/ids-only") == model == sorted(hub.files)
    assert (
        client.ask("owner/cached-words", "tokenizer") == words == ["config.json", "tokenizer.json"]
    )


@pytest.mark.parametrize(
    ("missing", "cause"),
    [
        ("config.json", "is no model: it needs one of config.json"),
        ("model.safetensors.index.json", "has no weights"),
        ("model-2.safetensors", "did not serve model-2.safetensors"),
    ],
)
def test_a_repository_that_lacks_a_file(missing, cause, hub, client):
    del hub.files[missing]
    answer = client.ask(f"owner/no-{missing}")
    assert answer.startswith("ValueError") and cause in answer


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("hang up", "did not serve"),
        ((200, b""), "did not serve"),
        ((200, b"{}"), "did not serve"),
        ((200, b"<html>Sign in to this network</html>"), "did not serve"),
        ((500, b""), "500"),
        ((429, b""), "429"),
        ((404, b"", {"X-Error-Code": "RepoNotFound"}), "neither a folder nor"),
        ((403, b"", {"X-Error-Code": "GatedRepo"}), "HF_TOKEN"),
    ],
)
@pytest.mark.parametrize("kind", ["model", "tokenizer"])
def test_a_hub_that_fails(failure, cause, kind, hub, client):
    hub.failure = failure
    answer = client.ask("owner/name", kind)
    assert answer.startswith("ValueError") and "'owner/name'" in answer and cause in answer


@pytest.mark.parametrize("failure", ["silent", "closed port"])
def test_no_network(failure, hub, tmp_path):
    hub.failure = failure
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # ours, and nobody listens
        port = hub.server_port if failure == "silent" else closed.getsockname()[1]
        with (client := Client(port, tmp_path, 1)).process:
            answer = client.ask("owner/name")
    assert answer.startswith("ValueError: source is 'owner/name'") and "the connection" in answer
