"""The built-in ops. Routes and the catalogue follow from this list."""

from typing import Any

from kernels.gather import GATHER
from kernels.gemm import GEMM
from kernels.op import Op

_ALL: list[Op[Any]] = [GEMM, GATHER]
OPS = {op.name: op for op in _ALL}
