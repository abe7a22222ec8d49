"""Saves each tiny model with what its own library computes, for `check_families.py`.

That runs under AddressSanitizer, where Paddle and torch do not. Usage: python -m ... FILE
"""

import pickle
import sys
import tempfile
from pathlib import Path

import paddle

from fast_generation.checkpoints import open_checkpoint
from fast_generation.models import pack
from tests.models import test_transformers_parity as hugging_face
from tests.models.test_paddlenlp_parity import _inputs
from tests.support import peers
from tests.support import tiny_paddle as tiny

NEW_TOKENS = 6


def paddle_case(name):
    model = tiny.shared(name)
    packed = pack(open_checkpoint(model))
    row, target, prompt = tiny.prompts((40, 5, 6))
    target = [tiny.BOS, *target] if packed.spec.encoder else None
    case = {
        "packed": packed,
        "scored": (row, target, _inputs(name, model, row)[1]),
        "first_word": tiny.FIRST_WORD if name in tiny.PREFIX_LMS else 0,
        "logits": tiny.logits(model, row, target),
        "searches": [],
    }
    if name in tiny.TRANSFORMERS:  # which have no `generate`
        return case
    native, fields = _inputs(name, model, prompt)
    ids, _ = model.generate(paddle.to_tensor([prompt]), max_new_tokens=NEW_TOKENS, **native)
    options = {"task": "greedy", "max_new_tokens": NEW_TOKENS, "eos_token_id": [tiny.EOS]}
    for key in ("decoder_start_token_id", "forced_eos_token_id"):
        options[key] = getattr(model.config, key)
    return case | {"searches": [(prompt, fields, options, ids.tolist()[0])]}


def hugging_face_cases():
    """The families that PaddleNLP lacks."""
    names = (
        "marian",
        "m2m_100",
        "qwen3-all",
        "ernie4_5-biased",
        "gemma3_text-all",
        "phi3-long",
        "glm4",
    )
    row, target = tiny.prompts((40, 5))
    request = {"row": row, "target": target, "prompts": [], "buckets": []}
    with tempfile.TemporaryDirectory() as folder:
        request |= {"cases": {name: hugging_face.CASES[name] for name in names}, "folder": folder}
        answers = peers.run(Path(hugging_face.__file__).with_name("peer_checkpoints.py"), request)
        packed = {name: pack(open_checkpoint(Path(folder, name))) for name in names}
    return {
        name: {
            "packed": model,
            "scored": (row, target if model.spec.encoder else None, {}),
            "first_word": 0,
            "logits": answers[name]["logits"],
            "searches": [],
        }
        for name, model in packed.items()
    }


if __name__ == "__main__":
    cases = {name: paddle_case(name) for name in tiny.names()} | hugging_face_cases()
    Path(sys.argv[1]).write_bytes(pickle.dumps(cases))
