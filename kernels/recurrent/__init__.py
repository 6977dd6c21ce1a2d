"""Recurrent layers: one product for the inputs of all time steps, and then `recurrent.cl`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernels import sources
from kernels.common.epilogue import Epilogue
from kernels.common.indices import IndexMath
from kernels.gemm.plan import Operand, multiply
from kernels.layer import Given, Layer
from kernels.math import value_macros
from kernels.movement.strided import Window, copy
from kernels.reduce import lines
from schemas.plan import Buffer
from schemas.tensor import Tensor

# In the kernel's order, each with the defaults of the numbers that it takes: an alpha, and then a beta.
ACTIVATIONS: Mapping[str, tuple[float, ...]] = {
    "sigmoid": (),
    "tanh": (),
    "relu": (),
    "affine": (1, 0),
    "leakyrelu": (0.01,),
    "thresholdedrelu": (1,),
    "scaledtanh": (1, 1),
    "hardsigmoid": (0.2, 0.5),
    "elu": (1,),
    "softsign": (),
    "softplus": (),
}


@dataclass(frozen=True)
class Recurrence:
    """A recurrent layer, as ONNX defines it."""

    # 4 for an LSTM, 3 for a GRU and 1 for an RNN.
    gates: int
    # Of each direction in turn: each activation's name and numbers.
    activations: Sequence[tuple[str, Sequence[float]]]
    reverse: bool = False
    batch_first: bool = False
    # 0 for none.
    clip: float = 0
    resets_first: bool = False
    coupled: bool = False

    def launch(
        self, layer: Layer, x: Buffer, w: Buffer, r: Buffer, reads: Mapping[str, Buffer], writes: Mapping[str, Buffer]
    ) -> None:
        """`reads` and `writes` have the tensors that may be left out, by their names in the kernel."""
        (directions, rows, units), count = r.shape, x.shape[0] * x.shape[1]
        steps, batch = x.shape[1::-1] if self.batch_first else x.shape[:2]
        if not any(each.size for each in writes.values()):
            return
        projected = layer.scratch("projected", (directions, count, rows))
        multiply(layer, Operand(x.shaped(count, x.shape[2]), True), Operand(w, True), Epilogue(projected))
        if group := lines.group_size(layer.device):
            transposed = layer.scratch("transposed", (directions, units, rows), r.dtype)
            copy(layer, Window.on(transposed), Window.on(r).permuted((0, 2, 1)))
            r = transposed
        state = layer.scratch("state", (directions, batch, 3, units))
        if self.batch_first:
            x_strides = rows, count * rows, steps * rows
            y_strides, state_strides = (directions, 1, steps * directions), (0, 1, directions)
        else:
            x_strides = batch * rows, count * rows, rows
            y_strides, state_strides = (directions * batch, batch, 1), (0, batch, 1)
        given: dict[str, Given] = {
            **{"steps": steps, "batch": batch, "units": units, "clip": self.clip, "projected": projected, "r": r},
            "first_reversed": int(not self.reverse),
            "x_strides": (*x_strides, 0),
            "y_strides": [units * each for each in (*y_strides, 0)],
            "state_strides": [units * each for each in (*state_strides, 0)],
            "functions": layer.constant("functions", self._functions(directions)),
        }
        macros = {
            **{"GATES": self.gates, "RESETS_FIRST": self.resets_first, "COUPLED": self.coupled, "ALONG_K": not group},
            **IndexMath.reaching(projected.size, r.size, state.size).macros,
            **value_macros("float32", r=r, **reads, **writes),
        }
        group, program = group or 1, sources.program("recurrent/recurrent.cl", macros)
        items, writes = directions * batch * group, {**writes, "state": state}
        layer.launch(program, "recur", items, {**given, **reads}, writes, group=group)

    def _functions(self, directions: int) -> Tensor:
        table = np.zeros((directions, 3, 4), np.float32)
        for position, (name, numbers) in enumerate(self.activations):
            row = table[divmod(position, len(self.activations) // directions)]
            row[: 1 + len(numbers)] = list(ACTIVATIONS).index(name), *numbers
        return Tensor.of(table)
