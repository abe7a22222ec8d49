"""FasterTransformer: load a translation model, and force the first words of its output.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import TransformerModel

import fast_generation as fg

paddle.seed(0)
architecture = {
    "src_vocab_size": 1000,
    "trg_vocab_size": 1000,
    "max_length": 64,
    "num_encoder_layers": 2,
    "num_decoder_layers": 2,
    "n_head": 4,
    "d_model": 64,
    "d_inner_hid": 128,
    "dropout": 0.1,
    "weight_sharing": False,
}
fast = fg.FasterTransformer(**architecture, decoding_strategy="beam_search_v2", max_out_len=8)
fast.load(state_dict=TransformerModel(**architecture).state_dict())  # or a .pdparams path

ids = fast(paddle.to_tensor([[25, 310, 77, 1]]), trg_word=paddle.to_tensor([[40, 41]]))
print(ids[:, 0, 0].tolist())
