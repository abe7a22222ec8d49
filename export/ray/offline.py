"""Generates for each line of a text file on Ray Data, and writes a folder of JSON Lines.

It joins the cluster at $RAY_ADDRESS, or else starts a Ray on this machine.
"""

import argparse
import os

import ray

from fast_generation.serving.ray import generate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a hub name, or a folder that every node has")
    # Workers read and write these, from working directories of their own.
    parser.add_argument(
        "input", type=os.path.abspath, help="a text file, with one prompt on each line"
    )
    parser.add_argument("output", type=os.path.abspath, help="the folder to write")
    parser.add_argument("--replicas", type=int, default=1)
    parser.add_argument("--threads", type=int, default=1, help="CPUs for each replica")
    parser.add_argument("--max-new-tokens", type=int)
    arguments = parser.parse_args()

    if "RAY_ADDRESS" in os.environ:
        ray.init()
    else:  # reading and writing need a CPU beside the replicas', if only in Ray's count
        cpus = arguments.replicas * arguments.threads + 1
        ray.init("local", num_cpus=cpus, include_dashboard=False)
    results = generate(
        ray.data.read_text(arguments.input, encoding="utf-8-sig"),
        arguments.model,
        column="text",
        replicas=arguments.replicas,
        load={"threads": arguments.threads},
        max_new_tokens=arguments.max_new_tokens,
    )
    results.select_columns(["text", "generated_text", "generated_error"]).write_json(
        arguments.output, mode=ray.data.SaveMode.ERROR
    )


if __name__ == "__main__":
    main()
