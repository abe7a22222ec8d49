"""FasterMIRO: a UNIMO model whose encoder ends in a norm.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import UNIMOConfig, UNIMOLMHeadModel

import fast_generation as fg

paddle.seed(0)
model = UNIMOLMHeadModel(UNIMOConfig(hidden_size=48, num_hidden_layers=2, normalize_before=True))
model.unimo.encoder.norm = paddle.nn.LayerNorm(48)

source, types = paddle.to_tensor([[1, 53, 904, 2, 1]]), paddle.to_tensor([[0, 0, 0, 0, 1]])
ids, scores = fg.FasterMIRO(model)(source, types, None, bos_token_id=1, max_length=8)
print(ids[:, 0].tolist(), scores.tolist())
