"""Text to text against transformers: a checkpoint's own settings, chat, and scores."""

import pytest

import fast_generation as fg
from tests.generator.conftest import GPT, T5, with_settings
from tests.support import peers

pytestmark = pytest.mark.full

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GERMAN = [
    f"translate English to German: {text}"
    for text in ("Thank you.", "The house is big.", "The house is wonderful.")
]
ENGLISH = ["The end.\n", "It was a dark and stormy night when", "I"]
SETTINGS = [
    (GPT, ENGLISH, {}, {}),
    (GPT, ["a b" * 510], {}, {}),
    (GPT, ENGLISH, {"max_length": 14, "min_length": 9, "eos_token_id": [13, 198]}, {}),
    (GPT, ENGLISH, {"max_length": 4, "max_new_tokens": 6, "forced_bos_token_id": 7}, {}),
    (GPT, ENGLISH, {"max_length": 12, "num_beams": 2, "suppress_tokens": [198]}, {}),
    (T5, GERMAN, {}, {}),
    (T5, GERMAN, {"max_length": 4, "forced_eos_token_id": 1}, {}),
    (T5, GERMAN, {"min_length": 12, "num_beams": 3, "no_repeat_ngram_size": 2}, {}),
    (T5, GERMAN, {"min_length": 12}, {"min_new_tokens": 8, "max_new_tokens": 10}),
    (T5, GERMAN, {"forced_bos_token_id": 7, "do_sample": True}, {"do_sample": False}),
    (T5, GERMAN, {"forced_bos_token_id": 7}, {"forced_bos_token_id": None}),
]
CHATS = [
    [{"role": "user", "content": "What is  12 + 30?\n\n 7 😀"}],
    [
        {"role": "system", "content": "Answer in one word."},
        {"role": "user", "content": "The capital of France?"},
        {"role": "assistant", "content": "Paris."},
        {"role": "user", "content": "And of 中国?"},
    ],
]


def test_a_checkpoints_settings_apply_as_in_transformers(tmp_path_factory):
    cases = [
        (str(with_settings(name, tmp_path_factory.mktemp("model"), saved)), texts, options)
        for name, texts, saved, options in SETTINGS
    ]
    script = """
        import transformers as tr
        response = []
        for folder, texts, options in request:
            encodes = tr.AutoConfig.from_pretrained(folder).is_encoder_decoder
            auto = tr.AutoModelForSeq2SeqLM if encodes else tr.AutoModelForCausalLM
            model = auto.from_pretrained(folder)
            tokenizer = tr.AutoTokenizer.from_pretrained(folder)
            response.append([])
            for text in texts:
                inputs = tokenizer(text, return_tensors="pt")
                ids = model.generate(**inputs, **options)[0].tolist()
                ids = ids[1 if encodes else inputs.input_ids.shape[1] :]
                response[-1].append([ids, tokenizer.decode(ids, skip_special_tokens=True)])
    """
    for case, expected in zip(cases, peers.run(script, cases), strict=True):
        folder, texts, options = case
        results = fg.load(folder).generate(texts, **options)
        assert [[result.ids, result.text] for result in results] == expected, case


def test_chat_and_score_on_smollm2():
    generator = fg.load(SMOL)
    script = """
        import torch, transformers as tr
        name, chats = request
        tokenizer = tr.AutoTokenizer.from_pretrained(name)
        model = tr.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        response = []
        for messages in chats:
            inputs = tokenizer.apply_chat_template(
                messages, add_generation_prompt=True, return_tensors="pt"
            )
            whole, start = model.generate(**inputs), inputs.input_ids.shape[1]
            ids = whole[0, start:].tolist()
            log_probs = model(whole).logits[0, start - 1 : -1].log_softmax(-1)
            text = tokenizer.decode(ids, skip_special_tokens=True)
            response.append([ids, text, log_probs[range(len(ids)), ids].tolist()])
    """
    expected = peers.run(script, [SMOL, CHATS])
    for messages, (ids, text, log_probs) in zip(CHATS, expected, strict=True):
        result = generator.chat(messages)
        assert (result.ids, result.text) == (ids, text)
        assert "".join(generator.stream(messages)) == text
        (scored,) = generator.score([messages], [ids])
        assert scored.token_log_probs == pytest.approx(log_probs, abs=1e-3)
