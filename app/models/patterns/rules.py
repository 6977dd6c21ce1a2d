"""The patterns that are fused, each with the function that rewrites a match into one node."""

import math
from dataclasses import replace

import numpy as np

from app.models.network import OnnxNode
from app.models.patterns.matches import ConstantTerm, OpTerm, Pattern, ShapedMatch, Term, X
from kernels.reduce.lines import Lines, repeats
from schemas.broadcast import conflicts
from schemas.op import FLOAT_DTYPES
from schemas.tensor import TensorSpec

_ADDEND = Term()
# A factor is applied at another step than the model's, where a far larger or smaller one could overflow.
_LARGEST_FACTOR = 2.0**16


class Scaling:
    """A tensor times or over a constant, or left as it is."""

    def __init__(self, tensor: Term) -> None:
        self._factor, self._divisor = ConstantTerm(), ConstantTerm()
        self.term = tensor * self._factor | tensor / self._divisor | tensor

    def factor(self, found: ShapedMatch, of: TensorSpec, exactly: bool = False) -> float | None:
        """The factor, if it can be fused. With `exactly`, a divisor must be a power of two."""
        if (term := next((each for each in (self._factor, self._divisor) if each in found), None)) is None:
            return 1
        number = found[term].scalar(of)
        if not number or not 1 / _LARGEST_FACTOR <= abs(number) <= _LARGEST_FACTOR or of.dtype not in FLOAT_DTYPES:
            return None
        if term is self._factor:
            return number
        return None if exactly and abs(math.frexp(number)[0]) != 0.5 else 1 / number


def _can_add(found: ShapedMatch, lines: Lines) -> bool:
    """Whether a line kernel can add what the pattern adds to X, if anything."""
    if _ADDEND not in found:
        return True
    addend, x = found[_ADDEND].spec, found.x
    return addend.dtype == x.dtype and repeats(addend.shape, x.shape, lines) is not None


# Gelu, written out with Erf or with Tanh.
_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715
_ERF = OpTerm("Erf", X / math.sqrt(2) | X * math.sqrt(0.5))
_TANH = OpTerm("Tanh", (X + (X**3 | X * X * X) * _CUBIC) * _SLOPE | X * _SLOPE * (X * _CUBIC * X + 1))
_GATE = (_ERF | _TANH) + 1


def _gelu(found: ShapedMatch) -> OnnxNode:
    named, approximate = (_ERF, "none") if _ERF in found else (_TANH, "tanh")
    return found.fused_node(named, "Gelu", 20, found.name(X), approximate=approximate)


# LayerNormalization: written out, or after a residual's Add.
_EPSILON, _SCALE, _BIAS = ConstantTerm(), Term(), Term()
_SUM = X + _ADDEND | X
_MEAN = OpTerm("ReduceMean", _SUM)
# Some exporters subtract the mean once for the variance, and again for the result.
_CENTRED = _SUM - _MEAN
_VARIANCE = OpTerm("ReduceMean", _CENTRED**2 | _CENTRED * _CENTRED)
_NORMAL = (_SUM - _MEAN) / OpTerm("Sqrt", _VARIANCE + _EPSILON)
_SCALED = _NORMAL * _SCALE | _NORMAL
_NORM_OF_SUM = OpTerm("LayerNormalization", X + _ADDEND)


def _layer_norm(found: ShapedMatch) -> OnnxNode | None:
    x, axes, epsilon = found.x, found.axes(_MEAN, _VARIANCE), found[_EPSILON].scalar(found.x)
    if not axes or axes[-1] - axes[0] >= len(axes) or not _can_add(found, Lines.along(x.shape, axes[0], axes[-1] + 1)):
        return None
    # The kernel takes it as a float32.
    if epsilon is None or not 0 <= epsilon <= 1 or float(np.float32(epsilon)) != epsilon:
        return None
    for each in (found[term].spec for term in (_SCALE, _BIAS) if term in found):
        if each.dtype != x.dtype or len(each.shape) > len(x.shape) or conflicts(each.shape, x.shape):
            return None
    inputs = map(found.name, (X, _SCALE, _BIAS, _ADDEND))
    return found.fused_node(_MEAN, "LayerNormalization", 17, *inputs, axis=axes[0], stop=axes[-1] + 1, epsilon=epsilon)


