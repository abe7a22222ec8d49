"""`src_lang` and `tgt_lang`, on tiny translators that transformers makes and runs."""

import json

import pytest

import fast_generation as fg
from fast_generation.exports import read_export
from tests.serving.http.support import serving
from tests.support import peers
from tests.text.vocabularies import paddle_tokenizer, train_pieces, write_json, write_translator

TEXT, TARGET = "Hello world.", "The quick fox"
PAIRS = {
    "m2m_100": ("fr", "zh"),
    "nllb": ("fra_Latn", "deu_Latn"),
    "nllb-legacy": ("fra_Latn", "deu_Latn"),
    "mbart": ("ro_RO", "de_DE"),
    "mbart50": ("ro_RO", "sl_SI"),
}
REFERENCE = """
    import torch, transformers as hf
    response = {}
    for name, (folder, source, target) in request["cases"].items():
        torch.manual_seed(0)
        family = "MBart" if "mbart" in name else "M2M100"
        sizes = {"layers": 1, "ffn_dim": 16, "attention_heads": 2}
        config = getattr(hf, family + "Config")(
            vocab_size=360, d_model=16, max_position_embeddings=64, init_std=0.7,
            decoder_start_token_id=2,
            **{f"{s}_{k}": v for s in ("encoder", "decoder") for k, v in sizes.items()},
        )
        model = getattr(hf, family + "ForConditionalGeneration")(config).eval()
        model.save_pretrained(folder)
        if name == "mbart50":  # here only config.json names the class
            path = pathlib.Path(folder, "config.json")
            named = json.loads(path.read_text()) | {"tokenizer_class": "MBart50Tokenizer"}
            path.write_text(json.dumps(named))
        tokenizer = hf.AutoTokenizer.from_pretrained(folder)
        if "nllb" in name:
            tokenizer.save_pretrained(folder)
        usual = tokenizer(request["text"]).input_ids
        tokenizer.src_lang, tokenizer.tgt_lang = source, target
        inputs = tokenizer(request["text"], return_tensors="pt")
        mark = tokenizer.convert_tokens_to_ids(f"__{target}__" if name == "m2m_100" else target)
        option = "decoder_start_token_id" if name == "mbart" else "forced_bos_token_id"
        ids = model.generate(**inputs, max_new_tokens=8, num_beams=2, **{option: mark})[0, 1:]
        words = tokenizer(request["target"], add_special_tokens=False).input_ids
        row = torch.tensor([[2] * (name != "mbart") + [mark, *words, 2]])
        logits = model(**inputs, decoder_input_ids=row[:, :-1]).logits
        response[name] = {
            "usual": usual,
            "source": inputs.input_ids[0].tolist(),
            "ids": ids.tolist(),
            "text": tokenizer.decode(ids, skip_special_tokens=True),
            "score": logits.log_softmax(-1).gather(2, row[:, 1:, None]).sum().item(),
        }
"""
SEARCH = {"max_new_tokens": 8, "num_beams": 2}


@pytest.fixture(scope="module")
def translators(tmp_path_factory):
    folders = {name: tmp_path_factory.mktemp(name) for name in PAIRS}
    for name, folder in folders.items():
        if "mbart" in name:
            train_pieces(folder / "sentencepiece.bpe.model")
        else:
            config = write_translator(name.removesuffix("-legacy"), folder)
            config |= {"legacy_behaviour": True} if "legacy" in name else {}
            write_json(folder / "tokenizer_config.json", config)
    cases = {name: (str(folder), *PAIRS[name]) for name, folder in folders.items()}
    expected = peers.run(REFERENCE, {"cases": cases, "text": TEXT, "target": TARGET})
    return {name: (folder, expected[name]) for name, folder in folders.items()}


def languages(name):
    return dict(zip(("src_lang", "tgt_lang"), PAIRS[name], strict=True))


