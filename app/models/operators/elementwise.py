"""Element-wise operators: arithmetic, functions, comparisons, logic, casts, and activations that were not fused."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from app.models.call import Call
from app.models.importer.files import DTYPES
from app.models.operators.table import ANY, FINITE, operator
from kernels.math import INTEGERS, NUMBERS, REALS, compute, convert, working
from schemas.broadcast import common_shape, conflicts
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import spell_shape
from schemas.values import Array, DType, integer_range


def common_dtype(call: Call, positions: Iterable[int]) -> DType:
    """The one dtype that these inputs must share. Absent ones are skipped."""
    present = list(filter(call.has, positions))
    call.require_one_dtype(*present)
    return call.spec(present[0]).dtype


def broadcast(call: Call, buffers: Sequence[Buffer]) -> tuple[int, ...]:
    shape: tuple[int, ...] = ()
    for buffer in buffers:
        if (wider := common_shape(shape, buffer.shape)) is None:
            raise call.refusal(
                f"the shapes {' and '.join(spell_shape(each.shape) for each in buffers)} do not broadcast"
            )
        shape = wider
    return shape


def broadcasting_to(call: Call, position: int, shape: Sequence[int]) -> Buffer:
    """An input, which must broadcast to `shape`."""
    own = call.spec(position).shape
    if len(own) > len(shape) or conflicts(own, shape):
        raise call.refusal(
            f"its input {position} has the shape {spell_shape(own)}, which does not broadcast to {spell_shape(shape)}"
        )
    return call[position]


def mapped(
    call: Call, expression: str, value: DType, dtype: DType | None = None, /, **operands: Buffer | float
) -> Buffer:
    """Launches an expression that is computed in `value`. The result has `dtype`, by default the first input's."""
    dst = call.result(broadcast(call, [each for each in operands.values() if isinstance(each, Buffer)]), dtype)
    return compute(call.layer, dst, call.node.op.rpartition(".")[2].lower(), expression, value, operands)


def unary(call: Call, expression: str, dtype: DType | None = None, /, **numbers: float) -> Buffer:
    """Launches an expression in `{x}`."""
    return mapped(call, expression, call.spec(0).dtype, dtype, x=call[0], **numbers)


def binary(call: Call, expression: str, dtype: DType | None = None) -> Buffer:
    """Launches an expression in `{a}` and `{b}`."""
    return mapped(call, expression, common_dtype(call, (0, 1)), dtype, a=call[0], b=call[1])


def _formulas(expressions: Mapping[str, str], result: DType | None = None, **declared: Any) -> None:
    """Adds operators that are one expression each: in `{x}`, or in `{a}` and `{b}`, and in their own attributes."""

    def lower(call: Call) -> Buffer:
        if "{x}" not in (expression := expressions[call.node.op]):
            return binary(call, expression, result)
        numbers = {name: call.attribute(name) for name in declared.get("attributes", ())}
        return unary(call, expression, result, **numbers)

    operator(*expressions, **declared)(lower)


def _calls(arguments: str, **functions: str) -> dict[str, str]:
    return {op: f"{function}({arguments})" for op, function in functions.items()}


