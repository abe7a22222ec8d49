"""Which search a call asks for, among the three libraries' ways of saying so."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from fast_generation.engine.rules import beam_rules
from fast_generation.errors import InvalidValueError
from fast_generation.options.definition import OPTIONS, Search
from fast_generation.options.layers import Setting, Settings

STRATEGIES: dict[str, tuple[Search, str | None]] = {
    "greedy_search": ("greedy", None),
    "sampling": ("sample", None),
    "sample": ("sample", None),
    "topk_sampling": ("sample", None),
    "topp_sampling": ("sample", None),
    "beam_search": ("beam", None),
    "beam_search_v1": ("beam", "v1"),
    "beam_search_v2": ("beam", "v2"),
    "beam_search_v3": ("beam", "v3"),
}
"""Each `decode_strategy`, with its search and the beam rule that it fixes."""


def chooses_search(name: str, setting: Setting) -> bool:
    """Whether it says which search to use. In CTranslate2, the `sampling_` options do."""
    is_switch = OPTIONS[name].stage == "search" or name == "num_beams"
    is_cold = name == "temperature" and setting.value == 0
    return is_switch or is_cold or setting.keyword.startswith("sampling_")


def as_keywords(engine_options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that choose the search of these engine options again."""
    search, keywords = engine_options["task"], {}
    if search == "alternatives":
        keywords["return_alternatives"] = True
        search = "beam" if "num_beams" in engine_options else "greedy"
    strategy = next(name for name, meaning in STRATEGIES.items() if meaning == (search, None))
    return keywords | {"decode_strategy": strategy}


def _conflict(option: str, message: str) -> ValueError:
    return InvalidValueError(message, option=option, code="conflicting_options")


def choose_search(settings: Settings, lenient: bool) -> tuple[Search, str | None]:
    """The search and the beam rule. What the call passes outranks a default strategy."""
    read, given = settings.checked, settings.given
    strategy, rule, sample = read("decode_strategy"), read("beam_rule"), read("do_sample")
    for name, known in (("decode_strategy", STRATEGIES), ("beam_rule", beam_rules())):
        if name in settings and read(name) not in known:
            message = f"{name} is {read(name)!r}; it must be one of {list(known)}"
            raise InvalidValueError(message, option=name)

    drawing = {
        s.keyword: s.value
        for n, s in settings.items()
        if given(n) and s.keyword.startswith("sampling_")
    }
    if drawing and not given("do_sample"):
        sample = drawing.get("sampling_topk") != 1 and any(v != 1 for v in drawing.values())
    chose_sampling = bool(drawing) or given("do_sample")

    if read("return_alternatives"):
        other = given("decode_strategy") and strategy not in ("greedy_search", "beam_search")
        if other or (chose_sampling and sample):
            name, value = ("decode_strategy", strategy) if other else ("do_sample", True)
            raise _conflict(
                name,
                f"{name}={value!r} contradicts return_alternatives=True, which completes each "
                "alternative by 'greedy_search' or 'beam_search'; leave it out",
            )
        return "alternatives", rule

    if strategy is not None:
        search, fixed_rule = STRATEGIES[strategy]
        if given("decode_strategy"):
            contradicts = f"contradicts decode_strategy={strategy!r}; pass"
            if chose_sampling and sample != (search == "sample"):
                raise _conflict("do_sample", f"do_sample={sample} {contradicts} one of them")
            if fixed_rule and given("beam_rule") and rule != fixed_rule:
                message = f"beam_rule={rule!r} {contradicts} decode_strategy='beam_search'"
                raise _conflict("beam_rule", message)
            return search, fixed_rule or rule
        if fixed_rule and not given("beam_rule"):
            rule = fixed_rule
        if not chose_sampling:
            sample = search == "sample"
            if lenient or not given("num_beams"):
                return search, rule
        if sample and (lenient or not given("num_beams")):
            return "sample", None
        if search != "beam" and not given("num_beams"):
            return "greedy", None

    beams = read("num_beams")
    if beams is not None and beams != 1:
        if sample and chose_sampling and not given("num_beams"):
            return "sample", None
        if sample and beams > 1 and chose_sampling == given("num_beams"):
            raise _conflict(
                "do_sample",
                f"do_sample=True with num_beams={beams} is not supported; pass num_beams=1 to "
                "sample, or do_sample=False for beam search (beam_rule='glm' draws its beams)",
            )
        return "beam", rule
    if sample:
        return "sample", None
    own_search = beams == 1 and given("beam_rule") and not beam_rules()[rule].greedy_with_one_beam
    return ("beam", rule) if own_search else ("greedy", None)


def completes_by_beams(settings: Settings) -> bool:
    """Whether alternatives use `num_beams`. A wrapper has a default for it even when it samples."""
    strategy = settings.value("decode_strategy")
    if strategy is None or STRATEGIES[strategy][0] == "beam":
        return True
    return settings.given("num_beams") and not settings.given("decode_strategy")
