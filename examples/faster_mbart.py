"""FasterMBART: each row names its target language in `forced_bos_token_id`.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import MBartConfig, MBartForConditionalGeneration

import fast_generation as fg

paddle.seed(0)
config = MBartConfig(vocab_size=1000, d_model=48, encoder_layers=2, decoder_layers=2)
translate = fg.FasterMBART(MBartForConditionalGeneration(config))

sources = paddle.to_tensor([[990, 35, 78, 2], [990, 35, 78, 2]])
languages = paddle.to_tensor([[991], [992]])
ids = translate(sources, forced_bos_token_id=languages, max_length=8)
print(ids[:, :, 0].T.tolist())