_VARIADIC = {"Sum": "plus", "Mean": "plus", "Min": "least", "Max": "greatest"}
# OpenCL has each under the same name.
_BUILT_IN = ("Exp", "Log", "Erf", "Sin", "Cos", "Tan", "Asin", "Acos", "Atan")
_BUILT_IN_HYPERBOLIC = ("Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
_SIMPLE_POWERS = {2: "squared({x})", 3: "times({x}, squared({x}))"}
_WITH_ALPHA = {"LeakyRelu": "leaky", "Elu": "elu", "Celu": "celu", "Swish": "swish", "ThresholdedRelu": "thresholded"}
_COMPARISONS = {"Equal": "==", "Less": "<", "LessOrEqual": "<=", "Greater": ">", "GreaterOrEqual": ">="}
_LOGICAL = {"And": "{a} & {b}", "Or": "{a} | {b}", "Xor": "{a} ^ {b}"}
# They matter only to the 8-bit floats, which are refused.
_ROUNDING = dict.fromkeys(("saturate", "round_mode"), ANY)

_formulas(_calls("{a}, {b}", Add="plus", Sub="minus", Mul="times", Div="over"), dtypes=NUMBERS, folds=True)
_formulas(_calls("{x}", Neg="negated", Abs="magnitude", Sign="signum"), dtypes=NUMBERS, folds=True)
_formulas(_calls("{x}", Sqrt="root", Floor="floor", Ceil="ceil", Round="rint"), dtypes=REALS, folds=True)
_formulas({"Reciprocal": "over(1, {x})"}, dtypes=REALS, folds=True)
_formulas({op: op.lower() + "({x})" for op in (*_BUILT_IN, *_BUILT_IN_HYPERBOLIC)}, dtypes=REALS)
_formulas({"Relu": "rectified({x})"}, dtypes=NUMBERS)
_formulas(_calls("{x}", Sigmoid="sigmoid", Softplus="softplus", Softsign="softsign"), dtypes=REALS)
_formulas(_calls("{x}", Mish="mish", HardSwish="hard_swish"), dtypes=REALS)
_formulas(_calls("{x}, alpha", **_WITH_ALPHA), attributes={"alpha": FINITE}, dtypes=REALS)
_formulas({"Selu": "selu({x}, alpha, gamma)"}, attributes={"alpha": FINITE, "gamma": FINITE}, dtypes=REALS)
_formulas({"HardSigmoid": "hard_sigmoid({x}, alpha, beta)"}, attributes={"alpha": FINITE, "beta": FINITE}, dtypes=REALS)
_formulas({op: f"{{a}} {sign} {{b}}" for op, sign in _COMPARISONS.items()}, "bool", folds=True)
_formulas({"IsNaN": "isnan({x})"}, "bool", dtypes=REALS)
_formulas({**_LOGICAL, "Not": "!{x}"}, dtypes=("bool",), folds=True)
_formulas({f"Bitwise{op}": each for op, each in {**_LOGICAL, "Not": "~{x}"}.items()}, dtypes=INTEGERS, folds=True)


@operator("Mod", attributes={"fmod": (0, 1)}, dtypes=NUMBERS, folds=True)
def modulo(call: Call) -> Buffer:
    return binary(call, "truncated_rest({a}, {b})" if call.attribute("fmod") else "floored_rest({a}, {b})")


@operator("Pow", dtypes=NUMBERS, folds=True)
def power(call: Call) -> Buffer:
    base, exponent, known = call.spec(0), call.spec(1), call.constant(1)
    if known is not None and known.size == 1 and known.ndim <= len(base.shape) and known.item() in _SIMPLE_POWERS:
        return unary(call, _SIMPLE_POWERS[known.item()])
    if base.dtype in INTEGERS and exponent.dtype in REALS:
        return mapped(call, "snapped(raised({a}, {b}))", "float64", a=call[0], b=call[1])
    if base.dtype in INTEGERS:
        return mapped(call, "raised({a}, {b}, {b} < 0)", base.dtype, a=call[0], b=call[1])
    # A float would not keep a large exponent odd.
    value: DType = base.dtype if exponent.dtype in FLOAT_DTYPES else "float64"
    return mapped(call, "raised({a}, {b})", value, a=call[0], b=call[1])


@operator(*_VARIADIC, dtypes=NUMBERS, folds=True)
def variadic(call: Call) -> Buffer:
    total, *others = operands = call.buffers()
    dtype, expression = common_dtype(call, range(len(operands))), _VARIADIC[call.node.op] + "({a}, {b})"
    if not others:
        return total
    for other in others[:-1]:
        total = mapped(call, expression, dtype, working(dtype), a=total, b=other)
    if call.node.op == "Mean":
        return mapped(call, f"over({expression}, terms)", dtype, a=total, b=others[-1], terms=len(operands))
    return mapped(call, expression, dtype, a=total, b=others[-1])


def default_bounds(call: Call) -> tuple[Array, Array]:
    """A Clip's bounds where it has no input for one: its attributes, or the ends of its dtype."""
    dtype = call.spec(0).dtype
    low, high = (np.finfo(dtype).min, np.finfo(dtype).max) if dtype in REALS else integer_range(dtype)
    return np.array(call.attribute("min", low), working(dtype)), np.array(call.attribute("max", high), working(dtype))


@operator("Clip", attributes=dict.fromkeys(("min", "max")), dtypes=NUMBERS, folds=True)
def clip(call: Call) -> Buffer:
    dtype = common_dtype(call, range(3))
    if call.version < 11 and dtype not in REALS:
        raise call.refusal(f"not supported: Clip of {dtype} before opset 11", "unsupported_operator")
    low, high = (call.get(at) or call.table("bound", each) for at, each in enumerate(default_bounds(call), start=1))
    if low.size != 1 or high.size != 1:
        raise call.refusal(
            f"its bounds must be scalars, but are {spell_shape(low.shape)} and {spell_shape(high.shape)}"
        )
    return mapped(call, "clipped({x}, {low}, {high})", dtype, x=call[0], low=low.shaped(), high=high.shaped())


@operator("PRelu", dtypes=NUMBERS)
def parametric_relu(call: Call) -> Buffer:
    broadcasting_to(call, 1, call.spec(0).shape)
    return binary(call, "leaky({a}, {b})")


@operator("Gelu", attributes={"approximate": ("none", "tanh")}, dtypes=REALS)
def gelu(call: Call) -> Buffer:
    return unary(call, "gelu({x})" if call.attribute("approximate") == "none" else "gelu_by_tanh({x})")


@operator("Shrink", attributes={"lambd": FINITE, "bias": FINITE}, dtypes=NUMBERS)
def shrink(call: Call) -> Buffer:
    x, numbers = call[0], {name: call.attribute(name) for name in ("lambd", "bias")}
    return mapped(call, "shrunk({x}, lambd, bias)", x.dtype if x.dtype in REALS else "float64", x=x, **numbers)


@operator("BitShift", attributes={"direction": ("LEFT", "RIGHT")}, dtypes=INTEGERS)
def shift(call: Call) -> Buffer:
    return binary(call, f"shifted_{call.attribute('direction').lower()}({{a}}, {{b}})")


@operator("IsInf", attributes=dict.fromkeys(("detect_negative", "detect_positive")), dtypes=REALS)
def is_infinite(call: Call) -> Buffer:
    below, above = (bool(call.attribute(f"detect_{side}")) for side in ("negative", "positive"))
    return unary(call, "isinf({x}) && ({x} < 0 ? below : above) != 0", "bool", below=float(below), above=float(above))


@operator("Where", dtypes=("bool",), folds=True)
def where(call: Call) -> Buffer:
    a, b, dtype = call[1], call[2], common_dtype(call, (1, 2))
    return mapped(call, "{condition} ? {a} : {b}", dtype, dtype, condition=call[0], a=a, b=b)


@operator("Cast", attributes={"to": tuple(DTYPES), **_ROUNDING}, folds=True)
@operator("CastLike", attributes=_ROUNDING, typing=(1,), folds=True)
def cast(call: Call) -> Buffer:
    x, dtype = call[0], DTYPES[call.attribute("to")] if call.node.op == "Cast" else call.spec(1).dtype
    return x if dtype == x.dtype else convert(call.layer, call.result(x.shape, dtype), x)
