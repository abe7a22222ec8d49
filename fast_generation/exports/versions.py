"""Chooses an export's format version: the oldest one that can describe it.

An older release then opens every export that it could have written itself. A new option states its
format in `Option.since`, and any other new name counts as new because it is not listed here. So
neither needs a change in this file.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from fast_generation.exports.manifest import FORMAT_VERSION
from fast_generation.options.definition import OPTIONS
from fast_generation.spec import FORMAT_1_FIELDS

# The keys and string values that format 1 has in a spec and in the op's attributes, apart from the
# names of options. Never add to this set.
# fmt: off
_FORMAT_1_NAMES = FORMAT_1_FIELDS | {
    # The keys of the manifest's `model`.
    "family", "token_ids", "precision", "spec", "tensors", "tensor_bytes",
    # Values in a spec, and precisions.
    "encoder_decoder", "prefix_lm", "relu", "gelu", "gelu_tanh", "silu", "layer", "rms", "pre",
    "post", "parallel", "float32", "bfloat16", "float16", "int8", "int4",
    # The op's `options`.
    "task", "greedy", "sample", "beam", "alternatives", "clamp_to_positions", "top_p_of_whole_mass",
    "never", "transformers", "paddlenlp", "v1", "v2", "v3", "opennmt", "glm", "ctranslate2",
    # The op's `layout`.
    "pad_token_id", "bos_token_id", "last_token_id", "prefix_pad_token_id", "fill_token_id",
    "padding_side", "left", "right", "restart_positions", "relative_length", "max_input_tokens",
    "full_length", "time_major", "slots", "flat", "beams", "beams_and_alive",
}
# fmt: on


def oldest_version(manifest: Mapping[str, Any], *graph_attributes: Mapping[str, Any]) -> int:
    """The first format version that has everything in a manifest and in its graph's op."""
    model = manifest["model"]
    names = {model["precision"], *model, *manifest["defaults"]["options"]}
    names.update(*map(_names_in, (model["spec"], *graph_attributes)))
    versions = (
        OPTIONS[name].since if name in OPTIONS else FORMAT_VERSION
        for name in names - _FORMAT_1_NAMES
    )
    return max(1 if manifest["graph"] else 2, *versions)


def _names_in(fields: Mapping[str, Any]) -> Iterator[str]:
    for key, value in fields.items():
        yield key
        if isinstance(value, str):
            yield value
        elif isinstance(value, Mapping):
            yield from _names_in(value)
