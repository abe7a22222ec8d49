"""FasterCodeGen: seeded sampling that stops at either of two end tokens.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import CodeGenConfig, CodeGenForCausalLM

import fast_generation as fg

paddle.seed(0)
model = CodeGenForCausalLM(CodeGenConfig(n_embd=64, n_layer=2, n_head=4, rotary_dim=8))
complete = fg.FasterCodeGen(model)

code = paddle.to_tensor([[4299, 1388, 33529]])
ids = complete(code, temperature=0.6, top_k=10, eos_token_id=[50256, 628], seed=7, max_length=8)
print(ids[:, 0].tolist())
