"""Opens an export for the engine, and converts inputs and outputs for a predictor of its graph."""

from __future__ import annotations

import mmap
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fast_generation.engine.caching import Caching
from fast_generation.errors import InvalidValueError
from fast_generation.exports.defaults import defaults_from_json
from fast_generation.exports.manifest import (
    MANIFEST,
    WEIGHTS,
    Manifest,
    damaged,
    graph_entry,
    verify,
)
from fast_generation.exports.pdiparams import Bytes, view_tensors
from fast_generation.options.defaults import Defaults
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.prompt_encoder import PromptEncoder, as_list
from fast_generation.runtime.tokenizer_sources import (
    ModelFacts,
    open_tokenizer,
    read_saved_tokenizer,
)
from fast_generation.spec import PackedModel, Spec, Stack

_FROM_ROW = {
    "input_ids": "tokens",
    "src_word": "tokens",
    "token_type_ids": "types",
    "position_ids": "positions",
    "role_ids": "roles",
}


@dataclass(frozen=True)
class Contents:
    """A packed model with its tokenizer and default options, from a checkpoint or an export."""

    model: PackedModel
    facts: ModelFacts
    encoder: PromptEncoder
    defaults: Defaults


@dataclass(frozen=True)
class Export(Contents):
    """An opened export. Its weights are mapped from the file, so all processes share them."""

    folder: Path
    manifest: Manifest

    @property
    def layout(self) -> PromptEncoder:
        """The first release's name for `encoder`."""
        return self.encoder

    @property
    def _graph(self) -> dict[str, Any]:
        return graph_entry(self.manifest, self.folder)

    @property
    def graph_file(self) -> Path:
        return self.folder / str(self._graph["file"])

    @property
    def weights_file(self) -> Path:
        return self.folder / WEIGHTS

    def feed(self, inputs: Any) -> dict[str, NDArray[Any]]:
        """Returns the graph's inputs for texts, id lists or conversations, padded on the right.

        Inputs that cannot be derived from them, such as `seed` or the roles of ids, are left out.
        """
        graph, feed = self._graph, dict[str, NDArray[Any]]()
        waived = dict.fromkeys(self.defaults.unsupported)  # the graph's search uses none of them
        call = PreparedCall(self.encoder, self.defaults, as_list("inputs", inputs), waived)
        rows = [call.row(index) for index in range(len(call.inputs))]
        lengths = np.array([len(row.tokens) for row in rows], np.int32)
        real = np.arange(lengths.max(initial=0)) < lengths[:, None]
        for name in graph["inputs"]:
            if name in _FROM_ROW:
                field = _FROM_ROW[name]
                values = [value for row in rows for value in getattr(row, field)]
                if len(values) == lengths.sum():
                    filler = graph["pad_token_id"] if field == "tokens" else 0
                    feed[name] = np.full(real.shape, filler or 0, np.int32)
                    feed[name][real] = values
            elif name == "seq_len":
                feed[name] = lengths
            elif name == "attention_mask" and self.model.spec.kind == "prefix_lm":
                keys = np.arange(real.shape[1])
                sees = (keys < lengths[:, None, None] - 1) | (keys == keys[:, None])
                feed[name] = np.where(sees & real[:, :, None], 0, -1e9).astype(np.float32)[:, None]
            elif name == "attention_mask":
                feed[name] = real.astype(np.float32)
        return feed

    def sequences(self, ids: NDArray[np.int32]) -> list[list[list[int]]]:
        """Splits the graph's `ids` into each input's sequences, each up to its end token."""
        value = self.defaults.settings.value
        count, ends = value("num_return_sequences", 1), value("eos_token_id", ())
        ids = np.moveaxis(ids, self._graph["ids_axes"].index("time"), -1)
        if ids.ndim == 2:
            ids = ids.reshape(len(ids) // count, count, ids.shape[1])
        return [[_until_end(one, ends) for one in slots[:count]] for slots in ids.tolist()]

    def decode(self, ids: Sequence[int]) -> str:
        return self.encoder.need_tokenizer("ids", ids).decode(ids)


def _until_end(ids: list[int], ends: Sequence[int]) -> list[int]:
    return ids[: next((index + 1 for index, token in enumerate(ids) if token in ends), None)]


def read_export(folder: str | os.PathLike[str], tokenizer: Any = None) -> Export:
    """Checks every file of an export and opens it. `tokenizer` replaces its own, as in `load`."""
    path = Path(folder).expanduser()
    if not path.is_dir():
        message = f"there is no folder {path}; `fast-generation export` makes one"
        raise InvalidValueError(message, option="folder", code="invalid_source")
    # An export that is replaced while it is read would look damaged, or be mixed with the new one.
    # So it is read again whenever the folder has changed.
    while True:
        before = path.stat()
        try:
            export = _read(path, tokenizer)
        except (ValueError, OSError):
            if os.path.samestat(before, path.stat()):
                raise
        else:
            if os.path.samestat(before, path.stat()):
                return export


def _read(folder: Path, tokenizer: Any) -> Export:
    manifest = verify(folder)
    model, defaults = open_contents(manifest, _map(folder / WEIGHTS), folder)
    saved = manifest["model"]
    facts = ModelFacts(manifest["tokenizer"] or "paddlenlp", saved["family"], saved["token_ids"])
    if tokenizer is not None:
        words = open_tokenizer(tokenizer, facts)
    else:
        words = read_saved_tokenizer(folder, facts) if manifest["tokenizer"] else None
    encoder = facts.encoder(model.spec, words)
    if manifest["format_version"] == 1 and defaults.settings.value("truncate"):
        encoder = replace(encoder, end_token=None)  # as its graph does, `load` cuts it off
    return Export(model, facts, encoder, defaults, folder, manifest)


def _map(path: Path) -> Bytes:
    with path.open("rb") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)


def open_contents(manifest: Manifest, weights: Bytes, folder: Path) -> tuple[PackedModel, Defaults]:
    """Builds the model and its defaults. The engine and each call check their values later."""
    saved = manifest["model"]
    try:
        buffers = view_tensors(weights, saved["tensor_bytes"])
    except ValueError as error:
        raise damaged(folder / WEIGHTS, str(error)) from None
    try:
        spec, defaults = _spec_from(saved["spec"]), defaults_from_json(manifest)
        # An export that names no precision for its cache has float32, whatever its weights are.
        caching = Caching(
            saved.get("cache_precision", "float32"), saved.get("prefix_cache", "auto")
        )
    except (TypeError, KeyError, ValueError) as error:
        if manifest["format_version"] > 1:  # later releases add options and switches to it
            raise InvalidValueError(
                f"{folder / MANIFEST} holds a setting that this release does not know ({error}); "
                "upgrade fast_generation, or export the model again with this one",
                code="invalid_source",
            ) from None
        raise damaged(folder / MANIFEST, f"does not describe a model ({error})") from None
    model = PackedModel(spec, saved["precision"], buffers, saved["tensors"])
    return caching.apply(model), defaults


def _spec_from(fields: Mapping[str, Any]) -> Spec:
    """The reverse of `Spec.to_json`."""
    encoder = None if fields["encoder"] is None else Stack(**_with_tuples(fields["encoder"]))
    decoder = Stack(**_with_tuples(fields["decoder"]))
    return Spec(**_with_tuples({**fields, "encoder": encoder, "decoder": decoder}))


def _with_tuples(fields: Any) -> dict[str, Any]:
    return {name: tuple(v) if isinstance(v, list) else v for name, v in dict(fields).items()}
