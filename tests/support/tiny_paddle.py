"""Seeded tiny random PaddleNLP models, for every family and architecture switch.

`build(name)` makes a new model in eval mode, and `shared(name)` one that tests must not change.
Every model has the token ids below, and weights large enough that its outputs vary and its rows
end at different steps.
"""

import functools
import zlib

import numpy as np
import paddle
from paddlenlp import transformers as nlp
from paddlenlp.generation import LogitsProcessorList

from fast_generation.wrappers.paddle_models import make_runnable

# Native `generate` edits a view of the last logits. Paddle 3.3 sends a list-indexed write to such a
# view astray, which loses n-gram bans and corrupts the heap, so the reference edits a copy.
_process = LogitsProcessorList.__call__
LogitsProcessorList.__call__ = lambda self, ids, logits, **keywords: _process(
    self, ids, paddle.to_tensor(logits.numpy()), **keywords
)

VOCAB, HIDDEN, HEADS, FFN, LAYERS, POSITIONS = 67, 32, 4, 40, 2, 96
PAD, BOS, EOS, UNK, MASK = 0, 1, 2, 3, 4
FIRST_WORD = 5

_IDS = {"vocab_size": VOCAB, "pad_token_id": PAD, "bos_token_id": BOS, "eos_token_id": EOS}
_BERT = _IDS | {
    "hidden_size": HIDDEN,
    "num_attention_heads": HEADS,
    "intermediate_size": FFN,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": POSITIONS,
}
_PREFIX = _BERT | {"unk_token_id": UNK, "mask_token_id": MASK}
_GPTJ = _IDS | {"n_embd": HIDDEN, "n_head": HEADS, "n_layer": LAYERS, "n_positions": POSITIONS}
_BART = _IDS | {
    "d_model": HIDDEN,
    "encoder_attention_heads": 2,
    "decoder_attention_heads": HEADS,
    "encoder_ffn_dim": FFN + 8,
    "decoder_ffn_dim": FFN,
    "encoder_layers": 1,
    "decoder_layers": LAYERS,
    "max_position_embeddings": POSITIONS,
    "decoder_start_token_id": BOS,
    "forced_eos_token_id": EOS,
}
_T5 = _IDS | {
    "d_model": HIDDEN,
    "num_heads": HEADS,
    "d_kv": HIDDEN // HEADS,
    "d_ff": FFN,
    "num_layers": LAYERS,
    "decoder_start_token_id": PAD,
}
TRANSFORMER_ARGUMENTS = {
    "src_vocab_size": VOCAB,
    "trg_vocab_size": VOCAB,
    "max_length": POSITIONS,
    "num_encoder_layers": 1,
    "num_decoder_layers": LAYERS,
    "n_head": HEADS,
    "d_model": HIDDEN,
    "d_inner_hid": FFN,
    "dropout": 0.0,
    "weight_sharing": False,
    "bos_id": BOS,
    "eos_id": EOS,
    "pad_id": PAD,
}

