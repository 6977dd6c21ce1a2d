"""The sum over any axes."""

import numpy as np

from kernels.common import maps
from kernels.common.sums import total
from kernels.layer import Layer
from kernels.op import Op
from schemas.sum import Sum
from schemas.values import Array


def forward(body: Sum, layer: Layer) -> None:
    total(layer, layer["dst"].shaped(*body.kept_shape), layer["x"])


def backward(body: Sum, layer: Layer, gradient: Layer) -> None:
    maps.compute(layer, layer["d_x"], "broadcast", "{g}", g=layer["d_dst"].shaped(*body.kept_shape))


def reference(body: Sum) -> dict[str, Array]:
    axes = None if body.axes is None else tuple(body.axes)
    return {"dst": body.x.array().sum(axes, np.float64, keepdims=body.keepdims)}


SUM = Op(
    name="sum",
    body=Sum,
    forward=forward,
    backward=backward,
    reference=reference,
    example={"x": {"data": [[1, 2, 3], [4, 5, 6]]}, "axes": [0]},
)
