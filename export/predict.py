"""Runs an export in a Paddle Inference predictor: `python export/predict.py FOLDER TEXT...`.

It works under Paddle 3 and 2.6.2, and needs no PaddleNLP. `fast-generation export` makes FOLDER.
"""

import argparse
import sys
import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.

import paddle
from paddle import inference

import fast_generation as fg
from fast_generation.exports import read_export


def create_predictor(graph_file, weights_file, device):
    """`device` is cpu, gpu or gpu:N."""
    fg.load_op()
    config = inference.Config(str(graph_file), str(weights_file))
    config.disable_glog_info()
    if device != "cpu":
        kind, _, index = device.partition(":")
        count = paddle.device.cuda.device_count()
        if kind not in ("gpu", "cuda") or (index or "0") not in map(str, range(count)):
            raise ValueError(
                f"--device is {device}, and this Paddle sees {count} GPUs; it must be cpu, "
                "or gpu or gpu:N with paddlepaddle-gpu"
            )
        config.enable_use_gpu(100, int(index or 0))
    return inference.create_predictor(config)


def predict(folder, texts, device):
    export = read_export(folder)
    predictor = create_predictor(export.graph_file, export.weights_file, device)
    feed = export.feed(texts)
    for name in predictor.get_input_names():
        if name not in feed:
            raise ValueError(f"the graph also takes {name}; add it to `feed` in this script")
        predictor.get_input_handle(name).copy_from_cpu(feed[name])
    predictor.run()
    ids = predictor.get_output_handle("ids").copy_to_cpu()
    return [export.decode(sequence) for row in export.sequences(ids) for sequence in row]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("texts", nargs="+", help="such as 'translate English to German: Hello.'")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    arguments = parser.parse_args()
    try:
        print(*predict(arguments.folder, arguments.texts, arguments.device), sep="\n")
    except (ValueError, RuntimeError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
