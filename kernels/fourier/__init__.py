"""The discrete Fourier transform of frames, as a product with the matrix of `basis.cl`."""

from kernels.common.epilogue import Epilogue
from kernels.gemm.plan import Operand, multiply
from kernels.layer import Layer
from kernels.math import value_macros
from kernels.movement.patterns import each_element
from schemas.plan import Buffer


def transform(layer: Layer, dst: Buffer, frames: Buffer, window: Buffer | None) -> Buffer:
    """From frames [batch, count, length, 1 or 2] to their first bins, [batch, count, bins, 2]."""
    (batch, count, length, parts), bins = frames.shape, dst.shape[2]
    if not dst.size:
        return dst
    basis, tensors = layer.scratch("basis", (length * parts, 2 * bins)), {"window": window} if window else {}
    divisors, macros = {"parts": parts, "bins": bins}, value_macros("float32", **tensors)
    each_element(layer, "fourier/basis.cl", "fourier_basis", basis, divisors, {"length": length, **tensors}, **macros)
    rows = Operand(frames.shaped(batch * count, length * parts), True)
    multiply(layer, rows, Operand(basis, False), Epilogue(dst.shaped(batch * count, 2 * bins)))
    return dst