# family: (model class, config)
_FAMILIES = {
    "gpt": ("GPTLMHeadModel", _BERT),
    "opt": ("OPTForCausalLM", _BERT | {"word_embed_proj_dim": HIDDEN}),
    "gptj": ("GPTJForCausalLM", _GPTJ | {"rotary_dim": 4}),
    "codegen": ("CodeGenForCausalLM", _GPTJ | {"rotary_dim": 4}),
    "llama": ("LlamaForCausalLM", _BERT),
    "qwen2": ("Qwen2ForCausalLM", _BERT | {"num_key_value_heads": 2}),
    "bart": ("BartForConditionalGeneration", _BART),
    "mbart": ("MBartForConditionalGeneration", _BART),
    "pegasus": ("PegasusForConditionalGeneration", _BART),
    "t5": ("T5ForConditionalGeneration", _T5),
    "transformer": ("TransformerModel", TRANSFORMER_ARGUMENTS),
    "unimo": ("UNIMOLMHeadModel", _PREFIX),
    "miro": ("UNIMOLMHeadModel", _PREFIX | {"normalize_before": True}),
    "unified": ("UnifiedTransformerLMHeadModel", _PREFIX),
}
_FUSED = {"fuse_attention_qkv": True, "fuse_attention_ffn": True}
_SWITCHES = {
    "gpt-fused": {"fuse_attention_qkv": True},
    "gpt-post": {"normalize_before": False, "scale_qk_coeff": 2.0},
    "opt-post": {"normalize_before": False, "hidden_act": "gelu"},
    "opt-projected": {"word_embed_proj_dim": 24},
    "gptj-whole-rotary": {"rotary_dim": None, "n_inner": FFN, "layer_norm_epsilon": 0.001},
    "codegen-wide": {
        "layer_norm_epsilon": 0.001,
        "n_head": 8,
        "n_embd": 64,
        "rotary_dim": 6,
        "activation_function": "gelu",
    },
    "llama-grouped": {"num_key_value_heads": 2, "rope_theta": 500.0, "rms_norm_eps": 0.01},
    "llama-fused": {"num_key_value_heads": 2, **_FUSED},
    "llama-tied": {"tie_word_embeddings": True},
    "llama-linear": {"rope_scaling_type": "linear", "rope_scaling_factor": 2.0},
    "llama-ntk": {"rope_scaling_type": "ntk", "rope_scaling_factor": 2.0},
    "llama-3": {
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 80,
        }
    },
    "qwen2-fused": {"tie_word_embeddings": True, **_FUSED},
    "bart-scaled": {"scale_embedding": True, "activation_function": "relu"},
    "mbart-unscaled": {"scale_embedding": False},
    "pegasus-unscaled": {"scale_embedding": False, "activation_function": "gelu"},
    "t5-gated": {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "d_kv": 12},
    "t5-silu": {
        "feed_forward_proj": "gated-silu",
        "num_decoder_layers": 3,
        "relative_attention_num_buckets": 8,
        "layer_norm_epsilon": 0.01,
    },
    "transformer-shared": {"weight_sharing": True},
    "transformer-post": {"normalize_before": False, "activation": "gelu", "src_vocab_size": 80},
    "unimo-pre": {"normalize_before": True, "hidden_act": "gelu"},
    "miro-post": {"normalize_before": False},
    "unified-roles": {"role_type_size": 3},
    "unified-post": {"normalize_before": False, "hidden_act": "relu"},
}


def family(name):
    return name.partition("-")[0]


def names(*families):
    """Each variant of these families, or of all, that the installed PaddleNLP has."""
    present = [name for name in families or _FAMILIES if hasattr(nlp, _FAMILIES[name][0])]
    return [name for name in (*_FAMILIES, *_SWITCHES) if family(name) in present]


DECODERS = names("gpt", "opt", "gptj", "codegen", "llama", "qwen2")
ENCODER_DECODERS = names("bart", "mbart", "pegasus", "t5")
PREFIX_LMS = names("unimo", "miro", "unified")
TRANSFORMERS = names("transformer")


_DAMPED = tuple(
    f"{module}.weight"
    for module in (
        "out_proj",
        "o_proj",
        "Attention.o",
        "Attention.q",
        "down_proj",
        "fc_out",
        "wo",
        "linear2",
    )
)


def randomize(model, seed=0):
    """Gives every weight, bias and norm a value that matters to the output."""
    random = np.random.default_rng(seed)
    unset = {id(parameter) for parameter in model.parameters()}
    for key, tensor in sorted(model.state_dict().items()):
        if (id(tensor) not in unset and key != "final_logits_bias") or "pos_encoder" in key:
            continue
        unset.discard(id(tensor))
        values = random.standard_normal(tensor.shape, np.float32)
        if key.endswith("relative_attention_bias.weight"):
            pass
        elif key.endswith("bias"):
            values *= 0.1
        elif values.ndim == 1:
            # Mixed signs keep a tied head from predicting the token that it has just read.
            values = (1 + 0.2 * values) * random.choice([-1, 1], values.shape)
        elif "embed_positions" in key:
            values *= 1.5
        elif any(word in key for word in ("embed", "shared", "wte", "lm_head_w", "decoder_weight")):
            values *= (6 if key.startswith("t5.") else 2.5) * values.shape[1] ** -0.5
        else:
            # Sharp attention and modest updates leave room for the token and its position.
            is_damped = key.endswith(_DAMPED)
            values *= (0.4 if is_damped else 1.5) * values.shape[0] ** -0.5
        tensor.set_value(paddle.to_tensor(values.astype(np.float32)).astype(tensor.dtype))


