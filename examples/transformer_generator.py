"""TransformerGenerator: batch-major beams, limited relative to the length of the source.

The model is small and random, so that nothing is downloaded; a trained one is wrapped the same way.
"""

import paddle
from paddlenlp.transformers import TransformerModel

import fast_generation as fg

paddle.seed(0)
# Vocabularies, positions, layers, heads, widths, dropout and weight sharing.
architecture = (1000, 1000, 64, 2, 2, 4, 64, 128, 0.1, True)
generator = fg.TransformerGenerator(
    *architecture, max_out_len=3, rel_len=True, output_time_major=False
)
generator.load(state_dict=TransformerModel(*architecture).state_dict())

print(generator(paddle.to_tensor([[25, 310, 77, 1]]))[0, :, 0].tolist())
