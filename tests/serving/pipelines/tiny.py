"""A seeded random GPT-2 over bytes, as a Hugging Face folder. It needs no network and no Paddle."""

import dataclasses
import json

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

HIDDEN, POSITIONS, END = 32, 512, 256
PROMPTS = ["Hello", "The weather today", "今天天气很好", 'a "quoted" \\ line', "😀 array([1])"]


def write(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({token: i for i, token in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(folder / "tokenizer.json"))

    shapes = {"wte.weight": (END + 1, HIDDEN), "wpe.weight": (POSITIONS, HIDDEN)}
    for name, shape in {
        "h.0.ln_1": (HIDDEN,),
        "h.0.attn.c_attn": (HIDDEN, 3 * HIDDEN),
        "h.0.attn.c_proj": (HIDDEN, HIDDEN),
        "h.0.ln_2": (HIDDEN,),
        "h.0.mlp.c_fc": (HIDDEN, 4 * HIDDEN),
        "h.0.mlp.c_proj": (4 * HIDDEN, HIDDEN),
        "ln_f": (HIDDEN,),
    }.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, 0.5, shape).astype("f4") for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")

    sizes = {"n_embd": HIDDEN, "n_head": 2, "n_layer": 1, "n_positions": POSITIONS}
    ids = {"vocab_size": END + 1, "bos_token_id": END, "eos_token_id": END}
    (folder / "config.json").write_text(json.dumps({"model_type": "gpt2", **sizes, **ids}))
    return folder


def expected(generator, inputs, **options):
    return [dataclasses.asdict(result) for result in generator.generate(inputs, **options)]
