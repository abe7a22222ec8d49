"""Awkward texts, and small vocabularies built from a part of them."""

import io
import json

import sentencepiece

from fast_generation.text.languages import CODES

CORPUS = [
    "今天天气很好，我们一起去公园散步吧！",
    "深度学习是机器学习的一个分支。你喜欢什么电影？",
    "我用 PaddleNLP 写了 3.5 个小时的代码（真的）。",
    "The quick brown fox jumps over the lazy dog, doesn't it? It's 1.5 times as fast!",
    "Hello world. We're unaffable; I've said \"café\" and they'll go. 😀 + - ( ) < > / = $",
] * 4
TEXTS = [
    *CORPUS[:5],
    "",
    " ",
    "  两个  空格\t和制表符\n换行\r\n以及\u3000全角空格\u00a0 ",
    " leading and trailing ",
    "double  spaces   and\n\nnew lines \n 12  345",
    "MixedCase中英文Mixed文本123和ＦＵＬＬ１２３",
    "表情😀😀和👩‍👩‍👧家庭🇨🇳hello😀world",
    "生僻字𠮷龘和〇µ²Ø",
    "“引号”‘单引号’——破折号…《书名》·【括号】",
    "naïve Ångström e\u0301 İstanbul ΟΔΟΣ ﬁne",
    "零宽\u200b字符\x00和\ufffd控制\x1f符\u2028行\x85尾",
    "a . b , c ' s it ' s do n't 3 . 14",
    "``old'' quotes",
    "x" * 120 + " short",
    "[SEP] 特殊 </s>符号<unk> [MASK] <pad><eod> <mask> <s> end <extra_id_3> <|endoftext|>x",
]


def train_pieces(path, **settings):
    """A SentencePiece model at `path`. Gives its pieces."""
    model = io.BytesIO()
    settings = {"vocab_size": 190, "character_coverage": 1.0, "hard_vocab_limit": False} | settings
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS), model_writer=model, minloglevel=2, num_threads=1, **settings
    )
    path.write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(path))
    return [pieces.id_to_piece(index) for index in range(len(pieces))]


def word_pieces():
    characters = sorted(set("".join(CORPUS).lower() + "“”《》·") - {" "})
    words = ["hello", "world", "the", "un", "##aff", "##able", "re", "ve", "今天", "天气", "学习"]
    return characters + words + [f"##{c}" for c in characters if c.isascii() and c.isalnum()]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(path)


def write_json(path, content):
    path.write_text(json.dumps(content), "utf-8")


def paddle_tokenizer(kind, folder):
    """PaddleNLP's tokenizer of this kind, saved in `folder` and read back from it."""
    from paddlenlp import transformers as nlp

    source = folder / "source"
    source.mkdir(parents=True)
    marks = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"]
    model = source / "pieces.model"
    if kind == "unimo":
        lines = [f"{token}\t{i}" for i, token in enumerate(marks + word_pieces())]
        tokenizer = nlp.UNIMOTokenizer(write_lines(source / "vocab.txt", lines))
    elif kind == "pegasus":
        tokens = ["[PAD]", "[unused1]", "[UNK]", "[unused2]", "[unused3]", "[CLS]", "[SEP]"]
        vocabulary = write_lines(source / "vocab.txt", tokens + word_pieces())
        tokenizer = nlp.PegasusChineseTokenizer(vocabulary)
    elif kind == "plato":
        vocabulary = write_lines(source / "vocab.txt", marks + train_pieces(model)[3:])
        tokenizer = nlp.UnifiedTransformerTokenizer(vocabulary, str(model))
    elif kind == "cpm":
        train_pieces(model, user_defined_symbols=["<bod>", "<eod>", "▂", "▃"])
        tokenizer = nlp.GPTChineseTokenizer(str(model))
    elif kind == "t5":
        train_pieces(model, pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        tokenizer = nlp.T5Tokenizer(str(model))
    elif kind == "llama":
        train_llama_pieces(model)
        tokenizer = nlp.LlamaTokenizer(str(model))
    else:
        train_pieces(model)
        tokenizer = {"mbart": nlp.MBartTokenizer, "mbart50": nlp.MBart50Tokenizer}[kind](str(model))
    tokenizer.save_pretrained(str(folder))
    return type(tokenizer).from_pretrained(str(folder))


def train_llama_pieces(path, **settings):
    return train_pieces(
        path,
        model_type="bpe",
        vocab_size=460,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        **settings,
    )


def write_translator(name, folder):
    """The vocabulary of "m2m_100" or "nllb". Gives its tokenizer's config."""
    pieces = train_pieces(folder / "sentencepiece.bpe.model", model_type="bpe", vocab_size=260)
    if name == "nllb":
        languages = ["deu_Latn", "eng_Latn", "fra_Latn", "zho_Hans"]
        added = enumerate([*languages, "<mask>"], len(pieces) + 1)
        return {
            "tokenizer_class": "NllbTokenizer",
            "additional_special_tokens": languages,
            "added_tokens_decoder": {i: {"content": t, "special": True} for i, t in added},
        }
    tokens = ["<s>", "<pad>", "</s>", "<unk>", *reversed(pieces[3:-1])]
    write_json(folder / "vocab.json", {token: index for index, token in enumerate(tokens)})
    return {"additional_special_tokens": [f"__{code}__" for code in CODES["m2m100"]]}
