"""Lowering's side of quantised kernels: their deferred ops, and the float products that take quantised weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from app.models.call import Call, DeferredOp, checked
from app.models.prepack import IN_EACH_REQUEST
from kernels.common import windows
from kernels.common.epilogue import Epilogue
from kernels.gemm.plan import Operand
from kernels.math import convert
from kernels.quantised import conversions, fused, packed, products
from kernels.quantised.conversions import Quantisation
from kernels.quantised.packed import Packed, Stored
from schemas.plan import Buffer
from schemas.tensor import TensorSpec
from schemas.values import DType

# The ops' names. Later nodes fuse only into the first, so that a product can still find a constant's codes.
QUANTISED, OF_CONSTANT = "quantised", "quantised_constant"


def steps(shape: tuple[int, ...], dtype: DType, exact_sums: bool = False) -> Epilogue:
    """An epilogue for a result that has no buffer yet."""
    result = Buffer.on_device("result", TensorSpec(dtype=dtype, shape=shape))
    return Epilogue(result, with_codes=True, exact_sums=exact_sums)


def deferred(
    launch: fused.Launcher, start: Epilogue, shape: tuple[int, ...] | None = None, name: str = QUANTISED
) -> DeferredOp:
    """`shape` is the model's tensor's, where it is not that of the kernel's result."""
    result = {"dtype": start.dst.dtype, "shape": list(start.dst.shape)}
    return DeferredOp(fused.planner(name, launch, start), {"result": result}, {}, shape)


def dequantising(codes: Buffer, by: Quantisation, dtype: DType, name: str = QUANTISED) -> DeferredOp:
    return deferred(partial(conversions.dequantise, x=codes, by=by), steps(codes.shape, dtype), name=name)


@dataclass(frozen=True, kw_only=True)
class Weights(DeferredOp):
    """A constant's DequantizeLinear. It is planned only for a reader that cannot take its codes."""

    codes: Buffer
    by: Quantisation
    bits: int

    def dequantised(self, call: Call, dtype: DType) -> Buffer:
        """As floats that last for one request, for a product that cannot unpack them as it goes."""
        dst = call.layer.scratch("weights", self.codes.shape, dtype)
        epilogue = Epilogue(dst, with_codes=True)
        conversions.dequantise(call.layer, epilogue, x=self.codes, by=self.by, name=IN_EACH_REQUEST)
        return dst


def weights_at(call: Call, position: int) -> Weights | None:
    found = call.operand(position).deferred
    return found if isinstance(found, Weights) else None


def floats(call: Call, position: int) -> Buffer:
    """An operand of a product, of which no float copy is kept if it is quantised."""
    weights = weights_at(call, position)
    return weights.dequantised(call, call.spec(position).dtype) if weights else call[position]


# The float op that a node is, given its two operands.
Product = Callable[[Buffer, Buffer], DeferredOp]


def matrix_product(call: Call, product: Product) -> DeferredOp:
    """A Gemm or a MatMul."""
    a, weights = floats(call, 0), weights_at(call, 1)
    k_axis = int(bool(call.attribute("transB")))
    if not (
        weights
        and weights.bits <= 8
        and len(weights.codes.shape) == 2
        and weights.by.axis in (None, k_axis if weights.by.block else 1 - k_axis)
        and (len(a.shape) <= 2 or not call.attribute("transA"))
    ):
        return product(a, floats(call, 1))
    plain = product(a, weights.codes.but(dtype=call.spec(1).dtype))
    body, specs = checked(call.node, plain)
    start = steps(specs["dst"].shape, a.dtype).then("r * alpha", {"alpha": body.alpha})
    if c := plain.tensors.get("c"):
        start.then("r + beta * {c}", {"c": c, "beta": body.beta})

    def stored(matrix: Buffer) -> Stored:
        if matrix is not weights.codes and not weights.by.block:
            return Stored(matrix, (int(weights.by.axis is not None), 0))
        return Stored(matrix, (matrix.shape[1], 1) if k_axis else (1, matrix.shape[1]))

    by, b = weights.by, Operand(weights.codes, k_last=bool(k_axis))
    zeros = stored(by.zeros) if by.zeros else 0
    panels = Packed.of(call.layer, (b.lines, b.k), weights.bits, by.block, stored(b.buffer), stored(by.scales), zeros)
    rows = Operand(plain.tensors["a"], not body.transpose_a).beside(b)
    return deferred(partial(packed.multiply, a=rows, weights=panels), start, plain.shape)


def convolution(call: Call, product: Product) -> DeferredOp:
    """A Conv. A scale for each filter multiplies its sums, so the kernel fetches only codes."""
    x, weights = floats(call, 0), weights_at(call, 1)
    if not (weights and weights.bits <= 8 and weights.by.axis in (None, 0) and not weights.by.block):
        return product(x, floats(call, 1))
    plain = product(x, weights.codes.but(dtype=call.spec(1).dtype))
    (body, specs), by = checked(call.node, plain), weights.by
    start = steps(specs["dst"].shape, x.dtype).then("r * {scale}", {"scale": windows.per_channel(body, by.scales)})
    if bias := plain.tensors.get("bias"):
        start.then("r + {bias}", {"bias": windows.per_channel(body, bias)})
    codes = weights.codes.shaped(*plain.tensors["weights"].shape)
    zero_points = {"weight_zeros": spread(call, by.zeros.shaped(by.zeros.size), codes.shape[:1])} if by.zeros else {}
    launch = partial(products.convolve, body=body, x=plain.tensors["x"], weights=codes, zero_points=zero_points)
    return deferred(launch, start, plain.shape)


def spread(call: Call, zeros: Buffer, shape: tuple[int, ...]) -> Buffer:
    """Zero points, broadcast to a shape."""
    if zeros.size == math.prod(shape):
        return zeros
    return convert(call.layer, call.layer.scratch("zeros", shape, zeros.dtype), zeros)
