"""FasterGPTJ: greedy search with a repetition penalty.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import GPTJConfig, GPTJForCausalLM

import fast_generation as fg

paddle.seed(0)
fast = fg.FasterGPTJ(GPTJForCausalLM(GPTJConfig(n_embd=64, n_layer=2, n_head=4, rotary_dim=8)))

prompt = paddle.to_tensor([[464, 3290, 318]])
ids = fast(prompt, decode_strategy="greedy_search", repetition_penalty=1.3, max_length=8)
print(ids[:, 0].tolist())
