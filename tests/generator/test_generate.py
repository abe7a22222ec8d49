"""What `Generator` adds to the engine, on real checkpoints."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import fast_generation as fg
from fast_generation.runtime import windows as batches
from tests.generator.conftest import GPT, T5, with_settings

GERMAN = "translate English to German: The house is wonderful."
HELLO = [15496, 995]  # "Hello world"


def test_result(t5):
    (result,) = t5.generate(GERMAN)
    assert (result.text, result.score, result.finish_reason) == (
        "Das Haus ist wunderbar.",
        None,
        "stop",
    )
    assert result.ids[0] != 0
    assert result.ids[-1] == 1
    assert result.hypotheses == [fg.Hypothesis(result.text, result.ids, None, "stop")]
    assert t5.generate(GERMAN, return_end_token=False)[0].ids == result.ids[:-1]
    assert t5.generate(GERMAN, max_new_tokens=2)[0].finish_reason == "length"


@pytest.mark.parametrize("search", [{"num_beams": 3}, {"do_sample": True, "return_scores": True}])
def test_hypotheses_come_best_first(gpt, search):
    (result,) = gpt.generate([HELLO], num_return_sequences=3, max_new_tokens=4, seed=0, **search)
    scores = [hypothesis.score for hypothesis in result.hypotheses]
    assert scores == sorted(set(scores), reverse=True)
    assert (len(scores), result.score, result.ids) == (3, scores[0], result.hypotheses[0].ids)


def test_forms_of_input(gpt):
    expected = gpt.generate("Hello world", max_new_tokens=3)
    for inputs in ([HELLO], np.array([HELLO]), (tuple(HELLO),), iter([np.int32(HELLO)])):
        assert gpt.generate(inputs, max_new_tokens=3) == expected


def test_seeds_belong_to_inputs_across_windows(gpt, monkeypatch):
    sampling = {"do_sample": True, "max_new_tokens": 4}
    alone = [gpt.generate("The", seed=7 + i, **sampling)[0] for i in range(5)]
    monkeypatch.setattr(batches, "WINDOW", 2)
    assert gpt.generate(["The"] * 5, seed=7, **sampling) == alone
    assert gpt.generate(["The"] * 2, seed=np.array([9, 7]), **sampling) == [alone[2], alone[0]]
    assert gpt.generate(["The"] * 8, **sampling) != gpt.generate(["The"] * 8, **sampling)


def test_a_late_bad_input_is_named_before_any_work(gpt, monkeypatch):
    monkeypatch.setattr(batches, "WINDOW", 2)
    before = gpt._engine.info()["tokens_computed"]
    with pytest.raises(ValueError, match="input 5 "):
        gpt.generate([HELLO] * 5 + [[99999]])
    assert gpt._engine.info()["tokens_computed"] == before


def test_a_checkpoints_max_length_counts_each_prompt(tmp_path):
    generator = fg.load(with_settings(GPT, tmp_path, {"max_length": 6}))
    assert [len(r.ids) for r in generator.generate([HELLO, HELLO * 2])] == [4, 2]
    assert len(generator.generate([HELLO * 4], max_length=3)[0].ids) == 3
    with pytest.raises(ValueError, match=r"input 0 has 6 tokens.*max_length of 6"):
        generator.generate([HELLO * 3])


def test_the_default_limit_yields_to_the_position_table(gpt):
    assert len(gpt.generate([HELLO * 510], eos_token_id=None)[0].ids) == 4


def test_an_included_prompt_counts_as_in_ctranslate2(gpt):
    """The expected texts are those of CTranslate2's `generate_batch` on this checkpoint."""

    def included(prompt, **options):
        return gpt.generate(prompt, include_prompt_in_result=True, **options)[0]

    assert included("Hello world and", max_length=6).text == "Hello world and the world of the"
    assert included("<|endoftext|>Hello world", max_length=3).ids == [*HELLO, 0]  # 0 is "!"
    ends = ["Ġthe", "Ġworld", ",", ".", "ĠI", "Ċ", "Ġwe", "Ġto", "Ġof", "Ġa", "!"]
    late = included("Hello world and", max_length=9, min_length=5, end_token=ends)
    assert late.text == "Hello world and its inhabitants are not the"
    assert included("Hello world and", max_new_tokens=2).text == "Hello world and the world"
    with pytest.raises(ValueError, match=r"max_length is 2.*counts 2 tokens of input 0"):
        included("Hello world and", max_length=2)


