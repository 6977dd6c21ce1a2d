"""Convolution as an implicit GEMM, and the packing of its weights."""

from kernels.conv2d import plan, reference
from kernels.op import Op
from schemas.conv2d import Conv2d, WeightSwizzle

CONV2D = Op(
    name="conv2d",
    body=Conv2d,
    forward=plan.forward,
    backward=plan.backward,
    weights=("weights", "bias"),
    reads=plan.reads,
    reference=reference.conv2d,
    example={
        "x": {"shape": [1, 1, 4, 4], "fill": {"kind": "arange"}},
        "weights": {"data": [[[[0, 1, 0], [1, -4, 1], [0, 1, 0]]]]},
        "bias": {"data": [1]},
        "padding": 1,
    },
)
WEIGHT_SWIZZLE = Op(
    name="weight_swizzle",
    body=WeightSwizzle,
    forward=plan.swizzle,
    reference=reference.swizzle,
    exact=True,
    example={"weights": {"shape": [3, 2, 1, 1], "fill": {"kind": "arange"}}, "factor": 2},
)