def prompts(lengths=(5, 9, 2, 7), seed=0):
    """Unpadded rows without special tokens."""
    random = np.random.default_rng(seed)
    return [random.integers(FIRST_WORD, VOCAB, length).tolist() for length in lengths]


def prefix_inputs(model, row):
    """A prefix LM's keywords for one row, whose last token is the first of the answer."""
    count = len(row)
    mask = np.zeros((1, 1, count, count), np.float32)
    mask[..., :-1, -1] = -1e9
    inputs = {
        "token_type_ids": [[0] * (count - 1) + [1]],
        "position_ids": [list(range(count))],
        "attention_mask": mask,
    }
    if getattr(model.config, "role_type_size", None):
        inputs["role_ids"] = [[(index + 1) % 3 for index in range(count - 1)] + [0]]
    return {key: paddle.to_tensor(value) for key, value in inputs.items()}


@paddle.no_grad()
def logits(model, row, target=None):
    """The model's own [length, vocabulary] logits: over `row`, or over the decoder's `target`.

    In a prefix LM, the tokens of `row` but the last see each other.
    """
    ids = paddle.to_tensor([row])
    if isinstance(model, nlp.TransformerModel):
        output = model(ids, paddle.to_tensor([target]))
    elif target is not None:
        output = model(ids, decoder_input_ids=paddle.to_tensor([target]))
    elif hasattr(model.config, "mask_token_id"):
        output = model(ids, **prefix_inputs(model, row))
    else:
        output = model(ids)
    return (output[0] if isinstance(output, tuple) else output).numpy()[0]


def _favour_the_end(name, model):
    """Turns the head's row for the end token, so that it wins about one step in eight."""
    state = model.state_dict()
    heads = ("lm_head_weight", "lm_head.decoder_weight", "lm_head.weight", "linear.weight")
    tied = ("t5.shared.weight", "trg_word_embedding.word_embedding.weight")
    head = next(state[key] for key in (*heads, *tied) if key in state)
    values = head.numpy()
    rows = values if values.shape[0] == VOCAB else values.T
    if name in PREFIX_LMS:
        samples = [logits(model, row)[-1:] for row in prompts(range(2, 14), seed=1)]
    else:
        pairs = zip(prompts([6] * 3, seed=1), prompts([16] * 3, seed=2), strict=True)
        decoder = name in DECODERS
        samples = [logits(model, b) if decoder else logits(model, a, b) for a, b in pairs]
    scores = np.concatenate(samples).astype(np.float64)
    # The logits are linear in the head's input, so they give back its mean direction.
    inputs = np.linalg.lstsq(rows.astype(np.float64), scores.T, rcond=None)[0].T
    direction = inputs.mean(axis=0)
    along = np.maximum(inputs @ direction, 1e-3)
    needed = (scores[:, FIRST_WORD:].max(axis=1) - scores[:, EOS]) / along
    rows[EOS] += np.round(np.quantile(needed, 1 / 8) * direction, 2)
    head.set_value(values)


def build(name, seed=0, **overrides):
    """A new model. `name` is a family or a variant; `overrides` go to its config."""
    class_name, config = _FAMILIES[family(name)]
    config = config | ({} if name in _FAMILIES else _SWITCHES[name]) | overrides
    model_class = getattr(nlp, class_name)
    if family(name) == "transformer":
        model = model_class(**config)
    else:
        model = model_class(model_class.config_class(**config))
    make_runnable(model)
    if family(name) == "miro":
        model.unimo.encoder.norm = paddle.nn.LayerNorm(model.config.hidden_size)
    model.eval()
    randomize(model, [seed, zlib.crc32(name.encode())])
    if config.get("vocab_size", config.get("trg_vocab_size")) == VOCAB:
        _favour_the_end(name, model)
    return model


@functools.cache
def shared(name):
    return build(name)
