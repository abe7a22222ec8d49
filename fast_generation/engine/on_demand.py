"""Runs a model in float32 with the memory of one matrix, by packing each just before it is read."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fast_generation.engine.binding import Engine, Input
from fast_generation.engine.packing import Packer, packed_bytes
from fast_generation.spec import PackedModel, Spec

_APART = 64  # bytes between the starts of two matrices: the engine names each by its address


class OnDemandPacker(Packer):
    """Packs the tables at once, and leaves the matrices to `forward`."""

    def __init__(self) -> None:
        super().__init__("float32")
        self._waiting: dict[str, tuple[int, Callable[[], None]]] = {}
        self._packs: dict[int, Callable[[], None]] = {}

    def add_matrix(self, name: str, shape: tuple[int, int], pack: Callable[[], None]) -> None:
        self._waiting[name] = packed_bytes(name, shape, "float32"), pack
        super()._add(name, np.empty(0, np.uint8))

    def finish(self, spec: Spec) -> PackedModel:
        largest = max(size for size, _ in self._waiting.values())
        memory = self._arena.take(largest + _APART * len(self._waiting))
        for index, (name, (size, pack)) in enumerate(self._waiting.items()):
            buffer = self._buffers[self._tensors[name]] = memory[_APART * index :][:size]
            self._packs[buffer.ctypes.data] = pack
        return replace(super().finish(spec), prefix_cache=0)

    def forward(
        self, model: PackedModel, row: Input, options: Mapping[str, object], threads: int | None
    ) -> NDArray[np.float32]:
        """The flat logits of one row, from what `finish` returned."""
        failures: list[BaseException] = []

        def fetch(address: int) -> int:
            try:
                self._packs[address]()
            except BaseException as error:  # nothing can be raised through the engine
                failures.append(error)
            return len(failures)

        engine = Engine(model, threads, fetch=fetch)
        with engine.submit([row], {**options, "task": "forward"}) as job:
            job.wait()
            if failures:
                raise failures[0]
            return job.take_values(0)

    def _room(self, name: str, size: int) -> NDArray[np.uint8]:
        return self._buffers[self._tensors[name]]

    def _add(self, name: str, buffer: NDArray[np.uint8]) -> None:
        if name not in self._waiting:
            super()._add(name, buffer)
