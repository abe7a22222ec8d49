"""Runs saved graphs as a user's script does. As a program, it never imports PaddleNLP."""

import pickle
import sys
import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.
from pathlib import Path

import paddle
from paddle import inference
from paddle.inference import Config

import fast_generation as fg


def predictor_of(prefix):
    graph = next(
        path for end in (".json", ".pdmodel") if (path := prefix.with_suffix(end)).exists()
    )
    config = Config(str(graph), str(prefix.with_suffix(".pdiparams")))
    config.disable_glog_info()
    predictor = inference.create_predictor(config)

    def predict(feed):
        for name in predictor.get_input_names():
            predictor.get_input_handle(name).copy_from_cpu(feed[name])
        predictor.run()
        return [predictor.get_output_handle(n).copy_to_cpu() for n in predictor.get_output_names()]

    predict.predictor = predictor
    return predict


def loaded_layer_of(prefix):
    """Its inputs are positional, so a feed must be in the graph's order."""
    layer = paddle.jit.load(str(prefix))

    def run(feed):
        result = layer(*map(paddle.to_tensor, feed.values()))
        return [one.numpy() for one in (result if isinstance(result, list | tuple) else [result])]

    return run


def refusals_without_the_op(prefix, feed):
    for way in (predictor_of, loaded_layer_of):
        try:
            way(prefix)(feed)
        except RuntimeError as error:
            yield str(error)


def main(jobs_file, results_file):
    """The jobs map each graph to its feeds."""
    jobs, results = pickle.loads(jobs_file.read_bytes()), {}
    first = next(iter(jobs))
    results["without the op"] = list(refusals_without_the_op(first, jobs[first][0]))
    fg.load_op()
    for prefix, feeds in jobs.items():
        for way in (predictor_of, loaded_layer_of):
            results[prefix, way.__name__] = list(map(way(prefix), feeds))
    assert "paddlenlp" not in sys.modules
    results_file.write_bytes(pickle.dumps(results))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
