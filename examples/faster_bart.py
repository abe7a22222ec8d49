"""FasterBART: a summary by bart-large-cnn (a 1.6 GB download), with the weights held only once."""

import paddle
from tokenizers import Tokenizer

import fast_generation as fg

ARTICLE = (
    "The town council voted on Tuesday to rebuild the harbour footbridge, which has been closed "
    "since a storm damaged it last winter. Work will start in May and should take eight months. "
    "Until then a free ferry will cross the harbour every twenty minutes. Shop owners on the east "
    "bank, who say they have lost a third of their customers, welcomed the decision."
)

fast = fg.FasterBART(fg.load_paddle("facebook/bart-large-cnn"), take_weights=True)
tokenizer = Tokenizer.from_pretrained("facebook/bart-large-cnn")

ids = fast.generate(
    paddle.to_tensor([tokenizer.encode(ARTICLE).ids]),
    num_beams=4,
    min_length=15,
    max_length=60,
    no_repeat_ngram_size=3,
)
print(tokenizer.decode(ids[:, 0, 0].tolist()))  # ids are [time, batch, slot], best slot first
