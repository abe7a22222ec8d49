"""Writes and verifies manifest.json, which describes an export and holds its files' checksums."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fast_generation.checkpoints.folder import CONFIG_FILES
from fast_generation.common import kinds
from fast_generation.common.files import find_file
from fast_generation.errors import InvalidValueError

MANIFEST, WEIGHTS = "manifest.json", "model.pdiparams"
GRAPHS = PADDLE_3_GRAPH, PADDLE_2_GRAPH = "model.json", "model.pdmodel"
FORMAT, FORMAT_VERSION = "fast_generation export", 2
"""The format's name, and the newest version that this release reads and writes."""

Manifest = dict[str, Any]

_LARGEST = 16 << 20  # bytes of a manifest
_BLANK = "0" * 64  # stands for the manifest's own checksum while that is computed
_FILE_NAME = re.compile(r"[^/\0]{1,200}")
_OPTIONAL_INT = (int, type(None))
# The manifest's required structure. A dict lists required keys, but one whose key is `str` gives
# the type of all its values. A list gives the type of all its items.
_SCHEMA: dict[Any, Any] = {
    "files": {str: {"bytes": int, "sha256": str}},
    "graph": {"file": str, "inputs": [str], "ids_axes": [str], "pad_token_id": _OPTIONAL_INT},
    "model": {
        "family": str,
        "token_ids": {str: int},
        "precision": str,
        "spec": dict,
        "tensors": {str: int},
        "tensor_bytes": [int],
    },
    "tokenizer": (str, type(None)),
    "defaults": {
        "library": str,
        "options": {"max_new_tokens": int, "decode_strategy": str},
        "max_total": _OPTIONAL_INT,
        "min_total": _OPTIONAL_INT,
        "missing": dict,
    },
    "inherited": [str],
}


def is_export(path: object) -> bool:
    """Whether `path` is an export's folder, intact or damaged, and not a checkpoint's."""
    if not isinstance(path, str | os.PathLike) or path == "":
        return False
    folder = Path(path).expanduser()
    # Unlike Path.is_dir, this does not raise for a name that is too long.
    if not os.path.isdir(folder):  # noqa: PTH112
        return False
    if has_manifest(folder):
        return True
    return (folder / WEIGHTS).exists() and find_file(folder, CONFIG_FILES) is None


def has_manifest(folder: Path) -> bool:
    """Whether `folder` has a manifest that is ours, and not another program's."""
    return (folder / MANIFEST).is_file() and FORMAT.encode() in _read(folder / MANIFEST)


def damaged(path: Path, cause: str) -> InvalidValueError:
    return InvalidValueError(
        f"{path} {cause}, so the export is damaged; copy the folder again from where it was made, "
        "or export the model again",
        code="invalid_source",
    )


def graph_entry(manifest: Manifest, folder: Path) -> dict[str, Any]:
    """Returns the manifest's description of the graph, and refuses an export that has none."""
    if manifest["graph"] is None:
        raise InvalidValueError(
            f"{folder} has no graph, because it was exported without Paddle; to add it, run "
            f"`fast-generation export {folder} {folder}` where Paddle is installed",
            code="no_graph",
        )
    return dict(manifest["graph"])


def write_manifest(folder: Path, version: int, content: Mapping[str, Any]) -> None:
    """Writes `content` as the manifest, with the checksum of every file that is in `folder`."""
    files = {
        path.name: {"bytes": path.stat().st_size, "sha256": _digest(path)}
        for path in sorted(folder.iterdir())
    }
    header = {"format": FORMAT, "format_version": version, "sha256": _BLANK, "files": files}
    (folder / MANIFEST).write_bytes(seal(header | dict(content)))


def seal(manifest: Mapping[str, Any]) -> bytes:
    """Returns the bytes of the manifest's file, with their own checksum filled in."""
    text = json.dumps({**manifest, "sha256": _BLANK}, indent=1).encode()
    return text.replace(_BLANK.encode(), hashlib.sha256(text).hexdigest().encode(), 1)


def verify(folder: Path) -> Manifest:
    """Checks the size and checksum of every file of an export, and returns its manifest."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InvalidValueError(
            f"{path} is missing: copy the export's whole folder, or make one with "
            "`fast-generation export` (a graph from paddle.jit.save alone is only for Paddle)",
            code="invalid_source",
        )
    manifest = parse_manifest(_read(path), path)
    for name, expected in manifest["files"].items():
        if not (folder / name).is_file():
            raise damaged(folder / name, "is missing")
        if (size := (folder / name).stat().st_size) != expected["bytes"]:
            change = "truncated" if size < expected["bytes"] else "altered"
            raise damaged(folder / name, f"was {change} ({size} bytes, not {expected['bytes']})")
    for name, expected in manifest["files"].items():
        if _digest(folder / name) != expected["sha256"]:
            raise damaged(folder / name, "was altered (its checksum is not the manifest's)")
    return manifest


def parse_manifest(text: bytes, path: Path) -> Manifest:
    try:
        manifest = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(path, f"was truncated or altered (it is not JSON: {error})") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise damaged(path, f"was altered (its format is not {FORMAT!r})")
    # The version is checked first, because a later format may compute the checksum differently.
    if type(version := manifest.get("format_version")) is int and version > FORMAT_VERSION:
        raise InvalidValueError(
            f"{path} has format version {version}, which is newer than this release reads "
            f"({FORMAT_VERSION}); upgrade fast_generation, or export the model again with this one",
            code="invalid_source",
        )
    own = ascii(manifest.get("sha256")).strip("'").encode()
    if hashlib.sha256(text.replace(own, _BLANK.encode(), 1)).hexdigest().encode() != own:
        raise damaged(path, "was altered (it does not match its own checksum)")
    if type(version) is not int or version < 1:
        raise damaged(path, f"has the format version {kinds.show(version)}")
    has_no_graph = version > 1 and manifest.get("graph") is None
    schema = _SCHEMA | {"graph": type(None)} if has_no_graph else _SCHEMA
    _check({"inherited": []} | manifest, schema, "", path)
    files, graphs = manifest["files"], set() if has_no_graph else {manifest["graph"]["file"]}
    if not graphs.issubset(GRAPHS) or not files.keys() >= {*graphs, WEIGHTS}:
        raise damaged(path, "does not list a graph and its weights")
    if not all(map(_FILE_NAME.fullmatch, files)):
        raise damaged(path, "lists a file outside its folder")
    return manifest


def _check(value: Any, schema: Any, where: str, path: Path) -> None:
    kind = type(schema) if isinstance(schema, dict | list) else schema
    if not isinstance(value, kind) or isinstance(value, bool):
        raise damaged(path, f"has {kinds.show(value)} as {where.lstrip('.')}")
    if isinstance(schema, list):
        for item in value:
            _check(item, schema[0], f"{where}[]", path)
    elif isinstance(schema, dict):
        for key in value if str in schema else schema:
            if key not in value:
                raise damaged(path, f"lacks {where.lstrip('.') or 'its'} {key}")
            _check(value[key], schema.get(key, schema.get(str)), f"{where}.{key}", path)


def _read(path: Path) -> bytes:
    """Reads at most `_LARGEST` bytes, so a huge file is refused like a truncated manifest."""
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, _LARGEST))


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 18):
            digest.update(chunk)
    return digest.hexdigest()
