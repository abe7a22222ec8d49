"""`load_op`, and the check that it puts in front of Paddle's loaders.

On its own, Paddle either accepts a truncated or altered file silently, or crashes on it.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import paddle

from fast_generation.errors import InvalidValueError
from fast_generation.exports.manifest import (
    GRAPHS,
    MANIFEST,
    PADDLE_2_GRAPH,
    PADDLE_3_GRAPH,
    graph_entry,
    has_manifest,
    verify,
)
from fast_generation.wrappers import paddle_op


@functools.cache
def load_op() -> Path:
    """Registers the op with Paddle, and returns the path of its library.

    Call it before Paddle reads a graph that holds the op. From then on `paddle.jit.load`,
    `paddle.static.load_inference_model` and `paddle.inference.Config` check an export's files
    before they use them. They treat any other model as they did.
    """
    library = paddle_op.load_op()
    # Config is changed in place, because scripts import it by name before they call this.
    for owner, name in (
        (paddle.jit, "load"),
        (paddle.static, "load_inference_model"),
        (paddle.inference.Config, "__init__"),
        (paddle.inference.Config, "set_model"),
        (paddle.inference.Config, "set_prog_file"),
    ):
        setattr(owner, name, _guarded(getattr(owner, name)))
    return library


def _guarded(loader: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(loader)
    def load(*arguments: Any, **keywords: Any) -> Any:
        values = (*arguments, *keywords.values())
        if paths := [value for value in values if isinstance(value, str | os.PathLike)]:
            _check(Path(paths[0]))
        return loader(*arguments, **keywords)

    return load


def _check(path: Path) -> None:
    """Verifies the export at `path`, which is a graph file, its prefix or a folder."""
    folder = path.parent if path.name in ("model", *GRAPHS) and not path.is_dir() else path
    if not _is_ours(folder):
        return
    graph = graph_entry(verify(folder), folder)["file"]
    native = PADDLE_3_GRAPH if paddle.framework.use_pir_api() else PADDLE_2_GRAPH
    # Paddle 3's predictor also reads the older format, from a file that is named in full.
    if graph != native and not graph == path.name == PADDLE_2_GRAPH:
        raise InvalidValueError(
            f"{folder / graph} is in another format than Paddle {paddle.__version__} reads; "
            f"convert it under this Paddle with `fast-generation export {folder} NEW_FOLDER`",
            code="invalid_source",
        )
    if path.name in GRAPHS and path.name != graph:
        message = f"there is no {path}; under this Paddle the graph is {folder / graph}"
        raise InvalidValueError(message, code="invalid_source")


def _is_ours(folder: Path) -> bool:
    """Whether `folder` is an export. If the manifest is ruined, a graph with our op shows it."""
    if not (folder / MANIFEST).is_file():
        return False
    graphs = (folder / name for name in GRAPHS if (folder / name).is_file())
    return has_manifest(folder) or any(b"fast_generation" in path.read_bytes() for path in graphs)
