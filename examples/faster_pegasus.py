"""FasterPegasus: several searches over one run of the encoder.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import PegasusConfig, PegasusForConditionalGeneration

import fast_generation as fg

paddle.seed(0)
config = PegasusConfig(d_model=48, encoder_layers=2, decoder_layers=2)
model = PegasusForConditionalGeneration(config)
model.eval()
fast = fg.FasterPegasus(model, trans_out=True)

encoded = fast.get_encoder()(paddle.to_tensor([[661, 83, 4120, 97, 1]]))
for limit in (4, 8):
    ids = fast(encoder_output=encoded, seq_len=paddle.to_tensor([5]), max_length=limit)
    print(ids[0, 0].tolist())  # [batch, slot, time]
