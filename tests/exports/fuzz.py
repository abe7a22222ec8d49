"""Feeds mutated manifests and weight files to their readers: `python -m tests.exports.fuzz RUNS`.

A reader must accept its input or refuse it with ValueError or TypeError. Most manifests get a
correct checksum after the mutation, so that the checks behind it are reached, and the engine's.
"""

import collections
import hashlib
import io
import json
import random
import re
import sys

import numpy as np

from fast_generation.engine import Engine
from fast_generation.exports import read_export
from fast_generation.exports.manifest import parse_manifest
from fast_generation.exports.pdiparams import view_tensors, write_tensors
from fast_generation.exports.reading import open_contents
from fast_generation.runtime.prepared_call import PreparedCall
from tests.exports.support import GPT_EXPORT

_BLANK = b"0" * 64
_VALUES = [
    *b'null true -1 0 1 3 64 65 1e999 NaN 0.5 "" "../x" "\\ud800"'.split(),
    *b'[] {} [[]] [0] [[1,2]] {"a":1}'.split(),
    *(str(number).encode() for number in (2**31 - 1, 2**31, -(2**63), 10**40)),
    b'"invalid_slices"',
    b"[" * 2000,
]


def mutate_bytes(data, choose):
    data = bytearray(data)
    start = choose.randrange(len(data))
    span = slice(start, start + choose.choice([1, 1, 1, 2, 8, 64, len(data)]))
    data[span] = choose.choice(
        [b"", choose.randbytes(1), choose.randbytes(len(data[span])), data[span] * 2, b"\xff" * 8]
    )
    return bytes(data)


def manifest_reader():
    export = read_export(GPT_EXPORT)
    weights, original = np.fromfile(export.weights_file, np.uint8), export.manifest
    text = json.dumps(original | {"sha256": _BLANK.decode()}, separators=(",", ":")).encode()
    # Odd pieces are keys, numbers, strings and flat lists.
    pieces = re.split(rb'(\[[^][{}]*\]|"[^"]*"|[\w.+-]+)', text)
    values = [i for i in range(1, len(pieces), 2) if not pieces[i + 1].startswith(b":")]

    def read(choose):
        mutated = pieces.copy()
        for _ in range(choose.choice([1, 1, 2, 4])):
            place = choose.choice(values if choose.random() < 0.8 else range(1, len(pieces), 2))
            mutated[place] = choose.choice(_VALUES if choose.random() < 0.7 else pieces[1::2])
        text = b"".join(mutated)
        if choose.random() < 0.3:
            text = mutate_bytes(text, choose)
        if choose.random() < 0.95:
            text = text.replace(_BLANK, hashlib.sha256(text).hexdigest().encode(), 1)
        manifest = parse_manifest(text, export.folder)
        model, defaults = open_contents(manifest, weights, export.folder)
        if manifest["model"] != original["model"]:
            Engine(model, threads=1)
        if manifest["defaults"] != original["defaults"]:
            PreparedCall(export.encoder, defaults, [[5, 6]], {}).row(0)

    return read


def weights_reader():
    file = io.BytesIO()
    sizes = write_tensors(file, (np.full(size, 7, np.uint8) for size in (4, 64, 127, 128, 12)))

    def read(choose):
        content, claimed = file.getvalue(), sizes.copy()
        if choose.random() < 0.8:
            content = mutate_bytes(content, choose)
        else:
            claimed[choose.randrange(5)] = choose.choice([-1, 0, 1, 63, 64, 128, 2**31, 2**70])
        array = np.frombuffer(content, np.uint8)
        tensors = view_tensors(array, claimed)
        assert [tensor.size for tensor in tensors] == sizes
        assert all((tensor.ctypes.data - array.ctypes.data) % 64 == 0 for tensor in tensors)

    return read


READERS = {"manifest": manifest_reader, "weights": weights_reader}


def run(reader, runs, seed):
    read, choose, outcomes = READERS[reader](), random.Random(seed), collections.Counter()
    for _ in range(runs):
        try:
            read(choose)
            outcomes["accepted"] += 1
        except (ValueError, TypeError):
            outcomes["refused"] += 1
    return outcomes


if __name__ == "__main__":
    for name in READERS:
        print(name, dict(run(name, int(sys.argv[1]), seed=1)))
