"""Which tokenizer a folder holds, and the special tokens of each kind."""

from __future__ import annotations

from fast_generation.text.base import Tokenizer
from fast_generation.text.files import TokenizerFiles

# A kind is a model family, or a class name without "Tokenizer" and "Fast", in lower case.
_SYNONYMS = {
    "gpt": "gpt2",
    "gptj": "gpt2",
    "codegen": "gpt2",
    "opt": "gpt2",
    "roberta": "bart",
    "unified_transformer": "unifiedtransformer",
    "pretrained": "",
    "sbackend": "",
}

_END_OF_TEXT = "<|endoftext|>"
_PIECES = {"eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
_FAIRSEQ = _PIECES | {"bos_token": "<s>", "mask_token": "<mask>"}
_BERT = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "sep", "pad", "cls", "mask")}
DEFAULT_SPECIAL = {
    "gpt2": dict.fromkeys(("bos_token", "eos_token", "unk_token"), _END_OF_TEXT),
    "qwen2": dict.fromkeys(("eos_token", "unk_token", "pad_token"), _END_OF_TEXT),
    "llama": {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"},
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
    kind = kind_of_name(files.config.get("tokenizer_class") or family)
    if kind == "pegasus" and files.find("vocab.txt") and not files.find("spiece.model"):
        return "pegasuschinese"
    if kind == "gpt2" and files.find("sentencepiece.model"):
        return "gptchinese"
    return kind


def frame(tokenizer: Tokenizer, kind: str) -> tuple[list[int], list[int]]:
    """Returns the special ids that go before and after an input's text."""
    config, special = tokenizer.files.config, tokenizer.special
    start, end = special.get("bos_token"), special.get("eos_token")
    language = config.get("src_lang") or "en_XX"
    if kind in ("gpt2", "qwen2", "llama"):
        paddle_llama = kind == "llama" and tokenizer.files.library == "paddlenlp"
        head = [start] if config.get("add_bos_token", paddle_llama) else []
        tail = [end] if config.get("add_eos_token") else []
    else:
        head = {"bart": [start], "mbart50": [language]}.get(kind, [])
        tail = [end, language] if kind == "mbart" else [end]
    return (
        [tokenizer.token_id(token) for token in head if token],
        [tokenizer.token_id(token) for token in tail if token],
    )
