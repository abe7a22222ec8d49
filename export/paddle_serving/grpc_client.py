"""Sends prompts to Paddle Serving over gRPC, with its own client, and prints their texts."""

import argparse
import contextlib
import json
import sys

import fast_generation.serving.paddle_serving  # noqa: F401  It must come before Paddle Serving.

# isort: split
from paddle_serving_server.pipeline import PipelineClient


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+")
    parser.add_argument("--endpoint", default="127.0.0.1:18090", help="an IPv4 address and a port")
    parser.add_argument("--options", default="{}", help="JSON, such as '{\"num_beams\": 4}'")
    arguments = parser.parse_args()

    client = PipelineClient()
    client.connect([arguments.endpoint])
    fields = {"inputs": json.dumps(arguments.texts), "options": arguments.options}
    with contextlib.redirect_stdout(None):  # it prints timings
        # Without `clientip`, which the server only logs, it would look up this machine's name.
        reply = client.predict(fields | {"clientip": ""})
    if reply.err_no:
        sys.exit(f"error {reply.err_no}: {reply.err_msg}")
    for result in json.loads(dict(zip(reply.key, reply.value))["results"]):
        print(result["text"])


if __name__ == "__main__":
    main()
