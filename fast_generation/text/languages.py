"""The language codes of mBART, M2M100 and NLLB, and where each model wants their tokens."""

from __future__ import annotations

import copy
import difflib

from fast_generation.common import kinds
from fast_generation.errors import InvalidValueError, OptionName
from fast_generation.text.base import Tokenizer

_MBART50 = """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR
    lt_LT lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL
    hr_HR id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH
    tl_XX uk_UA ur_PK xh_ZA gl_ES sl_SI"""
_M2M100 = """af am ar ast az ba be bg bn br bs ca ceb cs cy da de el en es et fa ff fi fr fy ga gd
    gl gu ha he hi hr ht hu hy id ig ilo is it ja jv ka kk km kn ko lb lg ln lo lt lv mg mk ml mn mr
    ms my ne nl no ns oc or pa pl ps pt ro ru sd si sk sl so sq sr ss su sv sw ta th tl tn tr uk ur
    uz vi wo xh yi yo zh zu"""
CODES = {
    "mbart": _MBART50.split()[:25],
    "mbart50": _MBART50.split(),
    "m2m100": _M2M100.split(),
    "wmt21": ["en", "ha", "is", "ja", "cs", "ru", "zh", "de"],
}
"""In the order of their ids. NLLB's files list its own."""
ENGLISH = {"mbart": "en_XX", "mbart50": "en_XX", "m2m100": "en", "nllb": "eng_Latn"}
"""The source language of each kind of tokenizer, unless its config names another."""


def token_of(kind: str, code: str) -> str:
    return f"__{code}__" if kind == "m2m100" else code


def language_id(tokenizer: Tokenizer, option: str, code: str) -> int:
    kind = tokenizer.kind
    if kind not in ENGLISH:
        message = f"={kinds.show(code)} applies only to the tokenizers of mBART, M2M100 and NLLB"
        raise InvalidValueError(OptionName(option), message, code="not_applicable")
    # A tuned model may have added a language of its own.
    tokens = {*tokenizer.added_tokens(), *CODES.get(kind, ())} - {*tokenizer.special.values()}
    if kind == "m2m100":
        tokens = {token for token in tokens if token.startswith("__")}
    if token_of(kind, code) in tokens:
        try:
            return tokenizer.token_id(token_of(kind, code))
        except KeyError:
            tokens.remove(code)
    codes = sorted(token.strip("_") for token in tokens)
    near = difflib.get_close_matches(code[:20], codes, cutoff=0.3) or codes[:3]
    raise InvalidValueError(
        OptionName(option),
        f" is {kinds.show(code)}, which is none of this model's {len(codes)} languages; "
        f"it has codes such as {', '.join(near)}",
    )


def with_source(tokenizer: Tokenizer, code: str) -> Tokenizer:
    """A view on the tokenizer that marks its texts as written in this language."""
    mark, view = language_id(tokenizer, "src_lang", code), copy.copy(tokenizer)
    if tokenizer.head:
        view.head = [mark]
    else:
        view.tail = [*tokenizer.tail[:-1], mark]
    return view


def target_option(tokenizer: Tokenizer, code: str) -> tuple[str, int]:
    """The option and the value that make the model write in this language."""
    name = "decoder_start_token_id" if tokenizer.kind == "mbart" else "forced_bos_token_id"
    return name, language_id(tokenizer, "tgt_lang", code)
