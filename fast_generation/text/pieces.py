"""Tokenizers that SentencePiece runs: T5, Pegasus, mBART, Marian and PaddleNLP's Llama."""

from __future__ import annotations

import re
from collections.abc import Iterator

from sentencepiece import SentencePieceProcessor

from fast_generation.text.base import VocabularyTokenizer
from fast_generation.text.files import TokenizerFiles, blaming
from fast_generation.text.kinds import DEFAULT_SPECIAL, frame

_MBART50_LANGUAGES = re.findall(
    r"\S+",
    """ar_AR cs_CZ de_DE en_XX es_XX et_EE fi_FI fr_XX gu_IN hi_IN it_IT ja_XX kk_KZ ko_KR lt_LT
    lv_LV my_MM ne_NP nl_XX ro_RO ru_RU si_LK tr_TR vi_VN zh_CN af_ZA az_AZ bn_IN fa_IR he_IL hr_HR
    id_ID ka_GE km_KH mk_MK ml_IN mn_MN mr_IN pl_PL ps_AF pt_XX sv_SE sw_KE ta_IN te_IN th_TH tl_XX
    uk_UA ur_PK xh_ZA gl_ES sl_SI""",
)
_NORMALIZER = 3  # the number of the last protobuf field that every complete model has
_LANGUAGES = {"mbart": _MBART50_LANGUAGES[:25], "mbart50": _MBART50_LANGUAGES}


def open_pieces(files: TokenizerFiles, *names: str) -> SentencePieceProcessor:
    content = (path := files.path(*names)).read_bytes()
    with blaming(path):
        if _NORMALIZER not in _field_numbers(content):
            raise ValueError("it ends too early")
        return SentencePieceProcessor(model_proto=content)


def _field_numbers(message: bytes) -> Iterator[int]:
    """Yields the field numbers of a protobuf whose fields are each a tag, a length and a message.

    This reveals a truncated model, which SentencePiece itself would load without complaint.
    """
    position = 0
    while position < len(message) and message[position] & 7 == 2:
        yield message[position] >> 3
        size = 0
        for shift in range(0, 35, 7):
            position += 1
            size |= (message[position] & 127) << shift
            if message[position] < 128:
                break
        position += 1 + size


def pieces_of(model: SentencePieceProcessor) -> list[str]:
    return list(model.id_to_piece(list(range(model.get_piece_size()))))


class PieceTokenizer(VocabularyTokenizer):
    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        self._kind = kind
        self._strips_by_default = files.library == "paddlenlp"
        self._model = open_pieces(
            files, "spiece.model", "sentencepiece.bpe.model", "tokenizer.model"
        )
        pieces, extra = pieces_of(self._model), []
        if kind == "t5":
            extra = [f"<extra_id_{i}>" for i in reversed(range(files.config.get("extra_ids", 100)))]
            pieces += extra
        elif kind == "pegasus":
            unused = [f"<unk_{i}>" for i in range(2, files.config.get("offset", 103))]
            extra = ["<mask_1>", "<mask_2>", *unused]
            pieces[2:2] = extra
        elif kind in _LANGUAGES:
            extra = [*_LANGUAGES[kind], "<mask>"]
            pieces = ["<s>", "<pad>", "</s>", "<unk>", *pieces[3:], *extra]
        self._set_vocabulary({piece: index for index, piece in enumerate(pieces)}, extra)
        self.head, self.tail = frame(self, kind)
        self.cleans_spaces = bool(files.config.get("clean_up_tokenization_spaces"))

    def _split(self, text: str) -> list[str]:
        if self._kind == "t5" and self.files.library == "paddlenlp":
            text = " ".join(text.split()).replace("``", '"').replace("''", '"')
            text = text.lower() if self.files.config.get("do_lower_case") else text
        # transformers keeps Pegasus's trailing space. Its T5 and mBART read U+0085 as a space.
        quirk = self._kind if self.files.library == "transformers" else None
        if quirk in ("t5", "mbart"):
            text = text.replace("\x85", " ")
        last_space = ["▁"] if quirk == "pegasus" and text[-1].isspace() else []
        return [*self._model.encode(text, out_type=str), *last_space]

    def _merge(self, tokens: list[str]) -> str:
        if self._kind == "llama":
            return str(self._model.decode_pieces(tokens))
        text = "".join(tokens).replace("▁", " ")
        return text.strip() if self.files.library == "paddlenlp" else text.removeprefix(" ")


class MarianTokenizer(VocabularyTokenizer):
    """Marian's tokenizer: a SentencePiece model for each language, and a shared vocabulary."""

    def __init__(self, files: TokenizerFiles, kind: str) -> None:
        super().__init__(files, **DEFAULT_SPECIAL[kind])
        if files.config.get("separate_vocabs"):
            raise ValueError("separate_vocabs is true; only one shared vocab.json is supported")
        self._source = open_pieces(files, "source.spm")
        self._target = open_pieces(files, "target.spm")
        self._set_vocabulary(files.vocabulary())
        self.head, self.tail = frame(self, kind)
        self.cleans_spaces = bool(files.config.get("clean_up_tokenization_spaces"))

    def encode_target(self, text: str) -> list[int]:
        return self._look_up(self._target.encode(text, out_type=str))

    def _split(self, text: str) -> list[str]:
        language = re.findall(r"\A>>.*?<<", text, re.DOTALL)
        return [*language, *self._source.encode(text[len("".join(language)) :], out_type=str)]

    def _merge(self, tokens: list[str]) -> str:
        return str(self._source.decode_pieces(tokens)).replace("▁", " ").strip()
