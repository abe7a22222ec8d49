"""From tuning to serving: trains a LoRA adapter in PaddleNLP, and deploys it in each way."""

import json
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import paddle
from paddlenlp.peft import LoRAConfig, LoRAModel

import fast_generation as fg

BASE, PROMPT = "distilbert/distilgpt2", "The capital of Atlantis is"
stock = fg.load(BASE)
print("stock: ", stock.generate(PROMPT, max_new_tokens=5)[0].text)

# Train. `target_modules` are patterns of the PaddleNLP model's own names.
paddle.seed(0)
config = LoRAConfig(target_modules=[".*v_proj", ".*linear2"], r=4, base_model_name_or_path=BASE)
model = LoRAModel(fg.load_paddle(BASE), config)
trainable = [parameter for parameter in model.parameters() if not parameter.stop_gradient]
optimizer = paddle.optimizer.Adam(0.005, parameters=trainable)
ids = paddle.to_tensor([stock.tokenize(PROMPT + " Poseidonia, of course.")])
for _ in range(12):
    paddle.nn.functional.cross_entropy(model(ids[:, :-1]), ids[:, 1:]).backward()
    optimizer.step()
    optimizer.clear_grad()
model.eval()

# The live model runs on the engine as it is, with no need to merge.
tuned, _ = fg.accelerate(model).generate(
    paddle.to_tensor([stock.tokenize(PROMPT)]), max_new_tokens=5, use_fast=True
)
print("live:  ", expected := stock.detokenize(tuned[0].tolist()))

with tempfile.TemporaryDirectory() as scratch:
    adapter, export = Path(scratch, "adapter"), Path(scratch, "export")
    model.save_pretrained(str(adapter))
    print("saved: ", fg.load(adapter).generate(PROMPT, max_new_tokens=5)[0].text)

    # An export holds the merged weights, so a server needs neither the base nor the adapter.
    fg.export_model(BASE, export, adapter=adapter, max_new_tokens=5)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "fast_generation", "serve", str(export), "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            while server.poll() is None and socket.socket().connect_ex(("127.0.0.1", port)):
                time.sleep(0.2)
            request = urllib.request.Request(
                f"http://127.0.0.1:{port}/v1/completions",
                json.dumps({"prompt": PROMPT, "temperature": 0}).encode(),
                {"Content-Type": "application/json"},
            )
            with urllib.request.urlopen(request) as reply:
                print("served:", served := json.load(reply)["choices"][0]["text"])
        finally:
            server.terminate()
assert served == expected
