"""Generators of tiny models, and fresh processes to try them in."""

import functools
import resource
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from fast_generation.checkpoints import open_checkpoint
from fast_generation.engine import Engine
from fast_generation.generator import Generator
from fast_generation.options.defaults import read_defaults
from fast_generation.runtime.prompt_encoder import PromptEncoder
from fast_generation.text import read_tokenizer
from tests.support.reference_model import SPECS, START_TOKEN, VOCABULARY, TinyModel


@functools.cache
def tokenizer(name="distilbert/distilgpt2"):
    checkpoint = open_checkpoint(name)
    return read_tokenizer(checkpoint.folder, checkpoint.library, checkpoint.family)


def tiny_generator(name="decoder", *, text=False):
    """With `text`, it has GPT-2's vocabulary."""
    spec, size = SPECS[name], 50257 if text else VOCABULARY
    stacks = {side: getattr(spec, side) for side in ("encoder", "decoder")}
    stacks = {side: stack and replace(stack, vocab_size=size) for side, stack in stacks.items()}
    model = TinyModel(replace(spec, **stacks)).packed
    settings = {"decoder_start_token_id": START_TOKEN}
    return Generator(
        Engine(model, 2, "auto"),
        PromptEncoder(model.spec, tokenizer() if text else None, dialogue=False),
        read_defaults("transformers", settings, model.spec.encoder is not None),
    )


def in_new_process(script):
    """Runs a script that must end well, and returns what it wrote to stderr."""
    process = subprocess.run(
        [sys.executable, "-c", "from tests.runtime.support import *\n" + textwrap.dedent(script)],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stderr


def status_bytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))


@contextmanager
def room_for(megabytes):
    """Lets the process take only so much more."""
    before = resource.getrlimit(resource.RLIMIT_DATA)
    cap = status_bytes("VmData") + int(megabytes * 2**20)
    resource.setrlimit(resource.RLIMIT_DATA, (cap, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)