def test_truncate(gpt, t5):
    ids = list(range(300, 320))
    assert gpt.generate([ids], truncate=5, max_length=3) == gpt.generate([ids[-5:]], max_length=3)
    assert gpt.score([ids], max_input_length=5) == gpt.score([ids[:5]])
    assert t5.generate([[*ids, 1]], truncate=5) == t5.generate([[*ids[:4], 1]])
    assert t5.generate(GERMAN, truncate=8) == t5.generate("translate English to German: The house")
    (step,) = first_steps(gpt, [ids * 60], truncate=True, max_new_tokens=1000)
    assert step.token_id == gpt.generate([(ids * 60)[-24:]], max_new_tokens=1)[0].ids[0]


def first_steps(generator, inputs, **options):
    steps = []
    generator.generate(inputs, callback=lambda step: not steps.append(step), **options)
    return steps


def test_prefix(gpt, t5):
    forced, free = t5.generate([GERMAN] * 2, prefix=["Dieses", None])
    assert (forced.text, free.text) == ("Dieses Haus ist wunderbar.", "Das Haus ist wunderbar.")
    continued = gpt.generate([HELLO], max_new_tokens=3)[0].ids
    for prefix in (" world", [995], [[995]]):
        assert gpt.generate("Hello", prefix=prefix, max_new_tokens=4)[0].ids == [995, *continued]


def test_static_prompt_is_computed_once(gpt):
    static = "These are the notes of a long and rather dull meeting about the weather. " * 3 + "And"
    expected = gpt.generate(static + " then", max_new_tokens=3)
    assert gpt.generate(" then", static_prompt=static, max_new_tokens=3) == expected
    before = gpt._engine.info()["tokens_computed"]
    assert gpt.generate(" then", static_prompt=static, max_new_tokens=3) == expected
    assert gpt._engine.info()["tokens_computed"] - before < 20


def test_bans_by_token(t5):
    assert "Haus" not in t5.generate(GERMAN, suppress_sequences=[["▁Das", "▁Haus"]])[0].text[:8]
    only_two = {"invalid_slices": [slice(2), slice(4, None)], "max_new_tokens": 1}
    assert t5.generate(GERMAN, suppress_tokens=[3], **only_two)[0].ids == [2]
    assert t5.generate(GERMAN, disable_unk=True, **only_two)[0].ids == [3]


def test_alternatives_start_with_the_likeliest_tokens(gpt):
    log_probs = gpt.forward([HELLO], log_probs=True)[0][-1]
    options = {"return_alternatives": True, "num_hypotheses": 3, "max_new_tokens": 3}
    (result,) = gpt.generate([HELLO], **options)
    assert [h.ids[0] for h in result.hypotheses] == np.argsort(-log_probs)[:3].tolist()
    (none,) = gpt.generate([HELLO], min_alternative_expansion_prob=0.99, **options)
    assert len(none.hypotheses) <= 1


def test_score_and_forward_agree_with_generate(gpt, t5):
    (result,) = t5.generate(GERMAN, return_scores=True)
    (scored,) = t5.score(GERMAN, result.text)
    assert scored.ids == result.ids
    assert scored.score == pytest.approx(result.score, abs=1e-4)
    (logits,) = t5.forward(GERMAN, [result.ids])
    assert (logits.dtype, logits.argmax(axis=1).tolist()) == (np.float32, result.ids)

    whole, one = gpt.score(["Hello world again", "Hello"])
    assert (len(whole.token_log_probs), one.token_log_probs) == (2, [])
    assert gpt.score("Hello world", " again")[0].token_log_probs == whole.token_log_probs[1:]
    (log_probs,) = gpt.forward("Hello world again", log_probs=True)
    assert log_probs.shape == (3, 50257)
    assert log_probs[[0, 1], whole.ids] == pytest.approx(whole.token_log_probs, abs=1e-4)


def test_threads_share_a_generator(t5):
    prompts = [f"translate English to German: I have {n} cats." for n in range(6)]
    with ThreadPoolExecutor(3) as pool:
        texts = list(pool.map(lambda prompt: "".join(t5.stream(prompt)), prompts))
    assert texts == [result.text for result in t5.generate(prompts)]


def test_info():
    info = fg.load(T5, threads=1, device="cpu", draft=None).info
    assert info.pop("weight_bytes") == pytest.approx(4 * 60.5e6, rel=0.02)
    assert info.pop("isa")
    assert info.pop("prefix_cache") > 0 and info.pop("cache_precision") == "float32"
    assert info == {"device": "cpu", "precision": "float32", "threads": 1, "draft": None}


def test_imports_stay_light():
    script = f"""if True:
        import sys, fast_generation as fg
        assert "numpy" not in sys.modules
        fg.load({T5!r}).generate("a", max_new_tokens=1)
        heavy = {{"jieba", "jinja2", "rich", "sentencepiece", "torch", "transformers"}}
        loaded = {{name for name in sys.modules if name in heavy or name.startswith("padd")}}
        assert not loaded, loaded
    """
    subprocess.run([sys.executable, "-c", script], check=True)
