"""Tiny random Hugging Face checkpoints of every family and switch, against transformers."""

import dataclasses

import numpy as np
import paddle
import pytest
from paddlenlp import __version__ as paddlenlp_version

import fast_generation as fg
from fast_generation.checkpoints import open_checkpoint
from fast_generation.models import pack
from fast_generation.models.t5 import relative_buckets
from tests.models.running import assert_close, engine_of, logits
from tests.support import peers, tiny_paddle

pytestmark = pytest.mark.full

_IDS = {"vocab_size": 67, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_GPT = _IDS | {"n_embd": 32, "n_head": 4, "n_layer": 2, "n_positions": 64}
_DECODER = _IDS | {
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_hidden_layers": 2,
    "max_position_embeddings": 64,
}
_LLAMA = _DECODER | {"intermediate_size": 40, "num_key_value_heads": 2}
_BART = _IDS | {
    "d_model": 32,
    "max_position_embeddings": 64,
    "decoder_start_token_id": 1,
    "forced_eos_token_id": 2,
    "encoder_layers": 1,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 48,
    "decoder_layers": 2,
    "decoder_attention_heads": 4,
    "decoder_ffn_dim": 40,
}
_T5 = _IDS | {"d_model": 32, "d_kv": 12, "d_ff": 40, "num_heads": 4, "num_layers": 2}
_FAMILIES = {
    "gpt2": _GPT,
    "opt": _DECODER | {"ffn_dim": 40},
    "gptj": _GPT | {"rotary_dim": 4},
    "codegen": _GPT | {"rotary_dim": 4},
    "llama": _LLAMA,
    "qwen2": _LLAMA,
    "qwen3": _LLAMA | {"head_dim": 12},
    "ernie4_5": _LLAMA | {"head_dim": 12},
    "gemma3_text": _LLAMA | {"head_dim": 12, "sliding_window": 5, "sliding_window_pattern": 2},
    "mistral": _LLAMA | {"sliding_window": 7},
    "phi3": _LLAMA,
    "glm4": _LLAMA | {"head_dim": 12},
    **dict.fromkeys(("bart", "mbart", "pegasus", "marian"), _BART),
    "m2m_100": _BART,
    "mt5": _T5,
    "t5": _T5 | {"decoder_start_token_id": 0},
}
_UNTIED, _TIED = {"tie_word_embeddings": False}, {"tie_word_embeddings": True}
_LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}
_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}
_YARN_TUNED = _YARN | {"beta_fast": 2, "beta_slow": 0.1, "mscale": 2.0, "mscale_all_dim": 0.5}
_LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5], "long_factor": [3.0, 7.0]}
_PHI4 = {"original_max_position_embeddings": 8, "partial_rotary_factor": 0.5, "sliding_window": 6}
_SECOND_SLIDES = {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1}
_OLD_ROPE = {"rope_parameters": None, "rope_theta": 500.0}
# name: (config switches, how it is saved)
_VARIANTS = {
    "gpt2-unscaled": ({"scale_attn_weights": False, "n_inner": 40, "n_head": 8}, {}),
    "gpt2-relu": ({"activation_function": "relu", "layer_norm_epsilon": 0.01}, {}),
    "gpt2-untied": (_UNTIED, {}),
    "gpt2-float16": ({}, {"dtype": "float16", "shard": "10KB"}),
    "opt-post": ({"do_layer_norm_before": False, "word_embed_proj_dim": 24}, {"zip": False}),
    "opt-gelu": ({"activation_function": "gelu", **_UNTIED}, {}),
    "opt-unbiased": ({"enable_bias": False}, {"zip": True, "dtype": "float16"}),
    "opt-unnormed": ({"_remove_final_layer_norm": True}, {}),
    "gptj-wide": ({"rotary_dim": 8, "layer_norm_epsilon": 0.001, "n_inner": 40, **_TIED}, {}),
    "codegen-wide": ({"n_embd": 64, "n_head": 8, "rotary_dim": 6}, {"zip": True}),
    "llama-tied": ({"rms_norm_eps": 0.01, **_TIED}, {"dtype": "bfloat16", "shard": "10KB"}),
    "llama-biased": ({"attention_bias": True}, {"zip": True, "dtype": "bfloat16"}),
    "llama-wide": ({"head_dim": 12, "num_key_value_heads": 1, "hidden_act": "gelu"}, {}),
    "llama-3": ({"rope_parameters": _LLAMA3}, {}),
    "llama-linear": (
        {},
        {"rewrite": _OLD_ROPE | {"rope_scaling": {"type": "linear", "factor": 2.0}}},
    ),
    "llama-dynamic": ({"rope_parameters": {"rope_type": "dynamic", "factor": 2.0}}, {}),
    "qwen2-tied": (_TIED, {"rewrite": _OLD_ROPE}),
    "llama-mlp": ({"mlp_bias": True}, {}),
    "llama-yarn": ({"rope_parameters": _YARN_TUNED | {"truncate": False}}, {}),
    "qwen2-window": (_SECOND_SLIDES, {"rewrite": {"layer_types": None}}),
    "qwen2-unused": (_SECOND_SLIDES | {"max_window_layers": 2}, {"rewrite": {"layer_types": None}}),
    "qwen3-all": (
        {"attention_bias": True, "rope_parameters": _YARN, **_SECOND_SLIDES, **_TIED},
        {},
    ),
    "ernie4_5-biased": ({"use_bias": True, **_UNTIED}, {"dtype": "bfloat16"}),
    "gemma3_text-all": (
        {"attention_bias": True, "query_pre_attn_scalar": 7, "num_hidden_layers": 3, **_UNTIED},
        {
            "rewrite": _OLD_ROPE
            | {"rope_scaling": _YARN, "rope_local_base_freq": 30.0, "layer_types": None}
            | {"sliding_window_pattern": 3}
        },
    ),
    "mistral-full": ({"sliding_window": None, "head_dim": 12}, {}),
    "mistral-mixed": (
        {},
        {"rewrite": {"layer_types": ["sliding_attention", "full_attention"], "head_dim": 8}},
    ),
    "phi3-long": ({"rope_parameters": _LONGROPE, **_PHI4, **_TIED}, {}),
    "glm4-whole": ({"attention_bias": False, "partial_rotary_factor": 1.0}, {}),
    "m2m_100-unscaled": ({"scale_embedding": False, "activation_function": "gelu"}, {}),
    "mt5-untied": ({"feed_forward_proj": "relu"}, {"own_head": True}),
    "bart-scaled": ({"scale_embedding": True, "activation_function": "relu"}, {"zip": False}),
    "bart-untied": (_UNTIED, {}),
    "mbart-scaled": ({"scale_embedding": True}, {"shard": "10KB"}),
    "pegasus-scaled": ({"scale_embedding": True, "activation_function": "relu"}, {}),
    "marian-swish": ({"scale_embedding": True, "activation_function": "swish"}, {"zip": True}),
    "marian-apart": ({"share_encoder_decoder_embeddings": False, "decoder_vocab_size": 80}, {}),
    "t5-gated": ({"feed_forward_proj": "gated-gelu", **_UNTIED}, {"own_head": True}),
    "t5-silu": ({"feed_forward_proj": "gated-silu", "num_decoder_layers": 1, **_UNTIED}, {}),
    "t5-near": ({"relative_attention_max_distance": 20, "relative_attention_num_buckets": 8}, {}),
}
CASES = {name: {"config": config} for name, config in _FAMILIES.items()} | {
    name: {"config": _FAMILIES[tiny_paddle.family(name)] | switches, **saving}
    for name, (switches, saving) in _VARIANTS.items()
}
# What PaddleNLP's classes cannot compute, and the reason that load_paddle must give.
NOT_IN_PADDLENLP = {
    "gpt2-unscaled": "attention_scale",
    "gpt2-relu": "activation is relu",
    "gpt2-untied": "head.weight is not tied",
    "opt-gelu": "activation is gelu",
    "opt-unnormed": "lacks decoder.final_norm",
    "llama-biased": "has model.layers.0.self_attn.q_proj.bias",
    "llama-wide": "head_size is 12",
    "bart-untied": "decoder.embedding is not tied",
    "t5-near": "relative_distance is 20",
    "llama-mlp": "has model.layers.0.mlp.gate_proj.bias",
    "llama-yarn": "rotary_scale",
    "qwen2-window": "window is 6",
}
_ONLY_HERE = (
    "marian",
    "qwen3",
    "ernie4_5",
    "gemma3_text",
    "mistral",
    "phi3",
    "glm4",
    "m2m_100",
    "mt5",
)
NOT_IN_PADDLENLP |= {
    name: f"model_type is '{family}'"
    for name in CASES
    if (family := tiny_paddle.family(name)) in _ONLY_HERE
}
if paddlenlp_version.startswith("2."):
    NOT_IN_PADDLENLP |= {"llama-3": "rotary frequencies"}
    NOT_IN_PADDLENLP |= {name: "qwen2" for name in CASES if name.startswith("qwen2")}

