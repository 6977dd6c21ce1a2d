"""ONNX Runtime's QLinear operators, each of which is a float operator between dequantising and quantising."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from app.models.call import Call, DeferredOp, Value
from app.models.network import OnnxNode
from app.models.operators import layers
from app.models.operators.elementwise import broadcast
from app.models.operators.operands import first_axis
from app.models.operators.quantised.linear import BYTES, single, typed
from app.models.operators.table import ANY, FINITE, OPERATORS, operator
from app.models.quantisation import deferred, steps
from kernels.common import maps
from kernels.common.epilogue import Epilogue
from kernels.layer import Layer
from kernels.quantised import conversions, fused
from kernels.quantised.conversions import Quantisation
from schemas.plan import Buffer
from schemas.tensor import TensorSpec
from schemas.values import MAX_RANK, DType

_PREFIX = "com.microsoft.QLinear"
_FORMULAS = {
    "Add": "A + B",
    "Mul": "A * B",
    "Sigmoid": "activate_logistic(A, 0.0f, 0.0f)",
    "LeakyRelu": "activate_leaky_relu(A, alpha, 0.0f)",
}
# An opset in which each of the float operators has the attributes that its QLinear form has.
_OPSET = 13


def _quantisation(call: Call, position: int, dtype: DType) -> Quantisation:
    """The scale at a position, and the zero point that may follow it."""
    zero = single(call, position + 1, (dtype,), "a zero point") if call.has(position + 1) else None
    return Quantisation(single(call, position, ("float32",), "a scale"), zero)


@operator(f"{_PREFIX}Add", f"{_PREFIX}Mul", f"{_PREFIX}Sigmoid", dtypes=BYTES)
@operator(f"{_PREFIX}LeakyRelu", attributes={"alpha": FINITE}, dtypes=BYTES)
def elementwise(call: Call) -> DeferredOp:
    """One launch."""
    name, dtype = call.node.op.removeprefix(_PREFIX), call.spec(0).dtype
    formula, tensors = _FORMULAS[name], list[Buffer]()
    operands: dict[str, Buffer | float] = {"alpha": call.attribute("alpha", 0.0)}
    for side in "ab" if "B" in formula else "a":
        by = _quantisation(call, 3 * len(tensors) + 1, dtype)
        tensors.append(typed(call, 3 * len(tensors), (dtype,), "a second input"))
        operands |= {side: tensors[-1], f"{side}_scale": by.scales, f"{side}_zero": by.zeros or 0.0}
        formula = formula.replace(side.upper(), f"(({{{side}}} - {{{side}_zero}}) * {{{side}_scale}})")
    to = _quantisation(call, 3 * len(tensors), dtype)
    start = steps(call.fitting(broadcast(call, tensors)), dtype)
    start.then(f"divided({formula}, {{y_scale}})", {**operands, "y_scale": to.scales})
    fused.to_codes(start, "y", to.zeros or 0.0, dtype)
    return deferred(partial(_map, name.lower()), start)


def _map(name: str, layer: Layer, epilogue: Epilogue) -> None:
    maps.run(layer, f"quantised_{name}", epilogue)


def _in_floats(call: Call, positions: Sequence[int], to: int, version: int = _OPSET) -> DeferredOp:
    """Runs the float operator of the same name. The result's scale is at `to`, and an input's follows it."""
    dtype, operands = call.spec(positions[0]).dtype, list[Value | None]()
    for position in positions:
        codes, by = typed(call, position, (dtype,), "inputs"), _quantisation(call, position + 1, dtype)
        real = call.layer.scratch("floats", codes.shape)
        conversions.dequantise(call.layer, Epilogue(real, with_codes=True), x=codes, by=by)
        operands.append(Value(real.name, TensorSpec(dtype=real.dtype, shape=real.shape), buffer=real))
    op = call.node.op.removeprefix(_PREFIX)
    made = OPERATORS[op].lower(replace(call, node=replace(call.node, op=op, version=version), operands=operands))
    result = made[0] if isinstance(made, list) else made
    assert isinstance(result, Buffer)
    launch = partial(conversions.quantise, x=result, by=_quantisation(call, to, dtype), dtype=dtype)
    return deferred(launch, steps(result.shape, dtype))


def _softmax_rows(node: OnnxNode, position: int, rank: int) -> int | None:
    return 0 if node.attributes["axis"] % rank else None


@operator(f"{_PREFIX}GlobalAveragePool", dtypes=BYTES, ranks=range(3, MAX_RANK + 1))
@operator(
    f"{_PREFIX}AveragePool",
    attributes={**layers.WINDOW, "ceil_mode": (0, 1), "count_include_pad": ANY},
    dtypes=BYTES,
    ranks=(3, 4, 5),
    row_axis=first_axis,
)
@operator(f"{_PREFIX}Softmax", attributes=dict.fromkeys(("axis", "opset"), ANY), dtypes=BYTES, row_axis=_softmax_rows)
def of_one_tensor(call: Call) -> DeferredOp:
    return _in_floats(call, [0], 3, call.attribute("opset", _OPSET))


@operator(f"{_PREFIX}Concat", attributes={"axis": ANY})
def concat(call: Call) -> DeferredOp:
    if len(call.operands) % 3 != 2:
        raise call.refusal("each of its tensors needs a scale and a zero point", "invalid_request")
    typed(call, 2, BYTES, "inputs")
    return _in_floats(call, range(2, len(call.operands), 3), 0)
