"""Products and convolutions of codes, whose sums are exact, and MatMulNBits."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np

from app.models.call import Call, DeferredOp, checked
from app.models.network import OnnxNode
from app.models.operators import layers
from app.models.operators.elementwise import broadcast, broadcasting_to
from app.models.operators.operands import first_axis
from app.models.operators.quantised.linear import BYTES, dynamically, has_zeros, single, typed
from app.models.operators.table import ANY, FINITE, operator
from app.models.quantisation import deferred, spread, steps
from kernels.common.epilogue import Epilogue
from kernels.gemm.plan import Operand
from kernels.math import compute
from kernels.quantised import fused, packed, products
from kernels.quantised.packed import Packed, Stored
from schemas.broadcast import conflicts
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import ceil_div, spell_shape
from schemas.values import DType

_CONVOLUTION = {"attributes": {**layers.WINDOW, "group": ANY}, "dtypes": BYTES, "ranks": (3, 4), "row_axis": first_axis}


@dataclass(frozen=True)
class _Sums:
    """The exact sums of a product, before anything is made of them."""

    call: Call
    launch: fused.Launcher
    shape: tuple[int, ...]
    # The model's tensor's, where that differs.
    own_shape: tuple[int, ...] | None

    def _start(self, dtype: DType) -> Epilogue:
        return steps(self.shape, dtype, exact_sums=True)

    def as_ints(self) -> DeferredOp:
        return deferred(self.launch, self._start("int32"), self.own_shape)

    def scaled(
        self, scales: tuple[Buffer, Buffer], ints: Buffer | None = None, to: int = 0, bias: Buffer | None = None
    ) -> DeferredOp:
        """`(sums + ints) * scales + bias`. If an input `to` has a scale, and the next a zero point, it is quantised."""
        call = self.call
        over = single(call, to, FLOAT_DTYPES, "a scale") if to else 1.0
        zero = single(call, to + 1, BYTES, "a zero point") if to else None
        operands = {"a": scales[0], "b": scales[1], "alpha": call.attribute("alpha", 1.0), "y": over}
        factor = call.layer.scratch("factor", broadcast(call, scales))
        compute(call.layer, factor, "factor", "over({alpha} * {a} * {b}, {y})", "float32", operands)
        start = self._start(zero.dtype if zero else scales[0].dtype)
        if ints:
            start.then("int_plus(r, {ints})", {"ints": ints})
        start.then("int_value(r) * {factor}", {"factor": factor})
        if bias:
            start.then("r + {bias}", {"bias": bias})
        return deferred(self.launch, fused.to_codes(start, "y", zero, zero.dtype) if zero else start, self.own_shape)


def _no_zero(call: Call, codes: Buffer) -> Buffer:
    return call.table("zero", np.zeros((), codes.dtype))


def _by_line(call: Call, position: int, dtypes: Collection[str], what: str, of: Operand, left: bool) -> Buffer:
    """One value for an operand, or one for each of its lines, shaped to broadcast to the product."""
    given, lines = typed(call, position, dtypes, what), (of.lines, 1) if left else (1, of.lines)
    if given.size == 1 or given.shape == (of.lines,):
        return given.shaped() if given.size == 1 else given.shaped(*lines)
    if len(given.shape) > len(of.buffer.shape) or conflicts(given.shape, (*of.batch, *lines)):
        each = f"each {'row' if left else 'column'} of {spell_shape(of.buffer.shape)}"
        raise call.refusal(f"its input {position}, {what}, is {call.spec(position)}: neither one, nor one for {each}")
    return given


class _Matrices:
    """The two operands of a product of codes."""

    def __init__(self, call: Call, a: Buffer, b_at: int) -> None:
        b = typed(call, b_at, BYTES, "weights")
        self._call, self._plain = call, layers.matrix_product(call, a.but(dtype="float32"), b.but(dtype="float32"))
        body, specs = checked(call.node, self._plain)
        self.shape = specs["dst"].shape
        self._a = Operand(self._plain.tensors["a"].but(dtype=a.dtype), not body.transpose_a)
        self._b = Operand(self._plain.tensors["b"].but(dtype=b.dtype), body.transpose_b)

    def zeros(self, position: int, left: bool) -> Buffer:
        call, of = self._call, self._a if left else self._b
        given = _by_line(call, position, (of.buffer.dtype,), "a zero point", of, left) if call.has(position) else None
        if not (given and given.size and has_zeros(call, position)):
            return _no_zero(call, of.buffer)
        return (
            spread(call, given, (*of.batch, of.lines, 1) if left else (*of.batch, 1, of.lines))
            if given.shape
            else given
        )

    def scales(self, position: int, left: bool) -> Buffer:
        return _by_line(self._call, position, FLOAT_DTYPES, "a scale", self._a if left else self._b, left)

    def sums(self, a_zeros: int | Buffer, b_zeros: int) -> _Sums:
        """The zero points are given by their positions."""
        zeros = self.zeros(a_zeros, True) if isinstance(a_zeros, int) else a_zeros, self.zeros(b_zeros, False)
        launch = partial(products.multiply, a=self._a, b=self._b, zeros=zeros)
        return _Sums(self._call, launch, self.shape, self._plain.shape)

    def addend(self, position: int, dtype: DType) -> Buffer | None:
        if not self._call.has(position):
            return None
        typed(self._call, position, (dtype,), "a bias")
        return broadcasting_to(self._call, position, self.shape)


@operator("MatMulInteger", dtypes=BYTES)
def integer_matmul(call: Call) -> DeferredOp:
    return _Matrices(call, call[0], 1).sums(2, 3).as_ints()


@operator("QLinearMatMul", dtypes=BYTES)
def quantised_matmul(call: Call) -> DeferredOp:
    both = _Matrices(call, call[0], 3)
    return both.sums(2, 5).scaled((both.scales(1, True), both.scales(4, False)), to=6)


@operator("com.microsoft.QGemm", attributes={"alpha": FINITE, "transA": ANY, "transB": ANY}, dtypes=BYTES, ranks=(2,))
def quantised_gemm(call: Call) -> DeferredOp:
    if len(call.spec(3).shape) != 2:
        raise call.refusal(f"its B must be a matrix, but is {call.spec(3)}")
    both = _Matrices(call, call[0], 3)
    scales = both.scales(1, True), both.scales(4, False)
    return both.sums(2, 5).scaled(scales, both.addend(6, "int32"), to=7 * call.has(7))


@operator("com.microsoft.MatMulIntegerToFloat", dtypes=BYTES)
def integer_matmul_to_float(call: Call) -> DeferredOp:
    both = _Matrices(call, call[0], 1)
    scales = both.scales(2, True), both.scales(3, False)
    return both.sums(4, 5).scaled(scales, bias=both.addend(6, scales[0].dtype))


@operator("com.microsoft.DynamicQuantizeMatMul", dtypes=("float32",), row_axis=lambda node, position, rank: None)
def dynamic_matmul(call: Call) -> DeferredOp:
    """Its scale comes from the whole input, so rows mix along every axis."""
    codes, scale, zero = dynamically(call, call[0])
    both = _Matrices(call, codes, 1)
    return both.sums(zero, 3).scaled((scale, both.scales(2, False)), bias=both.addend(4, "float32"))


def _by_filter(call: Call, position: int, dtypes: Collection[str], what: str, filters: int) -> Buffer:
    """One value, or one for each filter, shaped to broadcast to the convolution."""
    given = typed(call, position, dtypes, what)
    if given.size != 1 and given.shape != (filters,):
        each = f"each of {filters} filters"
        raise call.refusal(f"its input {position}, {what}, is {call.spec(position)}: neither one, nor one for {each}")
    return given.shaped(given.size, 1, 1)


def _convolved(call: Call, weights_at: int, x_zero_at: int, weight_zeros_at: int) -> _Sums:
    x, weights = call[0], typed(call, weights_at, BYTES, "weights")
    plain = layers.convolution(call, x.but(dtype="float32"), weights.but(dtype="float32"))
    body, specs = checked(call.node, plain)
    x, weights = plain.tensors["x"].but(dtype=x.dtype), plain.tensors["weights"].but(dtype=weights.dtype)
    x_zero = single(call, x_zero_at, (x.dtype,), "a zero point") if call.has(x_zero_at) else _no_zero(call, x)
    zero_points, filters = {"x_zero": x_zero}, weights.shape[0]
    if call.has(weight_zeros_at):
        zeros = _by_filter(call, weight_zeros_at, (weights.dtype,), "a zero point", filters)
        if has_zeros(call, weight_zeros_at):
            zero_points["weight_zeros"] = spread(call, zeros, (filters, 1, 1))
    launch = partial(products.convolve, body=body, x=x, weights=weights, zero_points=zero_points)
    return _Sums(call, launch, specs["dst"].shape, plain.shape)


@operator("ConvInteger", **_CONVOLUTION)
def integer_conv(call: Call) -> DeferredOp:
    return _convolved(call, 1, 2, 3).as_ints()


@operator("QLinearConv", **_CONVOLUTION)
def quantised_conv(call: Call) -> DeferredOp:
    sums = _convolved(call, 3, 2, 5)
    filters = sums.shape[1]
    scales = single(call, 1, FLOAT_DTYPES, "a scale"), _by_filter(call, 4, FLOAT_DTYPES, "a scale", filters)
    return sums.scaled(scales, _by_filter(call, 8, ("int32",), "a bias", filters) if call.has(8) else None, to=6)


def _reordered(node: OnnxNode, dtype: str) -> str | None:
    return f"{node.op} with g_idx" if any(node.inputs[4:5]) else None


@operator(
    "com.microsoft.MatMulNBits",
    attributes={"bits": (2, 4, 8), **dict.fromkeys(("K", "N", "block_size", "accuracy_level"), ANY)},
    dtypes=FLOAT_DTYPES,
    also_unsupported=_reordered,
)
def matmul_n_bits(call: Call) -> DeferredOp:
    """`accuracy_level` only allows less precision, and is not used."""
    a, (k, n, bits, block) = call[0], map(call.attribute, ("K", "N", "bits", "block_size"))
    if block < 16 or block & (block - 1) or min(k, n) < 0:
        rule = "K and N may not be negative, and block_size must be a power of 2 from 16"
        raise call.refusal(f"its K is {k}, its N {n} and its block_size {block}; {rule}", "invalid_request")
    if a.shape[-1:] != (k,):
        raise call.refusal(f"its A has the shape {spell_shape(a.shape)}, but its K is {k}")
    blocks = ceil_div(k, block)

    def columns(position: int, dtype: str, what: str, length: int, width: int | None = None) -> Stored:
        """`length` values for each column, in whole bytes if they have a `width`."""
        given, each = typed(call, position, (dtype,), what), ceil_div(length * width, 8) if width else length
        if given.size != n * each:
            raise call.refusal(f"its input {position}, {what}, is {call.spec(position)}, but needs {n} x {each} values")
        return Stored(given, (each * 8 // (width or 8), 1), width)

    zeros: Stored | float = 2 ** (bits - 1)
    if call.has(3) and call.spec(3).dtype == "uint8":
        zeros = columns(3, "uint8", "zero points", blocks, bits)
    elif call.has(3):
        zeros = columns(3, a.dtype, "zero points", blocks)
    codes, scales = columns(1, "uint8", "weights", blocks * block, bits), columns(2, a.dtype, "scales", blocks)
    start = steps(call.fitting((*a.shape[:-1], n)), a.dtype)
    if call.has(5):
        start.then("r + {bias}", {"bias": columns(5, a.dtype, "a bias", 1).buffer.shaped(n)})
    weights = Packed.of(call.layer, (n, k), bits, block, codes, scales, zeros)
    rows = Operand(a.shaped(start.dst.size // max(n, 1), k), k_last=True)
    return deferred(partial(packed.multiply, a=rows, weights=weights), start)
