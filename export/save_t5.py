"""Saves FasterT5 as a static graph: `python export/save_t5.py FOLDER`. `predict_t5.py` runs it."""

import argparse
import zlib  # noqa: F401  Paddle 2.6 crashes unless this comes first.
from pathlib import Path

import paddle
from tokenizers import Tokenizer

import fast_generation as fg


class Translator(paddle.nn.Layer):
    """Fixes the options by keyword, which `input_spec` could only do by position."""

    def __init__(self, model):
        super().__init__()
        self.fast = fg.FasterT5(model)

    def forward(self, input_ids):
        return self.fast(input_ids, decode_strategy="beam_search", num_beams=4, max_length=64)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="google-t5/t5-small", help="a T5 on the hub")
    arguments = parser.parse_args()

    input_spec = [paddle.static.InputSpec([None, None], "int32", "input_ids")]
    translator = Translator(fg.load_paddle(arguments.model))
    graph = paddle.jit.to_static(translator, input_spec=input_spec, full_graph=True)
    paddle.jit.save(graph, str(arguments.folder / "model"))
    Tokenizer.from_pretrained(arguments.model).save(str(arguments.folder / "tokenizer.json"))
    print(f"Saved {arguments.model} in {arguments.folder}")


if __name__ == "__main__":
    main()
