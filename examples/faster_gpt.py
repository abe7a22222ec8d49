"""FasterGPT: three sampled continuations of one prompt."""

import paddle
from tokenizers import Tokenizer

import fast_generation as fg

fast = fg.FasterGPT(fg.load_paddle("distilbert/distilgpt2"))
tokenizer = Tokenizer.from_pretrained("distilbert/distilgpt2")

prompt = "The lighthouse keeper"
paddle.seed(0)
ids = fast.generate(
    paddle.to_tensor([tokenizer.encode(prompt).ids]),
    top_k=40,
    top_p=0.9,
    max_length=24,
    num_return_sequences=3,
)
for text in tokenizer.decode_batch(ids.T.tolist()):  # ids are [time, sample]
    print(repr(prompt + text))
