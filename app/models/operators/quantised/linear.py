"""The operators between floats and codes: QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear."""

import math
from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from onnx import TensorProto

from app.models import narrow
from app.models.call import Call, DeferredOp, Result
from app.models.importer.files import DTYPES
from app.models.operators.table import ANY, operator
from app.models.quantisation import OF_CONSTANT, QUANTISED, Weights, deferred, dequantising, steps
from kernels.common.epilogue import Epilogue
from kernels.quantised import conversions
from kernels.quantised.conversions import Quantisation
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import ceil_div, spell_shape
from schemas.values import DType

BYTES = ("int8", "uint8")
_CODES = (*BYTES, "int16", "uint16")
_QUANTISE = ("QuantizeLinear", "com.microsoft.QuantizeLinear")
_DEQUANTISE = ("DequantizeLinear", "com.microsoft.DequantizeLinear")
_GRANULARITY = dict.fromkeys(("axis", "block_size"), ANY)
_PRECISIONS = (0, TensorProto.FLOAT, TensorProto.FLOAT16)


def typed(call: Call, position: int, dtypes: Collection[str], what: str) -> Buffer:
    """An input, which must have one of these dtypes."""
    if (dtype := call.spec(position).dtype) not in dtypes:
        raise call.refusal(f"not supported: {call.node.op} with {what} of {dtype}", "unsupported_operator")
    return call[position]


def single(call: Call, position: int, dtypes: Collection[str], what: str) -> Buffer:
    """An input that is one number."""
    if (buffer := typed(call, position, dtypes, what)).size != 1:
        raise call.refusal(f"its input {position}, {what}, must be one number, but is {call.spec(position)}")
    return buffer.shaped()


def has_zeros(call: Call, position: int) -> bool:
    """Whether there are zero points, and they may be other than 0."""
    return call.has(position) and ((known := call.constant(position)) is None or bool(known.any()))


def _quantisation(call: Call, codes: DType) -> Quantisation:
    shape, scales = call.spec(0).shape, typed(call, 1, FLOAT_DTYPES, "a scale")
    if call.has(2):
        own = call.spec(2)
        if own.dtype != codes:
            raise call.refusal(f"its zero point is {own.dtype}, but its codes are {codes}", "invalid_request")
        if own.shape != scales.shape and not own.size == scales.size == 1:
            shapes = f"{spell_shape(own.shape)}, but its scale has {spell_shape(scales.shape)}"
            raise call.refusal(f"its zero point has the shape {shapes}")
    zeros, block = call[2] if has_zeros(call, 2) else None, call.attribute("block_size", 0)
    if block < 0:
        raise call.refusal(f"its block_size is {block}, but may not be negative", "invalid_request")
    if scales.size == 1 and (not block or len(scales.shape) < 2):
        return Quantisation(scales, zeros)
    axis = call.axis(call.attribute("axis", 1), len(shape))
    wanted = (*shape[:axis], ceil_div(shape[axis], block), *shape[axis + 1 :]) if block else (shape[axis],)
    if scales.shape != wanted:
        how = f"along axis {axis}" + f" in blocks of {block}" * bool(block)
        needs = f"{spell_shape(shape)} {how} needs {spell_shape(wanted)}"
        raise call.refusal(f"its scale has the shape {spell_shape(scales.shape)}, but a tensor of {needs}")
    return Quantisation(scales, zeros, axis, block or None)


def _codes(call: Call) -> DType:
    """What a QuantizeLinear makes."""
    return DTYPES.get(call.attribute("output_dtype", 0)) or (call.spec(2).dtype if call.has(2) else "uint8")


def _floats(call: Call) -> DType:
    """What a DequantizeLinear makes."""
    return DTYPES.get(call.attribute("output_dtype", 0)) or call.spec(1).dtype


def _divides_in_half(call: Call) -> bool:
    return (DTYPES.get(call.attribute("precision", 0)) or call.spec(1).dtype) == "float16"


@operator(
    *_QUANTISE,
    attributes={
        **_GRANULARITY,
        "saturate": ANY,
        "precision": _PRECISIONS,
        "output_dtype": (0, *(number for number, dtype in DTYPES.items() if dtype in _CODES)),
    },
    dtypes=FLOAT_DTYPES,
)
def quantise(call: Call) -> DeferredOp:
    x, dtype = call[0], _codes(call)
    if dtype not in _CODES:
        raise call.refusal(f"not supported: {call.node.op} to {dtype}", "unsupported_operator")
    by, name = _quantisation(call, dtype), QUANTISED if call.constant(0) is None else OF_CONSTANT
    launch = partial(conversions.quantise, x=x, by=by, dtype=dtype, in_half=_divides_in_half(call))
    return deferred(launch, steps(x.shape, dtype), name=name)


@operator(*_DEQUANTISE, attributes={**_GRANULARITY, "output_dtype": _PRECISIONS}, dtypes=(*_CODES, "int32"))
def dequantise(call: Call) -> DeferredOp:
    # An export from quantisation-aware training quantises its float weights in the graph.
    known, maker = call.constant(0), call.operand(0).deferred
    codes = call[0]
    by = _quantisation(call, codes.dtype)
    if known is None and not (maker and maker.op.name == OF_CONSTANT):
        return dequantising(codes, by, _floats(call))
    bits = 8 * codes.itemsize if known is None else narrow.bits(known)
    if call.has(2) and bits < 8 and ((zeros := call.constant(2)) is None or narrow.bits(zeros) != bits):
        raise call.refusal(f"its codes have {bits} bits, but its zero point has not", "invalid_request")
    alone = dequantising(codes, by, _floats(call), OF_CONSTANT)
    return Weights(alone.op, alone.fields, alone.tensors, codes=codes, by=by, bits=bits)


def as_step(call: Call) -> Mapping[str, Any] | None:
    """The node as a step of an epilogue, if it is between float32 and codes, with one constant scale."""
    if call.node.op in _QUANTISE and not _divides_in_half(call):
        op, codes, real = "quantise", _codes(call), call.spec(0).dtype
    elif call.node.op in _DEQUANTISE:
        op, codes, real = "dequantise", call.spec(0).dtype, _floats(call)
    else:
        return None
    numbers = {}
    for position, name, dtype in ((1, "scale", "float32"), (2, "zero", codes))[: 1 + call.has(2)]:
        known = call.constant(position)
        if known is None or known.size != 1 or known.dtype != dtype or not math.isfinite(known.item()):
            return None
        numbers[name] = float(known.item())
    if codes not in _CODES or real != "float32" or call.attribute("block_size"):
        return None
    return {"op": op, "dtype": codes if op == "quantise" else real, **numbers}


def dynamically(call: Call, x: Buffer) -> tuple[Buffer, Buffer, Buffer]:
    """The codes, the scale and the zero point that DynamicQuantizeLinear gives."""
    scale, zero = conversions.fitted(call.layer, x)
    codes = call.result(x.shape, "uint8")
    conversions.quantise(call.layer, Epilogue(codes, with_codes=True), x=x, by=Quantisation(scale, zero), dtype="uint8")
    return codes, scale, zero


@operator("DynamicQuantizeLinear", dtypes=("float32",))
def quantise_dynamically(call: Call) -> list[Result]:
    return list(dynamically(call, call[0]))