@pytest.mark.full
@pytest.mark.parametrize("name", PAIRS)
def test_a_translation_is_that_of_transformers(translators, name):
    folder, expected = translators[name]
    generator = fg.load(folder, threads=1)
    (result,) = generator.generate(TEXT, **SEARCH, **languages(name))
    assert (result.ids, result.text) == (expected["ids"], expected["text"])
    assert generator.tokenize(TEXT, src_lang=PAIRS[name][0]) == expected["source"]
    assert generator.tokenize(TEXT) == expected["usual"]
    view = generator.with_defaults(**languages(name))
    assert view.generate(TEXT, **SEARCH)[0].ids == expected["ids"]
    for scored in generator.score(TEXT, TARGET, **languages(name)), view.score(TEXT, TARGET):
        assert scored[0].score == pytest.approx(expected["score"], abs=1e-3)


@pytest.mark.full
@pytest.mark.parametrize("name", ["m2m_100", "mbart", "mbart50"])
def test_an_export_keeps_its_languages(translators, name, tmp_path):
    from tests.exports.test_export_model import predicted

    folder, expected = translators[name]
    export = fg.export_model(folder, tmp_path / "export", **SEARCH, **languages(name))
    assert fg.load(export).generate(TEXT)[0].ids == expected["ids"]
    assert read_export(export).feed(TEXT)["input_ids"].tolist() == [expected["source"]]
    assert predicted(export, [TEXT])[0] == [[expected["ids"]]]


@pytest.mark.full
def test_flags_and_fields_choose_the_languages(translators, run):
    folder, expected = translators["m2m_100"]
    flags = ["--src-lang", "fr", "--tgt-lang", "zh", "--num-beams", 2, "--max-new-tokens", 8]
    _, output, _ = run("generate", TEXT, *flags, "--json", model=folder)
    assert json.loads(output)["ids"] == expected["ids"]
    with serving(fg.load(folder, threads=1).with_defaults(tgt_lang="de")) as client:
        assert client.texts(prompt=TEXT, **SEARCH, **languages("m2m_100")) == [expected["text"]]


@pytest.mark.full
@pytest.mark.parametrize(
    ("name", "inputs", "options", "message"),
    [
        ("nllb", TEXT, {"tgt_lang": "deu"}, "tgt_lang is 'deu'.* 4 languages.*deu_Latn"),
        ("nllb", TEXT, {"src_lang": "</s>"}, "src_lang is '</s>', which is none"),
        ("m2m_100", TEXT, {"src_lang": "fr_XX"}, "100 languages.*fr"),
        ("mbart", TEXT, {"tgt_lang": "sl_SI"}, "25 languages"),
        ("m2m_100", TEXT, {"tgt_lang": "fr", "forced_bos_token_id": 5}, "different tokens"),
        ("m2m_100", [[5, 2]], {"src_lang": "fr"}, "only to inputs that are text"),
    ],
)
def test_a_bad_language_is_refused(translators, name, inputs, options, message):
    with pytest.raises(ValueError, match=message):
        fg.load(translators[name][0], threads=1).generate(inputs, **options)


@pytest.mark.full
def test_a_target_of_ids_takes_no_language(translators):
    with pytest.raises(ValueError, match="tgt_lang marks only targets that are text"):
        fg.load(translators["nllb"][0], threads=1).score(TEXT, [[5, 2]], tgt_lang="deu_Latn")


@pytest.mark.parametrize("kind", ["mbart", "mbart50"])
def test_a_live_tokenizer_takes_a_language(kind, model, tmp_path):
    own = paddle_tokenizer(kind, tmp_path)
    found = fg.load(model, tokenizer=own, threads=1).tokenize(TEXT, src_lang="ro_RO")
    own.set_src_lang_special_tokens("ro_RO")
    assert found == own(TEXT)["input_ids"]


@pytest.mark.parametrize(
    "options", [{"src_lang": "de_DE"}, {"tgt_lang": "de_DE"}, {"chat_template_kwargs": {"a": 1}}]
)
def test_a_wrapper_refuses_what_needs_a_tokenizer(options):
    from tests.wrappers import harness

    with pytest.raises((TypeError, ValueError), match=f"^{next(iter(options))}"):
        harness.generate("mbart", **options)


@pytest.mark.parametrize("option", ["src_lang", "tgt_lang"])
def test_other_models_refuse_a_language(generator, option):
    for call in generator.generate, generator.score:
        with pytest.raises(ValueError, match=f"{option}='de' applies only to .*NLLB"):
            call("ab", **{option: "de"})
