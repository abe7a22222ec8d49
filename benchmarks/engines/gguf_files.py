"""Writes GPT-2 or Llama as GGUF, without a tokenizer, and has llama.cpp quantise it."""

from __future__ import annotations

import ctypes
import json
import sys
import tempfile
from pathlib import Path

import gguf
import llama_cpp
import numpy as np
import safetensors
from numpy.typing import NDArray

Tensors = dict[str, NDArray[np.float32]]


def _read(path: Path) -> Tensors:
    tensors, unread = {}, safetensors.deserialize(path.read_bytes())
    while unread:  # each is freed once it is widened, or a large model would not fit in memory
        name, stored = unread.pop(0)
        bits = np.frombuffer(stored["data"], {"F32": np.uint32, "BF16": np.uint16}[stored["dtype"]])
        wide = bits.astype(np.uint32)
        wide <<= 32 - 8 * bits.itemsize
        tensors[name] = wide.view(np.float32).reshape(stored["shape"])
    return tensors


def _gpt2(writer: gguf.GGUFWriter, config: dict[str, int], tensors: Tensors) -> Tensors:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    # The layers' matrices are stored [inputs, outputs], and `attn.bias` is the causal mask.
    return {
        name: tensor.T if name.startswith("h.") else tensor
        for name, tensor in tensors.items()
        if not name.endswith(".attn.bias")
    }


def _llama(writer: gguf.GGUFWriter, config: dict[str, int], tensors: Tensors) -> Tensors:
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    # transformers rotates the two halves of a head together; llama.cpp, neighbouring channels.
    for name, tensor in tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = tensor.reshape(-1, 2, head_size // 2, tensor.shape[1])
            tensors[name] = halves.swapaxes(1, 2).reshape(tensor.shape)
    return tensors


_FAMILIES = {"gpt2": (gguf.MODEL_ARCH.GPT2, _gpt2), "llama": (gguf.MODEL_ARCH.LLAMA, _llama)}


def _write_float32(config_file: Path, weights_file: Path, target: Path) -> None:
    config = json.loads(config_file.read_text())
    architecture, describe = _FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(target, config["model_type"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    tensors = describe(writer, config, _read(weights_file))
    names = gguf.get_tensor_name_map(architecture, len(tensors))  # any bound on the layers will do
    for name, tensor in tensors.items():
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), np.ascontiguousarray(tensor))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def convert(config_file: Path, weights_file: Path, kind: str, target: Path) -> None:
    """Converts a model with `llama-quantize`'s defaults, which keep Q4_0's head in 6 or 8 bits."""
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        wide, narrow = Path(folder, "wide.gguf"), Path(folder, "narrow.gguf")
        _write_float32(config_file, weights_file, wide)
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
        if llama_cpp.llama_model_quantize(bytes(wide), bytes(narrow), ctypes.byref(settings)):
            raise RuntimeError(f"llama.cpp could not quantise {weights_file} to {kind}")
        narrow.rename(target)


if __name__ == "__main__":
    convert(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
