"""Wraps the tiny models, pads their inputs, and asks PaddleNLP itself for the expected answer."""

import functools

import numpy as np
import paddle

import fast_generation as fg
from tests.support import tiny_paddle as tiny
from tests.support.tiny_paddle import EOS, PAD

CLASSES = {
    "gpt": "FasterGPT",
    "opt": "FasterOPT",
    "gptj": "FasterGPTJ",
    "codegen": "FasterCodeGen",
    "bart": "FasterBART",
    "mbart": "FasterMBART",
    "pegasus": "FasterPegasus",
    "t5": "FasterT5",
    "unimo": "FasterUNIMOText",
    "miro": "FasterMIRO",
    "unified": "FasterUnifiedTransformer",
}
FAMILIES = list(CLASSES)
KINDS = ["gpt", "bart", "t5", "unimo"]
GREEDY = {"decode_strategy": "greedy_search", "max_length": 10}
BEAM = {"decode_strategy": "beam_search", "num_beams": 3, "max_length": 10}
SAMPLE = {"decode_strategy": "sampling", "top_k": 0, "max_length": 10}
ROWS = tiny.prompts()


def wrap(name, model=None, **keywords):
    wrapper_class = getattr(fg, CLASSES[tiny.family(name)])
    return wrapper_class(tiny.shared(name) if model is None else model, **keywords)


@functools.cache
def wrapper(name):
    return wrap(name)


def pad(rows, side="right", value=PAD):
    width = max(map(len, rows))
    fills = [[value] * (width - len(row)) for row in rows]
    return np.array([r + f if side == "right" else f + r for r, f in zip(rows, fills)])


def is_prefix_lm(model):
    return hasattr(model.config, "mask_token_id")


def inputs(model, rows, side=None, filler=PAD):
    """The keywords of a padded batch. Only a prefix LM's has a mask."""
    side = side or ("left" if is_prefix_lm(model) else "right")
    batch = {"input_ids": pad(rows, side, filler)}
    if is_prefix_lm(model):
        alone = [tiny.prefix_inputs(model, row) for row in rows]
        for key in alone[0].keys() - {"attention_mask"}:
            batch[key] = pad([one[key].tolist()[0] for one in alone], side, 0)
        width = batch["input_ids"].shape[1]
        batch["attention_mask"] = np.full((len(rows), 1, width, width), -1e9, np.float32)
        for mask, row, one in zip(batch["attention_mask"], rows, alone):
            real = slice(len(row)) if side == "right" else slice(-len(row), None)
            mask[0, real, real] = one["attention_mask"].numpy()
    return {key: paddle.to_tensor(value) for key, value in batch.items()}


def until_end(ids, end=EOS):
    ids = list(ids)
    return ids[: ids.index(end) + 1] if end in ids else ids


def sequences(ids, end=EOS):
    """Time-major ids as lists, [row] or [row][slot], each cut after its end token."""
    ids = np.moveaxis(np.array(ids[0] if isinstance(ids, tuple) else ids), 0, -1).tolist()
    if ids and isinstance(ids[0][0], list):
        return [[until_end(slot, end) for slot in row] for row in ids]
    return [until_end(row, end) for row in ids]


def generate(name, rows=ROWS, **keywords):
    """The shared wrapper's sequences for a padded batch."""
    return sequences(wrapper(name)(**inputs(tiny.shared(name), rows) | keywords))


def native(model, row, max_length, **keywords):
    """The sequences of the model's own `generate` for one unpadded row."""
    batch = inputs(model, [row]) | keywords
    batch.setdefault("attention_mask", paddle.ones_like(batch["input_ids"]))
    ids, _ = model.generate(**batch, max_new_tokens=max_length, max_length=0)
    return [until_end(one, model.config.eos_token_id) for one in ids.tolist()]


def next_logits(model, row):
    """For the NumPy search: the model's own logits after a prompt or start token and new tokens."""

    @functools.cache
    def compute(tokens):
        if not hasattr(model, "config") or model.config.is_encoder_decoder:
            return tiny.logits(model, row, list(tokens))[-1]
        if not is_prefix_lm(model):
            return tiny.logits(model, list(tokens))[-1]
        count = len(tokens)
        sees = np.tril(np.ones((count, count), bool))
        sees[:, : len(row) - 1] = True
        batch = {
            key: paddle.to_tensor(np.pad(value.numpy(), [(0, 0), (0, count - len(row))], "edge"))
            for key, value in tiny.prefix_inputs(model, row).items()
            if key in ("token_type_ids", "role_ids")
        }
        batch["position_ids"] = paddle.arange(count).unsqueeze(0)
        batch["attention_mask"] = paddle.to_tensor(np.where(sees, 0, -1e9), "float32")[None, None]
        output = model(paddle.to_tensor([tokens]), **batch)
        return (output[0] if isinstance(output, tuple) else output).numpy()[0, -1]

    return lambda tokens: compute(tuple(tokens))


def problem(name, row, **options):
    """The arguments of the NumPy search for one row of a shared model."""
    model, config = tiny.shared(name), tiny.shared(name).config
    banned = {"unimo": (tiny.UNK, tiny.BOS, PAD), "unified": (tiny.UNK, tiny.BOS, tiny.MASK)}
    return {
        "next_logits": next_logits(model, row),
        "prompt": [config.decoder_start_token_id] if config.is_encoder_decoder else row,
        "masked_tokens": banned.get(tiny.family(name).replace("miro", "unimo"), ()),
        "eos_token_id": [EOS],
        "forced_eos_token_id": config.forced_eos_token_id,
    } | options
