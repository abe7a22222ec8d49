"""The C++ engine as Python objects: token ids in, token ids out."""

from fast_generation.engine.binding import Continuation, Engine, Input, Job, Output, TopLogProbs

__all__ = ["Continuation", "Engine", "Input", "Job", "Output", "TopLogProbs"]
