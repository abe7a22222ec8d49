"""Runs beside transformers: saves tiny random checkpoints, and reports what each computes."""
# ruff: noqa: F821

import json
from pathlib import Path

import torch
import transformers
from transformers.models.t5.modeling_t5 import T5Attention


def randomize(model):
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if name == "final_logits_bias" or (tensor.requires_grad and tensor.ndim == 1):
            is_scale = not name.endswith("bias")
            signs = torch.randn_like(tensor).sign()
            tensor.copy_(torch.randn_like(tensor) * 0.2 + is_scale * signs)
        elif tensor.requires_grad:
            tensor.copy_(torch.randn_like(tensor) * (0.1 if name.endswith(".q.weight") else 0.25))


def save(model, folder, case):
    model.to(getattr(torch, case.get("dtype", "float32")))
    model.save_pretrained(folder, max_shard_size=case.get("shard", "1GB"))
    if "zip" in case:
        (folder / "model.safetensors").unlink()
        path = folder / "pytorch_model.bin"
        torch.save(model.state_dict(), path, _use_new_zipfile_serialization=case["zip"])
    if "rewrite" in case:  # as older versions of transformers wrote it
        config = json.loads((folder / "config.json").read_text()) | case["rewrite"]
        kept = {key: value for key, value in config.items() if value is not None}
        (folder / "config.json").write_text(json.dumps(kept))


def run(name, case):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name.partition("-")[0], **case["config"])
    seq2seq = config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    randomize(model)
    if case.get("own_head"):
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.25)
    folder = Path(request["folder"], name)
    save(model, folder, case)

    model = auto.from_pretrained(folder, dtype=torch.float32).eval()
    extra = {"decoder_input_ids": torch.tensor([request["target"]])} if seq2seq else {}
    result = {"logits": model(torch.tensor([request["row"]]), **extra).logits[0].tolist()}
    for beams in (1, 3):
        outputs = result[str(beams)] = []
        for prompt in request["prompts"]:
            ids = model.generate(torch.tensor([prompt]), num_beams=beams, max_new_tokens=12)
            outputs.append(ids[0, 1 if seq2seq else len(prompt) :].tolist())
    return result


with torch.no_grad():
    response = {name: run(name, case) for name, case in request["cases"].items()}
response["buckets"] = [
    T5Attention._relative_position_bucket(torch.arange(-far, far + 1), both, count, far).tolist()
    for count, far, both in request["buckets"]
]
