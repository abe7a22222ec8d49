"""The names, order and defaults of PaddleNLP 2.8.1's FastGeneration."""

import ast
import inspect

import pytest

import fast_generation as fg
from tests.wrappers.harness import CLASSES

IDS = "bos_token_id=None, eos_token_id=None, pad_token_id=None"
WRAPS = "model, decoding_lib=None, use_fp16_decoding=False"
BUILDS = """src_vocab_size, trg_vocab_size, max_length, num_encoder_layers, num_decoder_layers,
    n_head, d_model, d_inner_hid, dropout, weight_sharing"""

# The GPT family's temperature was 0, with which no call could run.
GPT = f"""input_ids, seq_len=None, attention_mask=None, top_k=4, top_p=0.0, max_length=256, {IDS},
    forced_eos_token_id=None, temperature=1.0, decode_strategy="sample", num_return_sequences=1"""
GPTJ = f"""input_ids, seq_len=None, attention_mask=None, top_k=4, top_p=0.0, min_length=0,
    max_length=256, {IDS}, forced_eos_token_id=None, temperature=1.0, repetition_penalty=1.0,
    decode_strategy="sampling", num_return_sequences=1"""
UNIMO = f"""input_ids, token_type_ids, attention_mask, seq_len=None, max_length=128, min_length=0,
    top_k=4, top_p=0.0, num_beams=4, decode_strategy="sampling", {IDS}, diversity_rate=0.0,
    temperature=1.0, num_return_sequences=1, length_penalty=0.6, early_stopping=False,
    forced_eos_token_id=None, position_ids=None"""
SIGNATURES = {
    "FasterGPT": (WRAPS, GPT),
    "FasterOPT": (WRAPS, GPT),
    "FasterGPTJ": (WRAPS, GPTJ),
    "FasterCodeGen": (WRAPS, GPTJ),
    "FasterUNIMOText": (WRAPS, UNIMO),
    "FasterMIRO": (WRAPS, UNIMO),
    "FasterUnifiedTransformer": (
        WRAPS,
        f"""input_ids, token_type_ids, attention_mask, seq_len=None, role_ids=None,
        position_ids=None, max_length=128, min_length=0, top_k=4, top_p=0.0,
        decode_strategy="sampling", {IDS}, num_beams=4, diversity_rate=0.0, temperature=1.0,
        num_return_sequences=1, length_penalty=0.6, early_stopping=False,
        forced_eos_token_id=None""",
    ),
    "FasterBART": (
        f"{WRAPS}, enable_fast_encoder=True",
        f"""input_ids=None, encoder_output=None, seq_len=None, num_beams=4, top_k=1, top_p=0.0,
        temperature=1.0, decode_strategy="beam_search", {IDS}, decoder_start_token_id=None,
        min_length=0, max_length=20, diversity_rate=0.0, length_penalty=0.6,
        num_return_sequences=1, early_stopping=False, forced_eos_token_id=None""",
    ),
    "FasterMBART": (
        f"{WRAPS}, enable_fast_encoder=False",
        f"""input_ids=None, encoder_output=None, seq_len=None, forced_bos_token_id=None,
        num_beams=4, top_k=1, top_p=0.0, decode_strategy="beam_search_v3", {IDS},
        decoder_start_token_id=None, max_length=256, diversity_rate=0.0, length_penalty=0.6,
        temperature=1.0, num_return_sequences=1, early_stopping=False, forced_eos_token_id=None""",
    ),
    "FasterPegasus": (
        f"{WRAPS}, enable_fast_encoder=False",
        f"""input_ids=None, encoder_output=None, seq_len=None, min_length=0, max_length=256,
        num_beams=4, decode_strategy="beam_search_v3", decoder_start_token_id=None, {IDS},
        diversity_rate=0.0, length_penalty=0.6, top_k=1, top_p=0.0, temperature=1.0,
        num_return_sequences=1, early_stopping=False, forced_bos_token_id=None,
        forced_eos_token_id=None""",
    ),
    "FasterT5": (
        WRAPS,
        f"""input_ids=None, encoder_output=None, seq_len=None, max_length=128, min_length=0,
        top_k=4, top_p=0.0, num_beams=4, decode_strategy="sampling", decoder_start_token_id=None,
        {IDS}, diversity_rate=0.0, temperature=1.0, num_return_sequences=1, length_penalty=0.6,
        early_stopping=False, forced_eos_token_id=None""",
    ),
    "FasterTransformer": (
        f"""{BUILDS}, attn_dropout=None, act_dropout=None, bos_id=0, eos_id=1, pad_id=None,
        decoding_strategy="beam_search", beam_size=4, topk=1, topp=0.0, max_out_len=256,
        diversity_rate=0.0, decoding_lib=None, use_fp16_decoding=False, enable_fast_encoder=False,
        use_fp16_encoder=False, rel_len=False, alpha=0.6""",
        "src_word, trg_word=None",
    ),
    "TransformerGenerator": (
        f"""{BUILDS}, bos_id=0, eos_id=1, pad_id=None, beam_size=4, max_out_len=256,
        activation="relu", normalize_before=True""",
        "src_word, trg_word=None",
    ),
}


def parsed(text):
    arguments = ast.parse(f"def _({text}): ...").body[0].args
    defaults = [ast.literal_eval(default) for default in arguments.defaults]
    required = [inspect.Parameter.empty] * (len(arguments.args) - len(defaults))
    return list(zip([argument.arg for argument in arguments.args], required + defaults))


def positional(method):
    parameters = list(inspect.signature(method).parameters.values())[1:]
    return [(p.name, p.default) for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    constructor, forward = SIGNATURES[name]
    assert positional(getattr(fg, name).__init__) == parsed(constructor)
    assert positional(getattr(fg, name).forward) == parsed(forward)


@pytest.mark.parametrize("name", CLASSES.values())
def test_generate_is_forward_and_takes_keywords(name):
    wrapper_class = getattr(fg, name)
    assert wrapper_class.generate is wrapper_class.forward
    assert inspect.getfullargspec(wrapper_class.forward).varkw == "model_kwargs"
