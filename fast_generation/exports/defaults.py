"""Options that were chosen once, as the defaults of every later call."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from fast_generation.common import kinds
from fast_generation.options.defaults import Defaults
from fast_generation.options.resolve import OPTIONS, by_name
from fast_generation.options.tokens import BANS
from fast_generation.runtime.prepared_call import PreparedCall
from fast_generation.runtime.prompt_encoder import PromptEncoder

_STRATEGIES = {"greedy": "greedy_search", "sample": "sampling", "beam": "beam_search"}


@dataclass(frozen=True)
class ChosenDefaults(Defaults):
    """Someone settled on this search and length, which a checkpoint may leave open."""


def choose_defaults(
    layout: PromptEncoder, own: Defaults, keywords: Mapping[str, Any]
) -> ChosenDefaults:
    """Defaults under which a call without options does what one with `keywords` does under `own`.

    A value for each input, such as a list of seeds, is refused.
    """
    refuse_per_input(keywords)
    request, given = PreparedCall(layout, own, [], keywords), chosen(keywords)
    # The bans stay apart, so that a call can replace one and keep the others.
    resolved = {name: value for name, value in request.options.items() if name not in BANS}
    options = default_options(resolved | request.bans | request.rest, own.options)
    if request.after_one_token is not None:
        options.setdefault("forced_bos_token_id", request.after_one_token)
    return ChosenDefaults(
        own.library,
        options,
        max_total=None if "max_new_tokens" in given else own.max_total,
        min_total=None if "min_new_tokens" in given else own.min_total,
        missing={name: value for name, value in own.missing.items() if name not in keywords},
        rel_len=own.rel_len and "max_new_tokens" not in given,
        always_forces_bos=own.always_forces_bos or "forced_bos_token_id" in given,
    )


def check_choice(keywords: Mapping[str, Any]) -> None:
    """What can be refused without the model: an unknown name, or a value for each input."""
    chosen(keywords)
    refuse_per_input(keywords)


def chosen(keywords: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """As `by_name`, but None may also waive a checkpoint's setting that is no option."""
    return by_name({name: value for name, value in keywords.items() if value is not None})


def default_options(resolved: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """A resolved call's options under their public names, with `own` for the other searches."""
    task = resolved["task"]
    options = {
        name: value
        for name, value in own.items()
        if OPTIONS[name].task not in (None, task) and value is not None
    }
    options |= {name: kinds.plain(value) for name, value in resolved.items() if name in OPTIONS}
    if task == "alternatives":
        options["return_alternatives"] = True
        task = "beam" if "num_beams" in resolved else "greedy"
    return with_slices(options) | {"decode_strategy": _STRATEGIES[task]}


def defaults_to_json(defaults: ChosenDefaults) -> dict[str, Any]:
    fields = asdict(defaults)
    if slices := fields["options"].get("invalid_slices"):
        fields["options"]["invalid_slices"] = [[part.start, part.stop] for part in slices]
    return fields


def defaults_from_json(fields: Mapping[str, Any]) -> ChosenDefaults:
    return ChosenDefaults(**{**fields, "options": with_slices(fields["options"])})


def with_slices(options: dict[str, Any]) -> dict[str, Any]:
    """The engine and JSON hold `invalid_slices` as pairs."""
    if (pairs := options.get("invalid_slices")) is None:
        return options
    if not (
        isinstance(pairs, list) and all(isinstance(p, list | tuple) and len(p) == 2 for p in pairs)
    ):
        raise ValueError(
            f"invalid_slices is {kinds.show(pairs)}; it must be pairs, such as [[0, 10]]"
        )
    return options | {"invalid_slices": [slice(*pair) for pair in pairs]}


def refuse_per_input(keywords: Mapping[str, Any]) -> None:
    for name in ("seed", "prefix", "title", "forced_bos_token_id"):
        if not isinstance(value := kinds.plain(keywords.get(name)), list):
            continue
        if name != "prefix" or not all(isinstance(kinds.plain(item), int) for item in value):
            raise ValueError(
                f"{name} is {kinds.show(value)}, one for each input, but the inputs are not known "
                "yet; give one for all of them"
            )
