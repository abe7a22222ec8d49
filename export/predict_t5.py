"""Runs what `save_t5.py` saved in a Paddle Inference predictor. PaddleNLP is not needed."""

import argparse
from pathlib import Path

import numpy as np
from predict import create_predictor
from tokenizers import Tokenizer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("texts", nargs="+", help="such as 'translate English to German: Hello.'")
    parser.add_argument("--device", default="cpu", help="cpu (the default), gpu or gpu:N")
    arguments = parser.parse_args()

    graph = arguments.folder / "model.json"
    if not graph.exists():
        graph = graph.with_suffix(".pdmodel")  # as Paddle 2.6 names it
    predictor = create_predictor(graph, graph.with_suffix(".pdiparams"), arguments.device)

    tokenizer = Tokenizer.from_file(str(arguments.folder / "tokenizer.json"))
    tokenizer.enable_padding(pad_id=0)
    input_ids = np.array([row.ids for row in tokenizer.encode_batch(arguments.texts)], np.int32)
    predictor.get_input_handle("input_ids").copy_from_cpu(input_ids)
    predictor.run()
    ids = predictor.get_output_handle(predictor.get_output_names()[0]).copy_to_cpu()
    print(*tokenizer.decode_batch(ids[:, :, 0].T.tolist()), sep="\n")  # [time, batch, slot]


if __name__ == "__main__":
    main()
