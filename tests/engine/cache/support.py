"""Engines of the tiny models with the cache's settings."""

from dataclasses import replace
from functools import cache

import numpy as np

from fast_generation.engine import Engine
from tests.engine.precision.models import model
from tests.support.reference_model import VOCABULARY

CACHE_PRECISIONS = ("float32", "bfloat16", "float16", "int8")


@cache
def _packed(name, precision):
    return model(name).pack(precision)


def new_engine(name="rotary", precision="float32", threads=1, **settings):
    return Engine(replace(_packed(name, precision), **settings), threads)


def tokens(count, seed=0):
    return np.random.default_rng(seed).integers(8, VOCABULARY, size=count).tolist()
