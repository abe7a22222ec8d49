"""Which search a call asks for, among the three libraries' ways of saying so."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

STRATEGIES = {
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
"""`decode_strategy` to the engine's task and the beam rule that it fixes."""

BEAM_RULES = ("transformers", "paddlenlp", "v1", "v2", "v3", "opennmt", "glm", "ctranslate2")

_GREEDY_WITH_ONE_BEAM = (None, "transformers", "paddlenlp", "ctranslate2")


def choose_task(
    read: Callable[[str], Any], given: Mapping[str, tuple[str, Any]], lenient: bool
) -> tuple[str, str | None]:
    """The engine's task and the beam rule. What was passed outranks a default strategy."""
    strategy, rule, sample = read("decode_strategy"), read("beam_rule"), read("do_sample")
    if strategy is not None and strategy not in STRATEGIES:
        raise ValueError(f"decode_strategy is {strategy!r}; it must be one of {list(STRATEGIES)}")
    if rule is not None and rule not in BEAM_RULES:
        raise ValueError(f"beam_rule is {rule!r}; it must be one of {list(BEAM_RULES)}")

    # CTranslate2 has no switch for sampling: its sampling options are the switch.
    drawing = {key: value for key, value in given.values() if key.startswith("sampling_")}
    if drawing and "do_sample" not in given:
        sample = drawing.get("sampling_topk") != 1 and any(v != 1 for v in drawing.values())
    chose_sampling = bool(drawing) or "do_sample" in given

    if read("return_alternatives"):
        other = "decode_strategy" in given and strategy not in ("greedy_search", "beam_search")
        if other or (chose_sampling and sample):
            asked = f"decode_strategy={strategy!r}" if other else "do_sample=True"
            raise ValueError(
                f"{asked} contradicts return_alternatives=True, which completes each alternative "
                "by 'greedy_search' or 'beam_search'; leave it out"
            )
        return "alternatives", rule

    if strategy is not None:
        task, fixed_rule = STRATEGIES[strategy]
        if "decode_strategy" in given:
            if chose_sampling and sample != (task == "sample"):
                raise ValueError(
                    f"do_sample={sample} contradicts decode_strategy={strategy!r}; pass one of them"
                )
            if fixed_rule and "beam_rule" in given and rule != fixed_rule:
                raise ValueError(
                    f"beam_rule={rule!r} contradicts decode_strategy={strategy!r}; "
                    "pass decode_strategy='beam_search'"
                )
            return task, fixed_rule or rule
        if fixed_rule and "beam_rule" not in given:
            rule = fixed_rule
        if not chose_sampling:
            sample = task == "sample"
            if lenient or "num_beams" not in given:
                return task, rule
        if sample and (lenient or "num_beams" not in given):
            return "sample", None
        if task != "beam" and "num_beams" not in given:
            return "greedy", None

    beams = read("num_beams")
    if beams is not None and beams != 1:
        if sample and chose_sampling and "num_beams" not in given:
            return "sample", None
        if sample and beams > 1 and chose_sampling == ("num_beams" in given):
            advice = "num_beams=1 to sample, or do_sample=False for beam search"
            raise ValueError(
                f"do_sample=True with num_beams={beams} is not supported; pass {advice} "
                "(beam_rule='glm' draws its beams)"
            )
        return "beam", rule
    if sample:
        return "sample", None
    own_search = beams == 1 and "beam_rule" in given and rule not in _GREEDY_WITH_ONE_BEAM
    return ("beam", rule) if own_search else ("greedy", None)


def completes_by_beams(strategy: str | None, given: Mapping[str, object]) -> bool:
    """Whether alternatives heed `num_beams`, which a layer has a default for even as it samples."""
    if strategy is None or STRATEGIES[strategy][0] == "beam":
        return True
    return "num_beams" in given and "decode_strategy" not in given