ROW, TARGET, *PROMPTS = tiny_paddle.prompts((64, 30, 5, 9, 2))
BUCKETS = [
    (count, distance, bidirectional)
    for count in (4, 8, 12, 16, 20, 32, 48, 64, 128)
    for distance in (100, 128, 256, 512, 1000)
    for bidirectional in (False, True)
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def reference(folder, request):
    inputs = {"row": ROW, "target": TARGET, "prompts": PROMPTS, "buckets": BUCKETS}
    script = request.path.with_name("peer_checkpoints.py")
    return peers.run(script, inputs | {"cases": CASES, "folder": str(folder)})


def _target(name):
    return TARGET if "d_model" in CASES[name]["config"] else None


@pytest.mark.parametrize("name", CASES)
def test_logits(name, folder, reference):
    assert_close(logits(engine_of(folder / name), ROW, _target(name)), reference[name]["logits"])


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize("name", CASES)
def test_tokens(name, beams, folder, reference):
    results = fg.load(folder / name).generate(PROMPTS, num_beams=beams, max_new_tokens=12)
    assert [result.ids for result in results] == reference[name][str(beams)]


@pytest.mark.parametrize("name", [n for n in CASES if tiny_paddle.family(n) in _ONLY_HERE])
def test_tokens_of_an_export(name, folder, reference, tmp_path):
    export = fg.export_model(folder / name, tmp_path / "export", num_beams=3, max_new_tokens=12)
    assert [result.ids for result in fg.load(export).generate(PROMPTS)] == reference[name]["3"]
    graph = paddle.jit.load(str(export / "model"))
    ids = graph(paddle.to_tensor(PROMPTS[:1]))[0].numpy()[:, 0, 0].tolist()
    assert ids[: len(reference[name]["3"][0])] == reference[name]["3"][0]


@pytest.mark.parametrize("name", [name for name in CASES if name not in NOT_IN_PADDLENLP])
def test_load_paddle(name, folder, reference):
    model = fg.load_paddle(folder / name)
    assert_close(tiny_paddle.logits(model, ROW, _target(name)), reference[name]["logits"])
    ids, _ = model.generate(paddle.to_tensor(PROMPTS[:1]), max_new_tokens=12)
    assert ids.tolist() == reference[name]["1"][:1]


@pytest.mark.parametrize(("name", "reason"), NOT_IN_PADDLENLP.items())
@pytest.mark.usefixtures("reference")
def test_load_paddle_refuses_what_it_would_get_wrong(name, reason, folder):
    with pytest.raises(ValueError, match=reason):
        fg.load_paddle(folder / name)


@pytest.mark.parametrize(
    ("name", "switch", "key"),
    [
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"add_cross_attention": True}, "add_cross_attention"),
        ("opt", {"layer_norm_elementwise_affine": False}, "layer_norm_elementwise_affine"),
        ("llama", {"rope_parameters": {"rope_type": "proportional"}}, "rope_type"),
        ("gemma3_text", {"final_logit_softcapping": 30.0}, "final_logit_softcapping"),
        ("gemma3_text", {"use_bidirectional_attention": True}, "use_bidirectional_attention"),
        ("phi3", {"rope_parameters": _LONGROPE}, "short_factor"),
        ("glm4", {"rope_parameters": {"partial_rotary_factor": 0.25}}, "partial_rotary_factor"),
        ("codegen", {"head_dim": 128}, "head_dim"),
        ("llama", {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("qwen2", {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("llama", {"rope_parameters": {"full_attention": {"rope_theta": 5}}}, "rope_parameters"),
        ("pegasus", {"max_position_embeddings": 10**9}, "max_position_embeddings"),
        ("t5", {"relative_attention_max_distance": 10**7}, "relative_attention_max_distance"),
        ("bart", {"is_encoder_decoder": False}, "is_encoder_decoder"),
    ],
)
@pytest.mark.usefixtures("reference")
def test_unimplemented_switches_are_refused(name, switch, key, folder):
    checkpoint = open_checkpoint(folder / name)
    with pytest.raises(ValueError, match=f"{key} in the model's config is"):
        pack(dataclasses.replace(checkpoint, config=checkpoint.config | switch))


def test_t5_buckets(reference):
    for arguments, expected in zip(BUCKETS, reference["buckets"], strict=True):
        assert np.array_equal(relative_buckets(*arguments), expected), arguments
