"""Translates with t5-small through FasterT5, beside PaddleNLP's own `generate`."""

import statistics
import time

import paddle
from tokenizers import Tokenizer

import fast_generation as fg

NAME = "google-t5/t5-small"
SENTENCES = [
    "translate English to German: Where is the nearest railway station?",
    "translate English to French: The children are playing in the garden.",
    "translate English to Romanian: The museum is closed on Mondays.",
]


def timed(call):
    """The result and the median seconds of three calls, after one that warms up."""
    result, seconds = call(), []
    for _ in range(3):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def main():
    model = fg.load_paddle(NAME)
    fast = fg.FasterT5(model)
    tokenizer = Tokenizer.from_pretrained(NAME)
    tokenizer.enable_padding(pad_id=model.config.pad_token_id)
    input_ids = paddle.to_tensor([row.ids for row in tokenizer.encode_batch(SENTENCES)])
    search = {"decode_strategy": "beam_search", "num_beams": 4, "length_penalty": 0.6}

    native_ids, native_seconds = timed(
        lambda: model.generate(input_ids, max_new_tokens=48, **search)[0]
    )
    fast_ids, fast_seconds = timed(
        lambda: fast.generate(input_ids, max_length=48, beam_rule="paddlenlp", **search)
    )
    native_texts = tokenizer.decode_batch(native_ids.tolist())
    fast_texts = tokenizer.decode_batch(fast_ids[:, :, 0].T.tolist())  # [time, batch, slot]

    for sentence, native_text, fast_text in zip(SENTENCES, native_texts, fast_texts):
        print(f"\n{sentence}\n  PaddleNLP  {native_text}\n  FasterT5   {fast_text}")
    print(f"\nPaddleNLP  {native_seconds * 1000:6.0f} ms")
    print(f"FasterT5   {fast_seconds * 1000:6.0f} ms  ({native_seconds / fast_seconds:.1f}x)")
    print("The texts are", "the same." if native_texts == fast_texts else "NOT the same.")


if __name__ == "__main__":
    main()
