"""The NumPy models with more architecture switches, packed in any precision."""

from dataclasses import replace
from functools import cache

import numpy as np

from fast_generation.engine import Engine
from fast_generation.engine.packing import Packer
from tests.support.reference_checks import engine_options
from tests.support.reference_model import SPECIAL_SPECS, SPECS, VOCABULARY, TinyModel

PRECISIONS = ("float32", "bfloat16", "float16", "int8", "int4")
FLOATS = PRECISIONS[:3]
SWITCHES = ("tied", "projected", "transformed")
SCREENED_VOCABULARY = 1100


class Model(TinyModel):
    """`tied` shares the embedding; `projected` narrows it as OPT does; `transformed` is UNIMO's."""

    def __init__(self, name, vocabulary=VOCABULARY, hidden=27, ffn=45):
        spec = (SPECS | SPECIAL_SPECS).get(name, SPECS["decoder"])
        super().__init__(
            replace(
                spec,
                hidden_size=hidden,
                embedding_size=hidden,
                decoder=replace(spec.decoder, vocab_size=vocabulary, ffn_size=ffn),
                encoder=spec.encoder and replace(spec.encoder, ffn_size=ffn),
            )
        )
        self.name, self.weights, self._stored = name, self._weights, {}
        if name == "tied":
            self.weights["head.weight"] = self.weights["decoder.embedding"]
        elif name == "transformed":
            self.spec = replace(self.spec, head_activation="relu")
            self._add_linear("head.transform", hidden, hidden)
            self._add_norm("head.norm", self.spec.decoder)
        elif name == "projected":
            self.spec = replace(self.spec, embedding_size=19)
            self._add_linear("head.transform", hidden, 19)
            self._add(None, "head.weight", (19, vocabulary), 0.35)
            projection = self._add(None, "decoder.project_in.weight", (19, hidden), 0.25)
            narrow = self._stored["decoder.embedding"] = self.weights["decoder.embedding"][:19]
            self.weights["decoder.embedding"] = projection.T @ narrow

    def _linear(self, name, x):
        if name == "head" and "head.transform.weight" in self._weights:
            x = super()._linear("head.transform", x)
            if self.spec.head_activation:
                x = self._norm("head.norm", self.spec.decoder, np.maximum(x, 0))
        return super()._linear(name, x)

    def pack(self, precision):
        return self.pack_with(Packer(precision))

    def pack_with(self, packer):
        weights = self.weights | self._stored
        last_norm = "head.norm" if "head.norm.weight" in weights else "decoder.final_norm"
        gain = weights.get(f"{last_norm}.weight")
        for name, values in weights.items():
            gate = weights.get(name.replace(".up.weight", ".gate.weight"))
            if name == "head.weight" and self.name == "tied":
                packer.tie(name, "decoder.embedding")
            elif name.endswith(".up.weight") and gate is not None:
                packer.gated_linear(name.removesuffix(".weight"), gate, values)
            elif values.ndim == 1 or name.endswith(("positions", "relative_bias")):
                packer.table(name, values)
            elif not name.endswith(".gate.weight"):
                packer.matrix(name, values, gain)
        return packer.finish(self.spec)


model = cache(Model)


@cache
def engine(name, precision="float32", vocabulary=VOCABULARY):
    return Engine(replace(model(name, vocabulary).pack(precision), prefix_cache=0), 1)


def forward(engine, item, **options):
    """Logits [length, vocabulary]."""
    with engine.submit([item], engine_options(engine, {"task": "forward"} | options)) as job:
        job.wait()
        return job.take_values(0).reshape(-1, engine.model.spec.decoder.vocab_size)


def counting_passes(engine, work):
    """What `work()` returns, the passes of the real weights, and the tokens in them."""
    before, result, after = engine.info(), work(), engine.info()
    return result, *(after[key] - before[key] for key in ("passes", "tokens_computed"))
