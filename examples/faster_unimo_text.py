"""FasterUNIMOText: a title for a source text, in the layout of `UNIMOTokenizer.gen_encode`.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import UNIMOConfig, UNIMOLMHeadModel

import fast_generation as fg

paddle.seed(0)
config = UNIMOConfig(vocab_size=18000, hidden_size=96, num_hidden_layers=2, intermediate_size=256)
fast = fg.FasterUNIMOText(UNIMOLMHeadModel(config), trans_out=True)

# [CLS] source [SEP], then the [CLS] that opens the target, with type 1 and position 0.
input_ids = paddle.to_tensor([[1, 647, 986, 75, 291, 2, 1]])
token_type_ids = paddle.to_tensor([[0, 0, 0, 0, 0, 0, 1]])
position_ids = paddle.to_tensor([[0, 1, 2, 3, 4, 5, 0]])
attention_mask = paddle.zeros([1, 1, 7, 7])
attention_mask[:, :, :-1, -1] = -1e4  # the source does not see the target

ids, scores = fast.generate(
    input_ids,
    token_type_ids,
    attention_mask,
    position_ids=position_ids,
    decode_strategy="beam_search",
    max_length=8,
)
print("best beam:", ids[0, 0].tolist(), "score:", float(scores[0, 0]))
