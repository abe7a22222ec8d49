"""Which tokenizer a folder holds, and the special tokens of each kind."""

from __future__ import annotations

from fast_generation.text.base import Tokenizer
from fast_generation.text.files import TokenizerFiles
from fast_generation.text.languages import ENGLISH, token_of

# A kind is a model family, or a class name without "Tokenizer" and "Fast", in lower case.
_SYNONYMS = {
    "gpt": "gpt2",
    "gptj": "gpt2",
    "codegen": "gpt2",
    "opt": "gpt2",
    "qwen3": "qwen2",
    "gemma3_text": "gemma",
    "m2m_100": "m2m100",
    "mt5": "t5",
    "roberta": "bart",
    "unified_transformer": "unifiedtransformer",
    "pretrained": "",
    "sbackend": "",
}
# For these families transformers reads the vocabulary's file as it is, whatever class is named.
_WITHOUT_CLASS = ("ernie4_5", "glm4", "mistral", "phi3")
PROMPT_KINDS = ("", "gpt2", "qwen2", "llama", "llama3", "gemma")
"""The kinds whose files say which tokens frame a text. For the others, the kind says it."""

_END_OF_TEXT = "<|endoftext|>"
_PIECES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_FAIRSEQ = _PIECES | {"bos_token": "<s>", "mask_token": "<mask>"}
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
DEFAULT_SPECIAL = {
    "gpt2": dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT),
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END_OF_TEXT),
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
    "llama3": {"bos_token": "<|begin_of_text|>", "eos_token": "<|end_of_text|>"},
    "gemma": {f"{role}_token": f"<{role}>" for role in ("bos", "eos", "unk", "pad", "mask")},
    "m2m100": _PIECES | {"bos_token": "<s>"},
    "nllb": _FAIRSEQ,
    "byt5": _PIECES,
    "bart": _FAIRSEQ,
    "mbart": _FAIRSEQ,
    "mbart50": _FAIRSEQ,
    "t5": _PIECES,
    "marian": _PIECES,
    "pegasus": _PIECES | {"mask_token": "<mask_2>"},
    "pegasuschinese": _BERT | _PIECES | {"mask_token": "<mask_2>"},
    "unimo": _BERT,
    "unifiedtransformer": _BERT | {"pad_token": "[UNK]"},
    "gptchinese": {"bos_token": "<bod>", "eos_token": "<eod>", "unk_token": "<unk>"},
}


def kind_of_name(name: str) -> str:
    name = name.lower().removesuffix("fast").replace("tokenizer", "")
    return _SYNONYMS.get(name, name)


def kind_of(files: TokenizerFiles, family: str) -> str:
    """Returns a key of `DEFAULT_SPECIAL`, "" for a plain tokenizer.json, or an unknown name."""
    if family in _WITHOUT_CLASS and files.find("tokenizer.json", "tokenizer.model"):
        return ""
    kind = kind_of_name(files.config.get("tokenizer_class") or family)
    if kind == "m2m100" and files.find("tokenizer.json") and not files.find("vocab.json"):
        return "nllb"
    if kind == "pegasus" and files.find("vocab.txt") and not files.find("spiece.model"):
        return "pegasuschinese"
    if kind == "gpt2" and files.find("sentencepiece.model"):
        return "gptchinese"
    return kind


def frame(tokenizer: Tokenizer, kind: str) -> tuple[list[int], list[int]]:
    """Returns the special ids that go before and after an input's text."""
    config, special = tokenizer.files.config, tokenizer.special
    start, end = special.get("bos_token"), special.get("eos_token")
    head: list[str | None]
    if kind in ENGLISH:
        language = token_of(kind, config.get("src_lang") or ENGLISH[kind])
        last = kind == "mbart" or (kind == "nllb" and config.get("legacy_behaviour"))
        head, tail = ([], [end, language]) if last else ([language], [end])
    elif kind in PROMPT_KINDS:
        paddle_llama = kind == "llama3" or (kind, tokenizer.files.library) == ("llama", "paddlenlp")
        head = [start] if config.get("add_bos_token", paddle_llama) else []
        tail = [end] if config.get("add_eos_token") else []
    else:
        head, tail = [start] if kind == "bart" else [], [end]
    return (
        [tokenizer.token_id(token) for token in head if token],
        [tokenizer.token_id(token) for token in tail if token],
    )
