"""Runs beside PEFT: trains and saves an adapter for each case, and reports what it generates."""
# ruff: noqa: F821

from pathlib import Path

import peft
import torch
import transformers

prompts = torch.tensor(request["prompts"])


def generated(model):
    """Row by row, so that no row is padded."""
    seq2seq, limit = model.config.is_encoder_decoder, request["new_tokens"]
    rows = (model.generate(input_ids=row[None], max_new_tokens=limit)[0] for row in prompts)
    return [row[1 if seq2seq else prompts.shape[1] :].tolist() for row in rows]


def run(name, case):
    torch.manual_seed(0)
    folder = Path(request["folder"], name)
    config = transformers.AutoConfig.for_model(name.partition("-")[0], **case["config"])
    seq2seq = config.is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    model = auto.from_config(config)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.2
    model.save_pretrained(folder / "base")

    def base():
        model = auto.from_pretrained(folder / "base")
        if size := case.get("resized"):
            model.resize_token_embeddings(size)
        return model

    stock = generated(auto.from_pretrained(folder / "base"))
    model = peft.get_peft_model(base(), peft.LoraConfig(r=3, lora_alpha=5, **case["lora"]))
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], 0.03)
    for _ in range(4):
        model(input_ids=prompts, labels=prompts % 7 + 20).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder / "adapter", safe_serialization=not case.get("pickled"))
    model = peft.PeftModel.from_pretrained(base(), folder / "adapter").eval()
    with torch.no_grad():
        extra = {"decoder_input_ids": prompts[1:2]} if seq2seq else {}
        logits = model(input_ids=prompts[:1], **extra).logits[0].tolist()
    return {"stock": stock, "tuned": generated(model), "logits": logits}


response = {name: run(name, case) for name, case in request["cases"].items()}
