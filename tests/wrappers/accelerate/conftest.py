import sys

import pytest
from paddlenlp.generation import GenerationMixin
from paddlenlp.taskflow.task import Task

import fast_generation as fg
from fast_generation.wrappers.paddle_op import FusedModel


@pytest.fixture
def engine_calls(monkeypatch):
    """The options of each call that reached the op."""
    calls, forward = [], FusedModel.forward

    def recording(self, options, *arguments, **inputs):
        results = forward(self, options, *arguments, **inputs)
        calls.append(options)
        return results

    monkeypatch.setattr(FusedModel, "forward", recording)
    return calls


def _ops_modules():
    return [name for name in sys.modules if name.startswith("paddlenlp.ops")]


@pytest.fixture
def patch(monkeypatch):
    """`patch_paddlenlp`, undone after the test."""
    monkeypatch.setattr(GenerationMixin, "generate", GenerationMixin.generate)
    for task in Task.__subclasses__():
        if "_run_model" in vars(task):
            monkeypatch.setattr(task, "_run_model", task._run_model)
    before = {name: dict(vars(sys.modules[name])) for name in _ops_modules()}
    yield fg.patch_paddlenlp
    for name in _ops_modules():
        if name in before:
            vars(sys.modules[name]).clear()
            vars(sys.modules[name]).update(before[name])
        else:
            del sys.modules[name]
