"""Puts the engine behind PaddleNLP's own names, so that an old script needs one added line."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from paddlenlp.generation import GenerationMixin
from paddlenlp.taskflow.code_generation import CodeGenerationTask
from paddlenlp.taskflow.dialogue import DialogueTask
from paddlenlp.taskflow.question_generation import QuestionGenerationTask
from paddlenlp.taskflow.text_summarization import TextSummarizationTask

import fast_generation
from fast_generation.common import kinds
from fast_generation.engine.binding import check_draft
from fast_generation.engine.packing import check_precision
from fast_generation.errors import InvalidValueError
from fast_generation.wrappers.accelerate import generate, override, patch_settings, wants_fast

_OPS = "paddlenlp.ops"
_PATCHED = "fast_generation_patched"
_OLD_HOMES = {
    "fast_transformer": (
        *(name for name in fast_generation.__all__ if name.startswith("Faster")),
        "TransformerGenerator",
    ),
    "encoder": ("enable_fast_encoder", "disable_fast_encoder"),
    "decoding": ("enable_ft_para", "get_ft_para_conf"),
}
"""Modules of `paddlenlp.ops.fast_transformer.transformer`, and the names that each defined."""
_EXTENSIONS = ("FastGeneration", "FasterTransformer")
_TASKS = (TextSummarizationTask, DialogueTask, CodeGenerationTask, QuestionGenerationTask)


def patch_paddlenlp(
    *, precision: str | None = None, draft: str | None = "auto", verify: bool = True
) -> None:
    """Makes FastGeneration work again in this process. Call it before importing `paddlenlp.ops`.

    `generate(use_fast=True)`, or `use_faster=True`, then runs on the engine for every supported
    model, and so do the generation Taskflows. `paddlenlp.ops` gives this package's classes.
    The arguments are `accelerate`'s, for the models that it was not called on; the latest call's
    hold.
    """
    if precision is not None:
        check_precision(precision)
    check_draft(draft, precision or "float32")
    verify = kinds.SWITCH.check("verify", verify)
    patch_settings.update(precision=precision, draft=draft, verify=verify)
    if hasattr(GenerationMixin.generate, _PATCHED):
        return
    for home, names in _OLD_HOMES.items():
        for module in (_module(_OPS), _module(f"{_OPS}.fast_transformer.transformer.{home}")):
            for name in names:
                setattr(module, name, getattr(fast_generation, name))
    extensions = vars(_module(f"{_OPS}.ext_utils"))
    extensions["load"] = functools.partial(_load_extension, extensions.get("load"))
    for task in _TASKS:
        task._run_model = _on_the_engine(task._run_model)
    questions = QuestionGenerationTask
    questions._run_model = _with_scalar_scores(questions._run_model)
    GenerationMixin.generate = _with_fast_branch(GenerationMixin.generate)


def _module(name: str) -> ModuleType:
    """PaddleNLP's module, or an empty one in its place: version 3 dropped FastGeneration's."""
    parent_name, _, child = name.rpartition(".")
    parent = _module(parent_name) if parent_name else None
    if name not in sys.modules and importlib.util.find_spec(name) is None:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        sys.modules[name] = importlib.util.module_from_spec(spec)
        setattr(parent, child, sys.modules[name])
    return importlib.import_module(name)


def _load_extension(native: Callable[..., Any] | None, name: str, *args: Any, **kwargs: Any) -> Any:
    """Replaces `ext_utils.load`. Its other arguments steer a build, and the op needs none."""
    if name in _EXTENSIONS:
        return fast_generation.load_op()
    if native is None:
        message = f"name is {name!r}; it must be one of {list(_EXTENSIONS)}"
        raise InvalidValueError(message, option="name")
    return native(name, *args, **kwargs)


def _with_fast_branch(native: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(native)
    def patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        return generate(native, self, *args, **kwargs)

    vars(patched)[_PATCHED] = True
    return patched


def _on_the_engine(run_model: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a task run on the engine, unless it was made with `use_fast=False`."""

    @functools.wraps(run_model)
    def patched(self: Any, *args: Any, **kwargs: Any) -> Any:
        token = override.set(wants_fast(self.kwargs) is not False)
        try:
            return run_model(self, *args, **kwargs)
        finally:
            override.reset(token)

    return patched


def _with_scalar_scores(run_model: Callable[..., Any]) -> Callable[..., Any]:
    """Turns each score into a scalar, since under NumPy 2.4 `math.exp` refuses an array of one."""

    @functools.wraps(run_model)
    def patched(*args: Any, **kwargs: Any) -> Any:
        outputs = run_model(*args, **kwargs)
        return outputs | {"scores": [score.reshape([]) for score in outputs["scores"]]}

    return patched
