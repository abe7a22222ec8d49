"""`load` on PaddleNLP models and folders, against their own `generate`."""

import tracemalloc

import paddle
import pytest
from paddlenlp.generation import GenerationConfig

import fast_generation as fg
from fast_generation.runtime.submission import Submission
from tests.support import tiny_paddle
from tests.support.tiny_paddle import BOS, EOS, PAD
from tests.text.vocabularies import CORPUS, paddle_tokenizer


def native(model, inputs, **options):
    tensors = {name: paddle.to_tensor([value]) for name, value in inputs.items()}
    if "attention_mask" in tensors:
        tensors["attention_mask"] = tensors["attention_mask"].unsqueeze(1)
    ids = model.generate(**tensors, **options)[0].tolist()[0]
    return ids[: ids.index(EOS) + 1] if EOS in ids else ids


@pytest.mark.parametrize("name", ["gpt", "bart"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"max_length": 7, "min_length": 5, "repetition_penalty": 1.5},
        {"num_beams": 3, "length_penalty": 2.0, "max_new_tokens": 9, "no_repeat_ngram_size": 2},
        {"decode_strategy": "greedy_search", "num_beams": 3, "forced_bos_token_id": 9},
    ],
)
def test_defaults_are_paddlenlps(name, settings, tmp_path):
    model = tiny_paddle.build(name)
    if settings:
        ids = {"pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
        model.generation_config = GenerationConfig(**ids, **settings)
    rows = tiny_paddle.prompts((5, 1, 9))
    expected = [native(model, {"input_ids": row}) for row in rows]
    results = fg.load(model).generate(rows)
    assert [result.ids for result in results] == expected
    assert results[0].text is None
    model.save_pretrained(str(tmp_path))
    saved = type(model).from_pretrained(str(tmp_path))  # saving drops some settings
    saved.eval()
    expected = [native(saved, {"input_ids": row}) for row in rows]
    assert [result.ids for result in fg.load(tmp_path).generate(rows)] == expected


def test_text_without_a_tokenizer_is_refused():
    generator = fg.load(tiny_paddle.shared("gpt"))
    for call in (
        lambda: generator.generate("a"),
        lambda: generator.generate([[5]], stop="a"),
        lambda: generator.stream([5]),
    ):
        with pytest.raises(ValueError, match="no tokenizer"):
            call()


def with_text(name, kind, folder):
    """A model, its tokenizer, and a generator from their folder."""
    tokenizer = paddle_tokenizer(kind, folder)
    model = tiny_paddle.build(name, vocab_size=tokenizer.vocab_size)
    model.save_pretrained(str(folder))
    return model, tokenizer, fg.load(folder)


def taskflow_text(tokenizer, ids):
    tokens = tokenizer.convert_ids_to_tokens(ids, skip_special_tokens=True)
    return "".join(tokenizer.merge_subword(tokens))


@pytest.mark.parametrize("title", [None, "天气"])
def test_unimo_text_to_text(tmp_path, title):
    model, tokenizer, generator = with_text("unimo", "unimo", tmp_path)
    inputs = tokenizer.gen_encode(CORPUS[0], title=title, add_start_token_for_decoding=True)
    expected = native(model, inputs)
    (result,) = generator.generate(CORPUS[0], title=title)
    assert (result.ids, result.text) == (expected, taskflow_text(tokenizer, expected))
    assert generator.generate([inputs["input_ids"]]) == [result]
    assert fg.load(model, tokenizer=tokenizer).generate(CORPUS[0], title=title) == [result]


@pytest.mark.parametrize("name", ["unified", "unified-roles"])
def test_plato_chat(tmp_path, name):
    model, tokenizer, generator = with_text(name, "plato", tmp_path)
    history = ["你好", "今天天气很好", "你喜欢什么电影？"]
    inputs = tokenizer.dialogue_encode(
        history,
        add_start_token_as_response=True,
        is_split_into_words=False,
        return_role_ids=name == "unified-roles",
    )
    expected = native(model, inputs)
    roles = ("user", "assistant", "user")
    messages = [{"role": r, "content": c} for r, c in zip(roles, history, strict=True)]
    result = generator.chat(messages)
    assert (result.ids, result.text) == (expected, taskflow_text(tokenizer, expected))
    assert "".join(generator.stream(messages)) == result.text


def test_tokenizer_by_hub_name():
    model = tiny_paddle.build("gpt", vocab_size=50257)
    (result,) = fg.load(model, tokenizer="distilbert/distilgpt2").generate("Hello world")
    assert result.ids == native(model, {"input_ids": [15496, 995]})
    assert result.text


@pytest.mark.full
def test_a_hundred_thousand_prompts_run_in_order_in_bounded_memory():
    model = tiny_paddle.shared("gpt")
    generator, kinds = fg.load(model), tiny_paddle.prompts((3, 1, 2, 4, 2, 1, 3))
    expected = [native(model, {"input_ids": row}, max_new_tokens=3) for row in kinds]
    call = generator._prepare([kinds[i % 7] for i in range(100_000)], {"max_new_tokens": 3})
    for index, result in enumerate(Submission(generator._engine, call, keep_rows=False).results()):
        assert result.ids == expected[index % 7]
        if index == 90_000:
            tracemalloc.start()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert index == 99_999
    assert peak < 5e6
    assert generator._engine.info()["cache_bytes"] == 0


def test_every_public_name_resolves():
    assert [getattr(fg, name).__name__ for name in fg.__all__] == fg.__all__
