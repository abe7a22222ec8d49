"""The Paddle custom op: finding or compiling its library, and calling it on a packed model."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import fcntl
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import uuid
import weakref
import zlib  # noqa: F401  Paddle 2.6 exports its own zlib, and crashes unless Python's came first.
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import paddle
from paddle.base import core
from paddle.base.data_feeder import convert_dtype
from paddle.base.dygraph.base import _convert_into_variable, in_to_static_mode
from paddle.base.layer_helper import LayerHelper
from paddle.utils.cpp_extension import load_op_meta_info_and_register_op

from fast_generation.engine import library as engine_library
from fast_generation.engine.binding import Job, check_draft, thread_count
from fast_generation.engine.devices import choose_device, usable_gpus
from fast_generation.engine.padded import submit_batch
from fast_generation.errors import InvalidTypeError, InvalidValueError, OptionName
from fast_generation.spec import PackedModel

Tensor = Any  # eager, or a value of a static graph
TENSOR_TYPES = (paddle.Tensor, paddle.static.Variable, paddle.pir.Value)

_OP = "fast_generation"
_INPUTS = {
    "input_ids": "InputIds",
    "seq_len": "SeqLen",
    "attention_mask": "AttentionMask",
    "position_ids": "PositionIds",
    "token_type_ids": "TokenTypeIds",
    "role_ids": "RoleIds",
    "prefix": "Prefix",
    "encoder_output": "EncoderOutput",
    "seed": "Seed",
}
_SOURCES = engine_library.DIRECTORY / "src"


@functools.cache
def load_op() -> Path:
    """Registers the op with Paddle, and returns the path of its library.

    Call it before `paddle.jit.load` or `create_predictor` reads a graph that holds the op.
    """
    engine_library.load()  # first, so that the op's reference to it resolves
    if paddle.is_compiled_with_cuda():
        usable_gpus()  # which also finds cuBLAS, for a graph that comes to run on one
    library = engine_library.DIRECTORY / f"paddle_op-{paddle.__version__}.so"
    # Paddle has no stable ABI, and its development builds all call themselves 0.0.0.
    if not library.exists() or paddle.__version__ == "0.0.0":
        library = _compile_once()
    load_op_meta_info_and_register_op(str(library))
    return library


def _compile_once() -> Path:
    """Returns the op's library for the installed Paddle. It is compiled once and then cached."""
    build = f"{paddle.version.commit} {paddle.version.cuda()} {os.uname().machine}"
    digest = hashlib.sha256(build.encode())
    for source in sorted(_SOURCES.iterdir()):
        digest.update(source.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fast_generation"
    library = cache / f"paddle_op-{paddle.__version__}-{digest.hexdigest()[:16]}.so"
    if not library.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with library.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():  # another process may have held the lock
                unfinished = library.with_suffix(".part")
                _compile(unfinished)
                unfinished.replace(library)
    return library


def _compile(output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "g++")
    if not shutil.which(compiler[0]):
        raise RuntimeError(
            f"the op must be compiled once for Paddle {paddle.__version__}, but there is no C++ "
            f"compiler {compiler[0]!r}: install g++, name another compiler in CXX, or use the "
            "Paddle that `pip install 'fast-generation[cpu]'` brings"
        )
    root = Path(paddle.__file__).parent
    command = [
        *compiler,
        *("-std=c++17", "-shared", "-fPIC", "-DPADDLE_NO_PYTHON"),
        *(f"-I{root / 'include'}", f"-I{_SOURCES}", str(_SOURCES / "op.cc")),
        *(f"-L{root / 'base'}", f"-L{engine_library.DIRECTORY}"),
        *("-Wl,--no-as-needed", "-l:libpaddle.so", "-lfast_generation", "-ldl"),
        "-Wl,-z,now",  # a missing symbol fails the load, not the first call
        *("-o", str(output)),
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RuntimeError(
            f"compiling the op for Paddle {paddle.__version__} failed:\n"
            f"{shlex.join(command)}\n{result.stderr}"
        )


def as_tensor(name: str, value: object) -> Tensor:
    """Converts an array or a nested list of numbers to a tensor. Tensors and None pass through."""
    if value is None or isinstance(value, TENSOR_TYPES):
        return value
    problem = f" is {value!r:.80}; it must be a tensor, or a rectangular array of numbers"
    try:
        array = np.asarray(value)
    except ValueError:
        raise InvalidValueError(OptionName(name), problem) from None
    if array.dtype.kind not in "bif":
        raise InvalidTypeError(OptionName(name), problem)
    return paddle.to_tensor(array)


def draw_seed(source: Tensor) -> Tensor:
    """Draws a seed that follows `paddle.seed`. In a graph it is drawn anew for each `source`."""
    # Paddle 2's predictor folds a draw into a constant unless it depends on an input.
    shape = [2] if paddle.in_dynamic_mode() else paddle.shape(source)[:1] * 0 + 2
    # Row i uses seed + i. Two draws make it unlikely that any rows of two calls share a seed.
    halves = paddle.randint(0, 2**31 - 1, shape, dtype="int64")
    return halves[:1] * 2**31 + halves[1:]


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Hides a function from both of `to_static`'s translators, which can fail on plain Python."""

    def call(*arguments: Any) -> Any:
        translator = core.set_eval_frame(None)
        try:
            return function(*arguments)
        finally:
            core.set_eval_frame(translator)

    paddle.jit.not_to_static(call)
    return call


def gpu_of(layer: paddle.nn.Layer) -> int | None:
    """Returns the index of the GPU that holds the layer, if the engine can use that GPU."""
    places = (parameter.place for parameter in layer.parameters() if parameter._is_initialized())
    place = next(places, None)
    return place.gpu_device_id() if place and place.is_gpu_place() and usable_gpus() else None


class _Snapshot(NamedTuple):
    weights: list[Tensor]
    spec_json: str
    name: str


class FusedModel(paddle.nn.Layer):
    """A packed model as Paddle tensors. On the CPU they share its memory, so it exists once.

    Keep it as a sublayer: `paddle.jit.save` then finds the weights, and `state_dict` skips them.
    """

    def __init__(
        self,
        packed: PackedModel,
        threads: int | None = None,
        draft: str | None = "auto",
        gpu: int | None = None,
    ) -> None:
        super().__init__()
        self.draft = check_draft(draft, packed.precision)
        self._threads = thread_count(threads)
        load_op()
        self._snapshot = _Snapshot([], "", "")
        self.replace(packed, gpu)

    def replace(self, packed: PackedModel, gpu: int | None = None) -> None:
        """Switches to other weights. Running calls finish on the old ones."""
        weights = [
            paddle.Tensor(value=buffer, place=paddle.CPUPlace(), zero_copy=True, persistable=True)
            for buffer in packed.buffers
        ]
        owner: object = packed.buffers[0]
        if gpu is not None:
            choose_device(f"cuda:{gpu}", self.draft)
            weights = [weight._copy_to(paddle.CUDAPlace(gpu), True) for weight in weights]
            owner = weights[0]
        # A traced graph keeps its snapshot's name, and later weights may come to the same address.
        forget = engine_library.load().fg_engine_forget
        weakref.finalize(owner, forget, weights[0].data_ptr()).atexit = False
        snapshot = _Snapshot(weights, packed.spec_json(), uuid.uuid4().hex)
        if snapshot.spec_json != self._snapshot.spec_json:
            self._buffers.clear()
        for index, weight in enumerate(weights):
            # Traced graphs hold on to these tensor objects, so they stay and their memory changes.
            if (name := f"weight_{index}") not in self._buffers:
                buffer = paddle.Tensor()
                buffer.name, buffer.persistable = f"{_OP}_{snapshot.name[:8]}_{index}", True
                self.register_buffer(name, buffer, persistable=False)
            weight._share_underline_tensor_to(self._buffers[name])
        self.spec, self.precision, self._snapshot = packed.spec, packed.precision, snapshot
        self._packed = dataclasses.replace(packed, buffers=[])
        self.vocab_size = packed.spec.decoder.vocab_size if packed.spec.decoder else 0

    def packed(self) -> PackedModel:
        """The model as it is now. Its buffers are Paddle's tensors, which NumPy can read."""
        return dataclasses.replace(self._packed, buffers=self._snapshot.weights)

    @contextlib.contextmanager
    def submit(
        self, options: Mapping[str, object], layout: Mapping[str, object], **inputs: Tensor
    ) -> Iterator[Job]:
        """Queues what `forward` would run, for a caller that reads the tokens as they come."""
        snapshot, first = self._snapshot, self._snapshot.weights[0].place
        device = f"cuda:{first.gpu_device_id()}" if first.is_gpu_place() else "cpu"
        arrays = [
            None if (x := inputs.get(name)) is None else as_tensor(name, x).numpy()
            for name in _INPUTS
        ]
        with submit_batch(
            engine_library.Placement(device.encode(), self._threads, None, snapshot.name.encode()),
            snapshot.spec_json,
            [(weight.data_ptr(), weight._numel()) for weight in snapshot.weights],
            {"draft": self.draft, **options, "weights_are_fixed": True},
            layout,
            arrays,
        ) as job:
            yield job

    @paddle.jit.not_to_static  # type: ignore[untyped-decorator]
    def forward(
        self, options: Mapping[str, object], layout: Mapping[str, object], **inputs: object
    ) -> tuple[Tensor, Tensor]:
        """Runs the op and returns `(ids, scores)`. `inputs` are named as in `_INPUTS`."""
        snapshot = self._snapshot
        tensors = dict.fromkeys(_INPUTS.values())
        tensors.update({_INPUTS[name]: as_tensor(name, value) for name, value in inputs.items()})
        if paddle.in_dynamic_mode():  # this layer's weights only ever change with their snapshot
            options = {**options, "weights_are_fixed": True}
        attributes = {
            "spec": snapshot.spec_json,
            "options": json.dumps({"draft": self.draft, **options}),
            "layout": json.dumps(dict(layout)),
            "snapshot": snapshot.name,
            "threads": self._threads,
        }
        if paddle.in_dynamic_mode():
            run = core.eager._run_custom_op
            given = map(_keep_if_empty, tensors.values())
            with engine_library.engine_errors():
                ids, scores = run(_OP, snapshot.weights, *given, *attributes.values())
            return ids, scores
        _check_attributes(attributes)
        buffers = self._buffers.values()
        weights = (
            [*map(_convert_into_variable, buffers)] if in_to_static_mode() else _declare(buffers)
        )
        tensors = {name: _convert_into_variable(tensor) for name, tensor in tensors.items()}
        return _append_op(weights, tensors, attributes)

    def _apply(self, *_: object, **__: object) -> None:
        """Keeps `Layer.to` from casting the packed bytes as if they were numbers."""

    def fill_scope(self, place: object) -> None:
        """Gives the weights to a program of `paddle.enable_static`, through the global scope."""
        scope = paddle.static.global_scope()
        for buffer in self._buffers.values():
            tensor = scope.var(buffer.name).get_tensor()
            tensor.set(buffer.numpy(), place)
            # The memory may be that of earlier weights, whose engine has copies derived from them.
            engine_library.load().fg_engine_forget(tensor._ptr())


def _keep_if_empty(tensor: Tensor) -> Tensor:
    """Backs an empty tensor with NumPy's memory, as Paddle drops an input that has none."""
    if tensor is None or 0 not in tensor.shape:
        return tensor
    empty = np.empty(tensor.shape, convert_dtype(tensor.dtype))
    return paddle.Tensor(value=empty, place=paddle.CPUPlace(), zero_copy=True)


def _check_attributes(attributes: Mapping[str, Any]) -> None:
    """Checks them early, as Paddle 3 aborts if the op refuses them while a graph is built."""
    ranks = (ctypes.byref(ctypes.c_int32()) for _ in range(2))
    texts = (attributes[name].encode() for name in ("options", "layout"))
    engine_library.call("fg_batch_ranks", *texts, *ranks)


def _declare(buffers: Iterable[Tensor]) -> list[Tensor]:
    """Declares the weights in the current static program. `fill_scope` gives them their values."""
    # Paddle 3 would take a second declaration, and save a model that it cannot load.
    block = paddle.static.default_main_program().global_block()
    declared = {parameter.name: parameter for parameter in block.all_parameters()}

    def declare(buffer: Tensor) -> Tensor:
        if buffer.name in declared:
            return declared[buffer.name]
        attr = paddle.ParamAttr(buffer.name, paddle.nn.initializer.Constant(0), trainable=False)
        return paddle.static.create_parameter(buffer.shape, "uint8", attr=attr)

    return list(map(declare, buffers))


def _append_op(
    weights: list[Tensor], tensors: Mapping[str, Tensor], attributes: Mapping[str, object]
) -> tuple[Tensor, Tensor]:
    if paddle.framework.in_pir_mode():
        run = paddle._C_ops._run_custom_op
        ids, scores = run(_OP, weights, *tensors.values(), *attributes.values())
        return ids, scores
    helper = LayerHelper(_OP)
    ids, scores = map(helper.create_variable_for_type_inference, ("int32", "float32"))
    given = {f"{name}@OPTIONAL": value for name, value in tensors.items() if value is not None}
    helper.append_op(
        type=_OP,
        inputs={"Weights@VECTOR": weights, **given},
        outputs={"Ids": ids, "Scores": scores},
        attrs=dict(attributes),
    )
    # In training mode, Paddle 2 asks for the gradient of whichever op writes a graph's output.
    ids.stop_gradient = scores.stop_gradient = True
    return paddle.assign(ids), paddle.assign(scores)
