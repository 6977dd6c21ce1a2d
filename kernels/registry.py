"""The built-in ops. Routes, graph nodes and the catalogue follow from this list."""

from typing import Any

from kernels.batch_norm import BATCH_NORM
from kernels.conv2d import CONV2D, WEIGHT_SWIZZLE
from kernels.depthwise import DEPTHWISE_CONV2D
from kernels.elementwise import ACTIVATION, ADD, MUL, POW
from kernels.gather import GATHER
from kernels.gemm import GEMM, GEMM_RESHAPE
from kernels.op import Op
from kernels.sum import SUM

_ALL: list[Op[Any]] = [
    *(GEMM, GEMM_RESHAPE, GATHER, CONV2D, WEIGHT_SWIZZLE, DEPTHWISE_CONV2D),
    *(POW, SUM, BATCH_NORM, ACTIVATION, ADD, MUL),
]
OPS = {op.name: op for op in _ALL}
