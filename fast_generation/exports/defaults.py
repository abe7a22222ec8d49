"""An export's default options, as its manifest holds them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fast_generation.options import tokens
from fast_generation.options.defaults import Defaults
from fast_generation.options.layers import Layer, Settings


def defaults_to_json(defaults: Defaults) -> dict[str, Any]:
    """The manifest's keys `defaults` and `inherited`."""
    settings = defaults.settings
    fields = {
        "library": defaults.library,
        "options": tokens.to_json({name: setting.value for name, setting in settings.items()}),
        "max_total": defaults.max_total,
        "min_total": defaults.min_total,
        "missing": defaults.unsupported,
        "rel_len": defaults.rel_len,
        "always_forces_bos": settings.chosen("forced_bos_token_id"),
    }
    # An export always settles its search, even if it only keeps the checkpoint's.
    inherited = [
        name for name in settings if not settings.chosen(name) and name != "decode_strategy"
    ]
    return {"defaults": fields, "inherited": inherited}


def defaults_from_json(manifest: Mapping[str, Any]) -> Defaults:
    saved, inherited = manifest["defaults"], set(manifest.get("inherited", ()))
    # The first exports have no list, but tell this much.
    if not saved.get("always_forces_bos"):
        inherited.add("forced_bos_token_id")
    if saved["max_total"]:
        inherited.add("max_new_tokens")
    options = tokens.from_json(saved["options"])
    settings = Settings().merge(Layer.EXPORT, options)
    settings = settings.merge(
        Layer.CHECKPOINT, {name: options[name] for name in inherited & options.keys()}
    )
    limits = saved["max_total"], saved["min_total"]
    return Defaults(
        saved["library"], settings, *limits, saved["missing"], saved.get("rel_len", False)
    )
