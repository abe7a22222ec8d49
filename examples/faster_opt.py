"""FasterOPT: prompts of different lengths in one batch.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import OPTConfig, OPTForCausalLM

import fast_generation as fg

paddle.seed(0)
config = OPTConfig(
    hidden_size=64, word_embed_proj_dim=64, num_hidden_layers=2, num_attention_heads=4
)
fast = fg.FasterOPT(OPTForCausalLM(config))

prompts = paddle.to_tensor([[2, 133, 812, 16], [2, 970, 0, 0]])
lengths = paddle.to_tensor([4, 2])
print(fast(prompts, seq_len=lengths, decode_strategy="greedy_search", max_length=8).T.tolist())
