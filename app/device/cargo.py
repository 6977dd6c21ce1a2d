"""A job's tensors, on their way to a worker and back."""

import contextlib
from collections.abc import Callable, Mapping

from app.device import arena
from app.device.arena import Arena
from app.device.copying import copy_into
from app.device.protocol import Done
from kernels.plan import Plan
from schemas.values import Array


class Cargo:
    """For a plan whose buffers have their own values. It crosses in an arena of its own."""

    def __init__(self, plan: Plan) -> None:
        self._buffers = plan.crossing

    def carry(self, ask: Callable[[int], Done]) -> tuple[Done, dict[str, Array]]:
        """`ask` is given the arena's descriptor."""
        with contextlib.closing(Arena.of_size(arena.room(self._buffers))) as shared:
            arrays = self._load(shared)
            return ask(shared.descriptor), arrays

    def _load(self, shared: Arena) -> dict[str, Array]:
        arrays = shared.views(self._buffers)
        for buffer in self._buffers:
            if buffer.values is not None:
                buffer.values.write(arrays[buffer.name])
        return arrays


class RoutineCargo(Cargo):
    """`inputs` has the values that the plan lacks, and `kept` gives an arena that outlives the job."""

    def __init__(self, plan: Plan, inputs: Mapping[str, Array], kept: Callable[[int], Arena]) -> None:
        super().__init__(plan)
        self._inputs, self._kept = inputs, kept

    def carry(self, ask: Callable[[int], Done]) -> tuple[Done, dict[str, Array]]:
        if (size := arena.room(self._buffers)) > arena.MOST_KEPT_BYTES:
            return super().carry(ask)
        arrays = self._load(shared := self._kept(size))
        for buffer in self._buffers:
            if buffer.values is None and buffer.name not in self._inputs and buffer.memory is None:
                arrays[buffer.name].fill(0)
        report = ask(shared.descriptor)
        return report, {name: self._inputs[name] if name in self._inputs else arrays[name].copy() for name in arrays}

    def _load(self, shared: Arena) -> dict[str, Array]:
        arrays = super()._load(shared)
        for buffer in self._buffers:
            if buffer.values is None and buffer.name in self._inputs:
                copy_into(arrays[buffer.name], self._inputs[buffer.name])
        return arrays
