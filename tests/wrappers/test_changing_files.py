"""A file that is truncated while Paddle copies its weights gives an error, and no SIGBUS."""

import numpy as np
import paddle
import pytest

import fast_generation as fg
from fast_generation.models import assembly
from fast_generation.wrappers import transformer
from tests.checkpoints.test_changing_files import (
    CHANGED,
    in_a_child,
    truncate_before,
    with_leases,  # noqa: F401
)
from tests.support import tiny_folder, tiny_paddle

pytestmark = pytest.mark.usefixtures("with_leases")


@pytest.mark.parametrize(("module", "reader"), [(assembly, "is_finite"), (np, "require")])
def test_load_paddle(tmp_path, module, reader):
    path = tiny_folder.save(tmp_path) / "model.safetensors"

    def check():
        truncate_before(module, reader, path)
        with pytest.raises(OSError, match=f"{path} {CHANGED}"):
            fg.load_paddle(tmp_path)

    in_a_child(check)


def test_the_translation_transformers_load(tmp_path):
    path = tmp_path / "transformer.pdparams"
    paddle.save(tiny_paddle.shared("transformer").state_dict(), str(path))
    fast = fg.FasterTransformer(**tiny_paddle.TRANSFORMER_ARGUMENTS)

    def check():
        truncate_before(transformer, "load_state", path)
        with pytest.raises(OSError, match=f"{path} {CHANGED}"):
            fast.load(path)

    in_a_child(check)