def _residual_layer_norm(found: ShapedMatch) -> OnnxNode | None:
    node, axis, shape = found.node(_NORM_OF_SUM), found.axis(_NORM_OF_SUM), found.x.shape
    if axis is None or not _can_add(found, Lines.along(shape, axis, len(shape))):
        return None
    scale, bias = (*node.inputs, "")[1:3]
    return replace(node, inputs=(found.name(X), scale, bias, found.name(_ADDEND)))


# Softmax and LogSoftmax: written out, or after attention's scale and mask.
_SCALING = Scaling(X)
_SCORES = _SCALING.term + _ADDEND | _SCALING.term
_PEAK = OpTerm("ReduceMax", _SCORES)
_SHIFTED = _SCORES - _PEAK
_POWERS = OpTerm("Exp", _SHIFTED)
_TOTAL = OpTerm("ReduceSum", _POWERS)
_LOGARITHM = OpTerm("Log", _TOTAL)
_SOFTMAX_OF_SCORES = OpTerm("Softmax", _SCORES)


def _fused_softmax(found: ShapedMatch, named: OpTerm, op: str, version: int, axis: int) -> OnnxNode | None:
    shape, factor = found.x.shape, _SCALING.factor(found, found.x)
    if factor is None or not _can_add(found, Lines.along(shape, axis, len(shape) if version < 13 else None)):
        return None
    return found.fused_node(named, op, version, found.name(X), found.name(_ADDEND), axis=axis, factor=factor)


def _softmax(found: ShapedMatch) -> OnnxNode | None:
    axes, op = found.axes(_PEAK, _TOTAL), "LogSoftmax" if _LOGARITHM in found else "Softmax"
    return _fused_softmax(found, _PEAK, op, 13, axes[0]) if len(axes) == 1 else None


def _attention_softmax(found: ShapedMatch) -> OnnxNode | None:
    axis = found.axis(_SOFTMAX_OF_SCORES)
    return (
        None
        if axis is None
        else _fused_softmax(found, _SOFTMAX_OF_SCORES, "Softmax", found.node(_SOFTMAX_OF_SCORES).version, axis)
    )


# A MatMul whose operands are first transposed or scaled, which the GEMM can do as it goes.
def swaps_last_two(node: OnnxNode) -> bool:
    order = list(node.attributes.get("perm", (1, 0)))
    return order == [*range(len(order) - 2), len(order) - 1, len(order) - 2]


class _Operand:
    def __init__(self, tensor: Term) -> None:
        self.tensor, self.transposed = tensor, OpTerm("Transpose", tensor, when=swaps_last_two)
        self.scaling = Scaling(self.transposed | tensor)

    def factor(self, found: ShapedMatch) -> float | None:
        """The operand's scale, or None if its transpose and scale are not to be fused."""
        value = found[self.tensor]
        factor = self.scaling.factor(found, value.spec, exactly=True)
        rank, transposes = len(value.spec.shape), self.transposed in found
        if rank < 2 or (transposes and rank != len(found.node(self.transposed).attributes.get("perm", (1, 0)))):
            return None
        # A constant's steps are taken only once anyway.
        if value.known is not None and found.name(self.scaling.term) != value.name:
            return None
        # In float16, the rounding of the scaled operand shows in the result.
        return factor if factor == 1 or value.spec.dtype == "float32" else None


_A, _B = _Operand(X), _Operand(Term())
_PRODUCT = OpTerm("MatMul", _A.scaling.term, _B.scaling.term)


def _matmul(found: ShapedMatch) -> OnnxNode | None:
    a, b = _A.factor(found), _B.factor(found)
    if a is None or b is None:
        return None
    inputs, flags = (found.name(each.tensor) for each in (_A, _B)), [each.transposed in found for each in (_A, _B)]
    return found.fused_node(_PRODUCT, "MatMul", 13, *inputs, alpha=a * b, transA=flags[0], transB=flags[1])


# An earlier one has the first claim on a node.
PATTERNS = (
    Pattern(X * _GATE * 0.5 | X * 0.5 * _GATE | X * (_GATE * 0.5), _gelu),
    Pattern(_SCALED + _BIAS | _SCALED, _layer_norm),
    Pattern(_POWERS / _TOTAL | _SHIFTED - _LOGARITHM, _softmax),
    Pattern(_NORM_OF_SUM, _residual_layer_norm),
    Pattern(_SOFTMAX_OF_SCORES, _attention_softmax),
    Pattern(_PRODUCT, _matmul),
)
