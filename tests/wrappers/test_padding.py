"""A row's ids and score do not depend on its batch, its padding or the thread count."""

import numpy as np
import paddle
import pytest

from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import BOS, EOS, PAD
from tests.wrappers.harness import (
    BEAM,
    FAMILIES,
    GREEDY,
    KINDS,
    ROWS,
    SAMPLE,
    generate,
    inputs,
    native,
    pad,
    sequences,
    wrap,
    wrapper,
)

WORD = 17  # pads where a mask or a length must be what says so


def exact(fast, batch, search, seeds):
    """Each row's ids, and the bytes of its scores."""
    ids, scores = fast(**batch, **search, seed=list(seeds), return_scores=True)
    filled = paddle.concat([ids, paddle.full_like(ids[:1], EOS)])  # an alive beam has no end token
    return list(zip(sequences(filled), [score.tobytes() for score in scores.numpy()]))


def batches(name, side):
    """The same rows, with each way of saying what is padding."""
    model, real = tiny.shared(name), pad([[1] * len(row) for row in ROWS], side, 0)
    by_pad_ids = inputs(model, ROWS, side) | {"attention_mask": None}
    hidden = inputs(model, ROWS, side, WORD)
    yield by_pad_ids
    yield by_pad_ids | {"input_ids": by_pad_ids["input_ids"].astype("int32")}
    yield by_pad_ids | {"seq_len": paddle.to_tensor(real.sum(1, keepdims=True))}
    if (side == "left") == (name in tiny.PREFIX_LMS):
        yield hidden | {"attention_mask": None, "seq_len": paddle.to_tensor(real.sum(1), "int32")}
    masks = [real, real.astype(bool), np.float32(1 - real)[:, None, None] * -1e4]
    if name in tiny.DECODERS:
        masks.append(np.float32(np.tril(real[:, :, None] * real[:, None, :])))
    if name in tiny.PREFIX_LMS:
        masks = [hidden["attention_mask"], hidden["attention_mask"][:, 0]]
    for mask in masks:
        yield hidden | {"attention_mask": paddle.to_tensor(mask)}


@pytest.mark.parametrize("search", [GREEDY, SAMPLE, BEAM], ids=["greedy", "sample", "beam"])
@pytest.mark.parametrize("name", [*FAMILIES, "unified-roles"])
def test_a_row_is_bit_identical_alone_and_in_any_batch(name, search):
    fast, model, seeds = wrapper(name), tiny.shared(name), range(len(ROWS))
    alone = [exact(fast, inputs(model, [row]), search, [i])[0] for i, row in enumerate(ROWS)]
    for side in ("left", "right"):
        for batch in batches(name, side):
            assert exact(fast, batch, search, seeds) == alone
    assert exact(fast, inputs(model, ROWS[::-1]), search, seeds[::-1]) == alone[::-1]


@pytest.mark.parametrize("name", KINDS)
def test_the_thread_count_changes_nothing(name):
    batch = inputs(tiny.shared(name), ROWS)
    one, three = (exact(wrap(name, threads=n), batch, BEAM, range(4)) for n in (1, 3))
    assert one == three


@pytest.mark.parametrize("name", KINDS)
def test_an_end_or_pad_token_inside_a_prompt_is_a_token(name):
    rows = [[9, PAD, PAD, 30, EOS, 12, 41], [22, EOS, PAD, 8]]
    expected = [native(tiny.shared(name), row, **GREEDY)[0] for row in rows]
    assert generate(name, rows, attention_mask=None, **GREEDY) == expected


def test_nothing_is_padding_when_the_pad_id_ends_sequences():
    rows = [[EOS, 9, 30, EOS], [22, 8, EOS, EOS]]
    expected = [native(tiny.shared("gpt"), row, **GREEDY)[0] for row in rows]
    assert generate("gpt", rows, pad_token_id=EOS, **GREEDY) == expected


@pytest.mark.parametrize("name", ["gpt", "opt"])
def test_a_start_token_that_is_also_the_pad_id_stays(name):
    rows = [[BOS, *row] for row in ROWS]
    ids = wrapper(name)(paddle.to_tensor(pad(rows, value=BOS)), pad_token_id=BOS, **GREEDY)
    assert sequences(ids) == [native(tiny.shared(name), row, **GREEDY)[0] for row in rows]


def test_left_padding_is_no_start_token():
    """GPT's default config has one id for both."""
    batch = [[PAD] * 3 + row for row in ROWS]
    expected = [native(tiny.shared("gpt"), row, **GREEDY)[0] for row in ROWS]
    assert sequences(wrapper("gpt")(pad(batch, "left"), bos_token_id=PAD, **GREEDY)) == expected


def test_seq_len_holds_under_a_mask_that_marks_no_padding():
    causal = np.tril(np.ones((len(ROWS), *[max(map(len, ROWS))] * 2), np.float32))
    found = generate("gpt", seq_len=[len(row) for row in ROWS], attention_mask=causal, **GREEDY)
    assert found == [native(tiny.shared("gpt"), row, **GREEDY)[0] for row in ROWS]


def test_right_padding_that_sees_itself_is_no_token():
    real = pad([[1] * len(row) for row in ROWS], value=0)
    mask = np.maximum(np.tril(np.ones_like(real[:, :, None]) * real[:, None]), np.eye(len(real[0])))
    found = generate("gpt", attention_mask=mask, **GREEDY)
    assert found == [native(tiny.shared("gpt"), row, **GREEDY)[0] for row in ROWS]


def test_right_padding_that_sees_only_the_context_costs_no_token():
    batch = inputs(tiny.shared("unimo"), ROWS, "right")
    mask = batch["attention_mask"].numpy()
    for own, row in zip(mask, ROWS):
        own[0, len(row) :, : len(row) - 1] = 0
    assert generate("unimo", **batch | {"attention_mask": mask}, **GREEDY) == generate(
        "unimo", **GREEDY
    )


def test_penalties_do_not_see_padding():
    search = GREEDY | {"repetition_penalty": 5.0, "no_repeat_ngram_size": 1}
    filler = generate("gptj", **search)[2][0]
    batch = {"input_ids": pad(ROWS, value=filler), "seq_len": [len(row) for row in ROWS]}
    assert generate("gptj", **search, **batch) == generate("gptj", **search)


@pytest.mark.parametrize("name", ["bart", "mbart", "pegasus", "t5"])
def test_encoder_output_stands_in_for_input_ids(name):
    fast, model, ids = wrapper(name), tiny.shared(name), paddle.to_tensor(pad(ROWS))
    assert (fast.get_encoder(), fast.get_decoder()) == (model.get_encoder(), model.get_decoder())
    encoded = fast.get_encoder()(input_ids=ids, attention_mask=(ids != PAD).astype("int64"))
    expected = generate(name, **GREEDY)
    lengths = paddle.to_tensor([len(row) for row in ROWS])
    assert sequences(fast(encoder_output=encoded, seq_len=lengths, **GREEDY)) == expected
    assert (
        sequences(fast(paddle.where(ids == PAD, ids, ids * 0 + WORD), encoded, **GREEDY))
        == expected
    )
