"""The public generation options, and their translation into the engine's.

`OPTIONS` is the one table behind `Generator`, the command line, the wrappers and `accelerate`.
Types are checked here; ranges are the engine's to check.
"""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fast_generation.common import kinds
from fast_generation.options.search import STRATEGIES as STRATEGIES
from fast_generation.options.search import choose_task, completes_by_beams
from fast_generation.options.tokens import BANS, to_ids


@dataclass(frozen=True)
class Option:
    name: str
    kind: kinds.Kind
    help: str
    aliases: tuple[str, ...] = ()
    task: str | None = None
    """The engine task that it belongs to, if there is one."""
    neutral: tuple[object, ...] = ()
    """Values that ask for nothing, and so suit every other task too."""


# fmt: off
_TABLE = (
    Option("max_new_tokens", kinds.INTEGER, "Most tokens to generate, the end token included.",
           ("max_length",)),
    Option("min_new_tokens", kinds.INTEGER, "Tokens to generate before an end token is allowed.",
           ("min_length", "min_gen_length")),
    Option("decode_strategy", kinds.TEXT,
           "greedy_search, sampling, beam_search, or beam_search_v1 to beam_search_v3."),
    Option("num_return_sequences", kinds.INTEGER, "Hypotheses per input.", ("num_hypotheses",)),
    Option("return_scores", kinds.SWITCH, "Sum the log-probabilities outside beam search too."),
    Option("do_sample", kinds.SWITCH, "Draw tokens at random."),
    Option("temperature", kinds.NUMBER, "Divides the logits before a draw; 0 is greedy.",
           ("sampling_temperature",), "sample", (0, 1)),
    Option("top_k", kinds.INTEGER, "Draw from the k likeliest tokens; 0 is off.",
           ("sampling_topk",), "sample", (0, 1)),
    Option("top_p", kinds.NUMBER, "Draw from the likeliest tokens that hold this mass; 1 is off.",
           ("sampling_topp",), "sample", (0, 1)),
    Option("seed", kinds.SEEDS, "One seed per input, or one integer: input i then uses seed + i."),
    Option("num_beams", kinds.INTEGER, "Beams per input; 1 is no beam search.",
           ("beam_size",), "beam", (1,)),
    Option("beam_rule", kinds.TEXT,
           "Whose beam search: transformers, paddlenlp, v1, v2, v3, opennmt, glm or ctranslate2.",
           task="beam"),
    Option("length_penalty", kinds.NUMBER, "Exponent of the length that divides a beam's score.",
           task="beam", neutral=(0, 1)),
    Option("early_stopping", kinds.SWITCH_OR_NEVER, "Stop once num_beams hypotheses have ended.",
           task="beam", neutral=(False,)),
    Option("num_beam_groups", kinds.INTEGER, "Groups of beams that avoid each other's tokens.",
           task="beam", neutral=(1,)),
    Option("diversity_rate", kinds.NUMBER, "Penalty between sibling beams, or between groups.",
           ("diversity_penalty",), "beam", (0,)),
    Option("patience", kinds.NUMBER, "ctranslate2 rule: stop at num_beams * patience hypotheses.",
           task="beam", neutral=(1,)),
    Option("consider_end", kinds.SWITCH, "glm rule: return ended hypotheses, not the alive beams.",
           task="beam", neutral=(False,)),
    Option("deterministic", kinds.SWITCH, "glm rule: take the best candidates, do not draw them.",
           task="beam"),
    Option("return_alternatives", kinds.SWITCH,
           "Complete each of the num_return_sequences likeliest next tokens."),
    Option("min_alternative_expansion_prob", kinds.NUMBER, "Drop less likely alternatives.",
           task="alternatives", neutral=(0,)),
    Option("repetition_penalty", kinds.NUMBER, "Above 1, makes tokens already seen less likely."),
    Option("no_repeat_ngram_size", kinds.INTEGER, "No n-gram of this size occurs twice; 0 is off."),
    Option("bad_words_ids", kinds.ID_LISTS, "Id sequences that are never completed."),
    Option("suppress_sequences", kinds.TOKEN_LISTS, "Sequences of tokens or ids never completed."),
    Option("suppress_tokens", kinds.IDS, "Ids that are never chosen."),
    Option("invalid_slices", kinds.SLICES, "Ranges of ids that are never chosen."),
    Option("disable_unk", kinds.SWITCH, "Never choose the unknown token."),
    Option("eos_token_id", kinds.TOKENS, "The end token, or several.", ("end_token", "end_tokens")),
    Option("forced_bos_token_id", kinds.INTEGER, "The first new token."),
    Option("forced_eos_token_id", kinds.INTEGER, "The last token, if the length limit is reached."),
    Option("decoder_start_token_id", kinds.INTEGER, "The token that starts the decoder."),
    Option("prefix", kinds.PER_INPUT, "Forced start of the output, for all inputs or each."),
    Option("static_prompt", kinds.PROMPT, "Goes in front of every prompt, and is computed once."),
    Option("stop", kinds.TEXTS, "The text ends before the first of these strings."),
    Option("truncate", kinds.SWITCH_OR_INTEGER,
           "Cut inputs that are too long for the model, or longer than this many tokens.",
           ("max_input_length",)),
    Option("title", kinds.PER_INPUT, "UNIMO: the title before the source, for all inputs or each."),
    Option("position_style", kinds.TEXT, "PLATO: continuous (the default) or relative positions."),
    Option("include_prompt_in_result", kinds.SWITCH, "Start ids and text with the prompt."),
    Option("return_end_token", kinds.SWITCH, "Keep the end token in ids (the default)."),
    Option("callback", kinds.FUNCTION, "Called with each new token; a true result ends its input."),
)
# fmt: on

