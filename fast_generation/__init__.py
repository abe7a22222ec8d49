"""Fast, exact text generation for PaddleNLP and Hugging Face models.

Names are imported on first use, so that only those that need Paddle pay for it.
"""

from __future__ import annotations

import importlib
from typing import Any

_MODULES = {
    "loading": ("load",),
    "generator": ("Generator",),
    "results": ("Result", "Hypothesis"),
    "wrappers.paddle_models": ("load_paddle",),
    "exporting": ("export_model",),
    "wrappers.export_guard": ("load_op",),
    "wrappers.accelerate": ("accelerate",),
    "wrappers.decoder_only": ("FasterGPT", "FasterOPT", "FasterGPTJ", "FasterCodeGen"),
    "wrappers.encoder_decoder": ("FasterBART", "FasterMBART", "FasterPegasus", "FasterT5"),
    "wrappers.fast_encoder": ("enable_fast_encoder", "disable_fast_encoder"),
    "wrappers.parallel": ("enable_ft_para", "get_ft_para_conf"),
    "wrappers.patch": ("patch_paddlenlp",),
    "wrappers.prefix_lm": ("FasterUnifiedTransformer", "FasterUNIMOText", "FasterMIRO"),
    "wrappers.transformer": ("FasterTransformer",),
    "wrappers.transformer_generator": ("TransformerGenerator",),
}
_MODULE_OF = {name: module for module, names in _MODULES.items() for name in names}

__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        module = importlib.import_module(f"{__name__}.{_MODULE_OF[name]}")
        globals()[name] = getattr(module, name)
    except ModuleNotFoundError as error:
        if error.name not in ("paddle", "paddlenlp"):
            raise
        raise ModuleNotFoundError(
            f"{name} needs Paddle and PaddleNLP: install fast_generation with its [cpu] extra",
            name=error.name,
        ) from error
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
