"""FasterUnifiedTransformer: sample several replies in a dialogue, and keep the likeliest.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import UnifiedTransformerConfig, UnifiedTransformerLMHeadModel

import fast_generation as fg

paddle.seed(0)
config = UnifiedTransformerConfig(hidden_size=96, num_hidden_layers=2, role_type_size=2)
plato = fg.FasterUnifiedTransformer(UnifiedTransformerLMHeadModel(config))

# Two turns and the start of the reply, as `dialogue_encode` lays them out.
replies, scores = plato.generate(
    input_ids=paddle.to_tensor([[1, 310, 42, 2, 877, 2, 1]]),
    token_type_ids=paddle.to_tensor([[0, 0, 0, 0, 0, 0, 1]]),
    role_ids=paddle.to_tensor([[0, 0, 0, 0, 1, 1, 0]]),
    attention_mask=None,
    top_k=5,
    num_return_sequences=10,
    max_length=8,
)
print(replies[:, int(scores.argmax())].tolist())