OPTIONS = {option.name: option for option in _TABLE}
NAMES = {name: option for option in _TABLE for name in (option.name, *option.aliases)}
"""Every accepted keyword."""

ABOVE_ENGINE = (
    "seed",
    "prefix",
    "stop",
    "truncate",
    "title",
    "position_style",
    "include_prompt_in_result",
    "return_end_token",
    "callback",
)
"""Options that `resolve` leaves to its caller, who honours or refuses each."""

_WITH_EARLY_STOPPING = (None, "transformers", "paddlenlp", "v3")
_NOT_FOR_ONE_BEAM = ("num_beam_groups", "diversity_rate")
_WITHOUT_LENGTH_PENALTY = ("v1", "opennmt")
_FOR_ALTERNATIVES = ("beam_rule", "length_penalty", "early_stopping", "patience")
_SWITCHES = {
    "greedy": "greedy search",
    "sample": "sampling (do_sample=True)",
    "beam": "beam search (num_beams above 1)",
    "alternatives": "return_alternatives=True",
}


@dataclass(frozen=True)
class Resolved:
    engine: dict[str, Any]
    """For `Engine.submit`, or the op's `options` attribute."""
    rest: dict[str, Any]
    """Those of `ABOVE_ENGINE` that are set. `seed` and `prefix` are as the user passed them."""
    bans: dict[str, Any]
    """Those of `BANS` that are set, before they were merged for the engine."""


def by_name(keywords: Mapping[str, Any]) -> dict[str, tuple[str, Any]]:
    """Each option's own name, to the keyword that set it and its value. None sets nothing."""
    given: dict[str, tuple[str, Any]] = {}
    for keyword, value in keywords.items():
        if keyword not in NAMES:
            close = difflib.get_close_matches(keyword, NAMES, n=1)
            advice = f"did you mean {close[0]}?" if close else f"known: {', '.join(OPTIONS)}"
            if keyword == "pad_token_id":
                advice = "inputs and results are unpadded, so leave it out"
            raise TypeError(f"{keyword}={kinds.show(value)} is not a generation option; {advice}")
        if value is None:
            continue
        name = NAMES[keyword].name
        if name in given:
            other, other_value = given[name]
            raise TypeError(
                f"{other}={kinds.show(other_value)} and {keyword}={kinds.show(value)} "
                "are the same option; pass one of them"
            )
        given[name] = keyword, value
    return given


def spellings(keywords: Iterable[str]) -> dict[str, str]:
    """Each option's own name, to the last of `keywords` that means it."""
    return {NAMES[keyword].name: keyword for keyword in keywords if keyword in NAMES}


