"""A tiny random GPT-2 that reads bytes, saved without Paddle or PyTorch."""

import io
import json
import pickle
import resource
import subprocess
import sys
import zipfile

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

COMMAND = [sys.executable, "-m", "fast_generation"]
HIDDEN, POSITIONS, END = 16, 128, 256
CONFIG = {
    "model_type": "gpt2",
    "n_embd": HIDDEN,
    "n_head": 2,
    "n_layer": 2,
    "n_inner": 24,
    "n_positions": POSITIONS,
    "vocab_size": END + 1,
    "eos_token_id": END,
}


def weights():
    shapes = {"wte.weight": (END + 1, HIDDEN), "wpe.weight": (POSITIONS, HIDDEN)}
    layer = {
        "ln_1": (HIDDEN,),
        "attn.c_attn": (HIDDEN, 3 * HIDDEN),
        "attn.c_proj": (HIDDEN, HIDDEN),
        "ln_2": (HIDDEN,),
        "mlp.c_fc": (HIDDEN, 24),
        "mlp.c_proj": (24, HIDDEN),
    }
    modules = {f"h.{i}.{name}": shape for i in range(2) for name, shape in layer.items()}
    for name, shape in (modules | {"ln_f": (HIDDEN,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    return {key: random.standard_normal(shape, np.float32) / 2 for key, shape in shapes.items()}


def vocabulary():
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    return {token: index for index, token in enumerate(tokens)}


def save(folder, tensors=None, **config):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    save_file(weights() if tensors is None else tensors, folder / "model.safetensors")
    tokenizer = Tokenizer(models.BPE(vocabulary(), []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def save_sharded(folder, tensors):
    """In place of the folder's model.safetensors. Gives the index's weight map."""
    (folder / "model.safetensors").unlink()
    files = {key: f"model-{1 + index % 2}.safetensors" for index, key in enumerate(tensors)}
    for name in set(files.values()):
        save_file({key: tensors[key] for key in files if files[key] == name}, folder / name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return files


def torch_bytes(tensors, *, archive=True, byteorder=b"little", parameters=False):
    """float32 tensors as `torch.save` lays them out, in its zip form or its older one."""

    def plain(value):
        return pickle.dumps(value, 2)[2:-1]

    def call(name, arguments):
        return b"ctorch._utils\n" + name + b"\n(" + arguments + b"tR"

    items = b""
    for index, (key, values) in enumerate(tensors.items()):
        storage = b"(" + plain("storage") + b"ctorch\nFloatStorage\n" + plain(str(index)) + b"tQ"
        steps = tuple(stride // 4 for stride in values.strides)
        tensor = call(
            b"_rebuild_tensor_v2", storage + plain(0) + plain(values.shape) + plain(steps)
        )
        items += plain(key) + (call(b"_rebuild_parameter", tensor) if parameters else tensor)
    state = b"\x80\x02}(" + items + b"u."
    storages = {str(index): values for index, values in enumerate(tensors.values())}
    if not archive:
        data = (v.size.to_bytes(8, "little") + v.tobytes() for v in storages.values())
        return pickle.dumps(0, 2) * 3 + state + pickle.dumps(list(storages), 2) + b"".join(data)
    members = {"data.pkl": state, "byteorder": byteorder}
    members |= {f"data/{key}": values.tobytes() for key, values in storages.items()}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as zipped:
        for name, content in members.items():
            zipped.writestr(zipfile.ZipInfo(f"archive/{name}"), content)
    return file.getvalue()


def run_limited(words, kind=resource.RLIMIT_AS, limit=4 * 2**30, **settings):
    """The command in a process of its own, by default with 4 GB of memory."""
    settings = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings
    return subprocess.run(
        [*COMMAND, *map(str, words)],
        preexec_fn=lambda: resource.setrlimit(kind, (limit, limit)),
        encoding="utf-8",
        timeout=300,
        **settings,
    )
