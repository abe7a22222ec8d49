"""Makes a `model_config` folder for `local_predictor` from a graph that Paddle 2.6 saved.

It replaces `paddle_serving_client.convert`, which runs on neither Paddle 2.6 nor Python 3.10.
"""

import argparse
import shutil
import sys
from pathlib import Path

import fast_generation as fg

# Paddle Serving's numbers for the types that a graph of ours takes and gives.
TYPES = {"INT64": 0, "FP32": 1, "INT32": 2, "BOOL": 9}


def describe(side, variable):
    name, kind = variable.name, TYPES[variable.dtype.name]
    return f'{side}_var {{ name: "{name}" alias_name: "{name}" {side}_type: {kind} }}\n'


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds one .pdmodel, and its .pdiparams")
    parser.add_argument("serving_server", type=Path, help="the folder to make")
    arguments = parser.parse_args()
    graphs = list(arguments.folder.glob("*.pdmodel"))
    if len(graphs) != 1:
        sys.exit(f"{arguments.folder} must hold one .pdmodel file; export under Paddle 2.6.2")
    files = graphs[0], graphs[0].with_suffix(".pdiparams")

    fg.load_op()
    import paddle  # after the op, which loads Python's zlib before Paddle's

    paddle.enable_static()
    block = paddle.static.Program.parse_from_string(files[0].read_bytes()).global_block()
    feeds = [op.output("Out")[0] for op in block.ops if op.type == "feed"]
    fetches = [op.input("X")[0] for op in block.ops if op.type == "fetch"]
    lines = [describe("feed", block.var(name)) for name in feeds]
    lines += [describe("fetch", block.var(name)) for name in fetches]

    arguments.serving_server.mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copy(file, arguments.serving_server)
    (arguments.serving_server / "serving_server_conf.prototxt").write_text("".join(lines))
    print(f"feed: {feeds}\nfetch: {fetches}")


if __name__ == "__main__":
    main()
