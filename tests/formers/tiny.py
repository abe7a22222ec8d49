"""Seeded tiny PaddleFormers models, and their own answers."""

import copy
import sys
import types

import numpy as np
import paddle
import paddleformers.transformers as formers

# Qwen's modules import this one, which needs paddlefleet. Their plain classes never use it.
_provider = types.ModuleType("paddleformers.transformers.gpt_provider")
_provider.GPTModelProvider = type("GPTModelProvider", (), {})
sys.modules[_provider.__name__] = _provider

SIZES = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 16,  # so that the fused gate and up are square
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "fuse_rms_norm": False,  # which has no kernel for a CPU
}
CLASSES = {
    "llama": "LlamaForCausalLM",
    "qwen2": "Qwen2ForCausalLMDeprecated",
    "qwen3": "Qwen3ForCausalLMDeprecated",
    "ernie4_5": "Ernie4_5ForCausalLM",
    "gemma3_text": "Gemma3ForCausalLM",
    "phi3": "Phi3ForCausalLM",
}
ORIGINAL = "original_max_position_embeddings"
WINDOW = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
# Its factor is not the ratio of the positions, which is what PaddleFormers goes by.
YARN = {"rope_type": "yarn", "factor": 2.0, ORIGINAL: 16}
LLAMA3 = {"rope_type": "llama3", "factor": 4.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {
    "type": "longrope",
    "short_factor": [1.0, 1.5],
    "long_factor": [2.0, 5.0],
    "factor": 2.0,
}
SWITCHES = {
    "llama": {
        "attention_bias": True,
        "mlp_bias": True,
        "tie_word_embeddings": False,
        "rope_scaling": LLAMA3 | {ORIGINAL: 16},
    },
    "qwen2": {"use_sliding_window": True, "tie_word_embeddings": True, **WINDOW},
    "qwen3": {
        "attention_bias": True,
        "head_dim": 16,
        "rope_scaling": YARN,
        "hidden_act": "gelu_tanh",
    },
    "ernie4_5": {
        "use_bias": True,
        "lm_head_bias": True,
        "tie_word_embeddings": False,
        "rope_parameters": YARN,
    },
    "gemma3_text": {
        "attention_bias": True,
        "vocab_size": 32,  # so that the head is square
        "query_pre_attn_scalar": 12,
        "rope_scaling": {"rope_type": "linear", "factor": 2.0},
        **WINDOW,
    },
    "phi3": {"partial_rotary_factor": 0.5, "rope_scaling": LONGROPE, ORIGINAL: 20, **WINDOW},
}
PROMPT = [5, 9, 30, 7, 11, 3, 21, 8, 17, 4, 25, 13]


def build(family, **settings):
    kind = getattr(formers, CLASSES[family])
    model = kind(kind.config_class(**copy.deepcopy(SIZES | settings)))
    randomise(model.parameters())
    model.eval()
    return model


def randomise(parameters, seed=0):
    random = np.random.default_rng(seed)
    for parameter in parameters:
        values = random.normal(len(parameter.shape) == 1, 0.25, parameter.shape)
        parameter.set_value(paddle.to_tensor(values, "float32").astype(parameter.dtype))


def assert_same_logits(generator, model, tokens=PROMPT):
    expected = model(paddle.to_tensor([tokens]), return_dict=True).logits[0].numpy()
    np.testing.assert_allclose(generator.forward([tokens])[0], expected, atol=2e-4)


def native(model, tokens=PROMPT, **options):
    """The best result, up to its end token. PaddleFormers' cache is wrong past a window."""
    ids = model.generate(paddle.to_tensor([tokens]), use_cache=False, **options)[0][0].tolist()
    return ids[: ids.index(2) + 1] if 2 in ids else ids
