"""Serves OpenAI's API from several replicas on Ray Serve, until Ctrl-C.

It joins the cluster at $RAY_ADDRESS, or else starts a Ray on this machine.
"""

import argparse
import contextlib

import ray
from ray import serve

from fast_generation.serving.ray import deployment


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name, or a folder that every node has")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="CPUs for each replica")
    parser.add_argument("--port", type=int, default=8000)
    arguments = parser.parse_args()

    ray.init(include_dashboard=False)
    serve.start(http_options={"host": "127.0.0.1", "port": arguments.port})
    replicas = deployment(arguments.model, load={"threads": arguments.threads})
    with contextlib.suppress(KeyboardInterrupt):
        serve.run(replicas.options(num_replicas=arguments.replicas).bind(), blocking=True)
    serve.delete("default")  # on a cluster, the application would outlive this script


if __name__ == "__main__":
    main()