@contextlib.contextmanager
def named_as(names: Mapping[str, str]) -> Iterator[None]:
    """The engine knows one name for an option. Its refusals get the one that the user typed."""
    try:
        yield
    except ValueError as error:
        message = str(error)
        for name, keyword in names.items():
            message = re.sub(rf"\b{name}\b( \(\w+\))?", keyword, message)
        if message == str(error):
            raise
        raise ValueError(message) from None


def resolve(
    keywords: Mapping[str, Any],
    defaults: Mapping[str, Any],
    *,
    vocab_size: int,
    lenient: bool = False,
    unk_token_id: int | None = None,
    token_id: Callable[[str], int] | None = None,
    encode: Callable[[str], list[int]] | None = None,
) -> Resolved:
    """Turns public keywords into engine options.

    `keywords` win over `defaults`. Both take aliases, and in both None means "not set". A keyword
    for a strategy that is not in use is refused, unless `lenient`; such a default is dropped.
    `token_id` and `encode` serve the options that may hold text, which is refused without them.
    """
    given = by_name(keywords)
    settings = by_name(defaults) | given

    def read(name: str) -> Any:
        return OPTIONS[name].kind.check(*settings[name]) if name in settings else None

    task, rule = choose_task(read, given, lenient)
    borrowed: tuple[str, ...] = ()
    if task == "alternatives":
        by_beams = completes_by_beams(read("decode_strategy"), given)
        borrowed = (*_FOR_ALTERNATIVES, "num_beams") if by_beams else _FOR_ALTERNATIVES
    values = {}
    for name, (keyword, _) in settings.items():
        option = OPTIONS[name]
        if option.task in (None, task) or name in borrowed:
            values[name] = read(name)
        elif name == "beam_rule" and read(name) == "ctranslate2":
            values[name] = read(name)  # it also says what the penalties see, in every search
        elif name in given and not lenient:
            # One beam has nothing to rank, so it meets any rule for ranking beams.
            one_beam = task == "greedy" and "num_beams" in given and read("num_beams") == 1
            ranks = option.task == "beam" and name not in _NOT_FOR_ONE_BEAM
            if read(name) not in option.neutral and not (one_beam and ranks):
                raise ValueError(
                    f"{keyword}={kinds.show(read(name))} applies only to "
                    f"{_SWITCHES[str(option.task)]}, and this call uses {_SWITCHES[task]}"
                )

    if task == "greedy" and not lenient and values.get("num_return_sequences", 1) > 1:
        count = values.pop("num_return_sequences")
        if "num_return_sequences" in given:
            raise ValueError(
                f"{given['num_return_sequences'][0]} is {count}, but greedy search has one result; "
                "pass do_sample=True, num_beams or return_alternatives=True"
            )
    for name in ("decode_strategy", "do_sample", "return_alternatives"):
        values.pop(name, None)
    if task == "beam":
        values["beam_rule"] = rule
        unheeded = rule in _WITHOUT_LENGTH_PENALTY and "length_penalty" in given and not lenient
        if unheeded and values["length_penalty"] not in OPTIONS["length_penalty"].neutral:
            raise ValueError(
                f"length_penalty is {values['length_penalty']}, but beam_rule {rule!r} has none; "
                "leave it out, or use another rule"
            )
    if "eos_token_id" in values and "eos_token_id" not in given:
        # A config with a smaller vocabulary often keeps its class's end token. It never comes.
        ends = values["eos_token_id"]
        values["eos_token_id"] = [e for e in ends if isinstance(e, str) or 0 <= e < vocab_size]
    _fit_defaults_to_rule(values, given)
    rest = {name: values.pop(name) for name in ABOVE_ENGINE if name in values}
    bans = {name: values[name] for name in BANS if name in values}
    to_ids(values, vocab_size, unk_token_id, token_id, encode)
    return Resolved({"task": task} | values, rest, bans)


def _fit_defaults_to_rule(values: dict[str, Any], given: Mapping[str, object]) -> None:
    """Adds the beam rule's own defaults, and drops the checkpoint's that it has no use for."""
    rule = values.get("beam_rule")
    if rule == "glm":
        values.setdefault("consider_end", False)
        values.setdefault("deterministic", False)
    if "early_stopping" not in given and rule not in _WITH_EARLY_STOPPING:
        values.pop("early_stopping", None)
    if "num_beam_groups" not in given and rule == "v1":
        values.pop("num_beam_groups", None)
