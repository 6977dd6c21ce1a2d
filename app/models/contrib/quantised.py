"""The schemas of the operators that ONNX Runtime's quantisers write."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from onnx import TensorProto

from app.models.contrib.schema import INT, INTS, Shape, Typed, declare


@declare(
    "com.microsoft.MatMulNBits",
    "A B scales zero_points? g_idx? bias?",
    "Y",
    {"K": INT, "N": INT, "block_size": INT},
    bits=4,
    accuracy_level=0,
    weight_prepacked=0,
)
def matmul_n_bits(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    a = inputs[0]
    return [a.shaped(a.shape and [*a.shape[:-1], attributes["N"]])]


def _product_shape(a: Typed, b: Typed, attributes: Mapping[str, Any]) -> Shape | None:
    """Only where B is one matrix, as weights are."""
    if not a.shape or len(b.shape or ()) != 2:
        return None
    rows = a.shape[1:] if attributes.get("transA") else a.shape[:-1]
    return [*rows, b.axis(0 if attributes.get("transB") else 1)]


@declare(
    "com.microsoft.QGemm",
    "A a_scale a_zero_point B b_scale b_zero_point C? y_scale? y_zero_point?",
    "Y",
    alpha=1.0,
    transA=0,
    transB=0,
)
def gemm(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [(inputs[8] or inputs[1]).shaped(_product_shape(inputs[0], inputs[3], attributes))]


@declare("com.microsoft.MatMulIntegerToFloat", "A B a_scale b_scale a_zero_point? b_zero_point? bias?", "Y")
@declare("com.microsoft.DynamicQuantizeMatMul", "A B b_scale b_zero_point? bias?", "Y")
def matmul_to_floats(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[2].shaped(_product_shape(inputs[0], inputs[1], attributes))]


@declare("com.microsoft.QuantizeLinear", "x y_scale y_zero_point?", "y", axis=1)
def quantise(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [(inputs[2] or Typed(TensorProto.UINT8)).shaped(inputs[0].shape)]


@declare("com.microsoft.DequantizeLinear", "x x_scale x_zero_point?", "y", axis=1)
def dequantise(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[1].shaped(inputs[0].shape)]


_UNARY = "X X_scale X_zero_point? Y_scale Y_zero_point?"
_BINARY = "A A_scale A_zero_point? B B_scale B_zero_point? C_scale C_zero_point?"


@declare("com.microsoft.QLinearSigmoid", _UNARY, "Y")
@declare("com.microsoft.QLinearLeakyRelu", _UNARY, "Y", alpha=0.01)
@declare("com.microsoft.QLinearSoftmax", _UNARY, "Y", {"opset": INT}, axis=-1)
def same_shape(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[0]]


@declare("com.microsoft.QLinearAdd", _BINARY, "C")
@declare("com.microsoft.QLinearMul", _BINARY, "C")
def broadcast(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    a, b = inputs[0].shape, inputs[3].shape
    if a is None or b is None:
        return [inputs[0].shaped(None)]
    pairs = zip_longest(a[::-1], b[::-1], fillvalue=1)
    return [inputs[0].shaped([other if one in (1, None) and other != 1 else one for one, other in pairs][::-1])]


@declare("com.microsoft.QLinearGlobalAveragePool", _UNARY, "Y", channels_last=0)
def global_pool(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    x = inputs[0]
    return [x.shaped(x.shape and [*x.shape[:2], *(1 for _ in x.shape[2:])])]


@declare(
    "com.microsoft.QLinearAveragePool",
    _UNARY,
    "Y",
    {"kernel_shape": INTS},
    auto_pad="NOTSET",
    ceil_mode=0,
    channels_last=0,
    count_include_pad=0,
    pads=INTS,
    strides=INTS,
)
def pool(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    x = inputs[0]
    return [x.shaped(x.shape and [*x.shape[:2], *(None for _ in x.shape[2:])])]


@declare("com.microsoft.QLinearConcat", "Y_scale Y_zero_point inputs*", "Y", {"axis": INT})
def concat(inputs: Sequence[Typed], attributes: Mapping[str, Any]) -> list[Typed]:
    return [inputs[1].shaped(None)]
