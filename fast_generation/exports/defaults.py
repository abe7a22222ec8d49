"""Converts an export's default options to and from the manifest's JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fast_generation.options import tokens
from fast_generation.options.defaults import Defaults
from fast_generation.options.definition import NAMES, OPTIONS
from fast_generation.options.layers import Layer, Settings
from fast_generation.options.search import STRATEGIES


def defaults_to_json(defaults: Defaults) -> dict[str, Any]:
    """Returns the manifest's keys `defaults` and `inherited`."""
    settings, missing = defaults.settings, dict(defaults.unsupported)
    options = {n: s.value for n, s in settings.items() if not OPTIONS[n].is_idle_newcomer(s.value)}
    # Format 1 holds a checkpoint's newer options in `missing`. Older releases open such an export,
    # and refuse only the searches that would use them.
    search, _ = STRATEGIES[options["decode_strategy"]]
    for name in list(options):
        applies = search in (OPTIONS[name].searches or (search,))
        if OPTIONS[name].since > 1 and not applies and not settings.chosen(name):
            missing[name] = options.pop(name)
    fields = {
        "library": defaults.library,
        "options": tokens.to_json(options),
        "max_total": defaults.max_total,
        "min_total": defaults.min_total,
        "missing": missing,
        "rel_len": defaults.rel_len,
        "always_forces_bos": settings.chosen("forced_bos_token_id"),
    }
    # An export always fixes its search, even if it only keeps the checkpoint's.
    inherited = [n for n in options if not settings.chosen(n) and n != "decode_strategy"]
    return {"defaults": fields, "inherited": inherited}


def defaults_from_json(manifest: Mapping[str, Any]) -> Defaults:
    """Returns a manifest's default options, each in the layer that it came from."""
    saved, inherited = manifest["defaults"], set(manifest.get("inherited", ()))
    # The first release wrote no `inherited`, but its other keys tell the origin of these two.
    if not saved.get("always_forces_bos"):
        inherited.add("forced_bos_token_id")
    if saved["max_total"]:
        inherited.add("max_new_tokens")
    options, missing = tokens.from_json(saved["options"]), saved["missing"]
    settings = (
        Settings()
        .merge(Layer.LIBRARY, {name: o.default for name, o in OPTIONS.items() if o.since > 1})
        .merge(Layer.CHECKPOINT, {name: missing[name] for name in missing if name in NAMES})
        .merge(Layer.EXPORT, options)
        .merge(Layer.CHECKPOINT, {name: options[name] for name in inherited & options.keys()})
    )
    return Defaults(
        saved["library"],
        settings,
        saved["max_total"],
        saved["min_total"],
        unsupported={name: value for name, value in missing.items() if name not in NAMES},
        rel_len=saved.get("rel_len", False),
    )
