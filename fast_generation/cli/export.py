"""The command `fast-generation export MODEL FOLDER`."""

from __future__ import annotations

from collections.abc import Sequence

import fast_generation
from fast_generation.cli import flags
from fast_generation.common.terminal import notice


def main(words: Sequence[str]) -> int:
    parser = flags.Parser(
        prog="fast-generation export",
        usage="%(prog)s MODEL FOLDER [flags]",
        description=flags.STANDALONE["export"],
        epilog="The options are fixed in the graph, and are the defaults of whoever loads FOLDER.",
    )
    parser.add_argument("model", metavar="MODEL", help="A hub name, or a folder with a model.")
    parser.add_argument("folder", metavar="FOLDER", help="New, empty, or an export to replace.")
    parser.add_argument(
        "--inputs",
        metavar="NAMES",
        type=lambda word: word.split(","),
        default=[],
        help="Further inputs of the graph, such as seq_len,seed.",
    )
    parsed = flags.parse_with(
        parser,
        words,
        loading=[option for option in flags.LOAD_ARGUMENTS if option.name != "device"],
        options=[option for option in flags.GENERATION if option.suits_exports],
    )
    from fast_generation.exports.manifest import GRAPHS  # --help need not wait for NumPy

    folder = fast_generation.export_model(
        parsed.model, parsed.folder, inputs=parsed.inputs, **parsed.load, **parsed.options
    )
    size = sum(path.stat().st_size for path in folder.iterdir() if path.is_file())
    print(f"Exported {parsed.model} to {parsed.folder} ({size / 1e6:.1f} MB)")
    if not any((folder / name).exists() for name in GRAPHS):
        notice(
            "Paddle is not installed, so the export has no graph. Only Paddle Inference needs one; "
            f"to add it, run `fast-generation export {parsed.folder} {parsed.folder}` where Paddle "
            "is installed."
        )
    return 0
