"""FasterT5: beam search over a padded batch, with the two best translations of each sentence."""

import paddle
from tokenizers import Tokenizer

import fast_generation as fg

fast = fg.FasterT5(fg.load_paddle("google-t5/t5-small"))
tokenizer = Tokenizer.from_pretrained("google-t5/t5-small")
tokenizer.enable_padding(pad_id=0)

sentences = ["Good morning.", "Where is the nearest railway station?"]
rows = tokenizer.encode_batch([f"translate English to German: {text}" for text in sentences])
ids = fast.generate(
    paddle.to_tensor([row.ids for row in rows]), decode_strategy="beam_search", num_beams=4
)
for sentence, slots in zip(sentences, ids.transpose([1, 2, 0]).tolist()):
    print(sentence, "->", tokenizer.decode_batch(slots[:2]))
