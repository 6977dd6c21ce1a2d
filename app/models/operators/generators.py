"""Operators that make a tensor from a few numbers, or put such numbers around or into one."""

import math

import numpy as np

from app.models.call import Call
from app.models.importer.files import DTYPES
from app.models.operators.movement import dense
from app.models.operators.table import ANY, operator
from kernels.math import REALS
from kernels.movement import patterns
from kernels.movement.strided import Window, copy, fill
from schemas.plan import Buffer
from schemas.tensor import spell_shape
from schemas.values import DType


def single(call: Call, value: float, dtype: DType) -> Buffer:
    with np.errstate(all="ignore"):
        return call.table("value", np.array(value).astype(dtype))


def _number(call: Call, position: int) -> float:
    values = call.values(position)
    if values.size != 1:
        raise call.refusal(f"its input {position} must be one number, but has the shape {spell_shape(values.shape)}")
    if not math.isfinite(number := values.item()):
        raise call.refusal(f"its input {position} is {number}")
    return number  # type: ignore[no-any-return]


@operator("ConstantOfShape", attributes={"value": ANY}, deciding=(0,), folds=True)
def constant_of_shape(call: Call) -> Buffer:
    value = call.table("value", call.attribute("value", np.zeros(1, np.float32)))
    if value.size != 1:
        raise call.refusal(f"its value must be one number, but has the shape {spell_shape(value.shape)}")
    return fill(call.layer, call.result(call.ints(0) or [], value.dtype), value)


@operator(
    "Range",
    attributes={"stash_type": (1,)},
    dtypes=(*REALS, "int16", "int32", "int64"),
    deciding=(0, 1, 2),
    folds=True,
)
def range_(call: Call) -> Buffer:
    call.require_one_dtype(0, 1, 2)
    start, limit, delta = (_number(call, position) for position in range(3))
    if delta == 0:
        raise call.refusal("its delta is 0")
    count = -((start - limit) // delta) if isinstance(delta, int) else math.ceil((limit - start) / delta)
    return patterns.count_up(call.layer, call.result([max(int(count), 0)]), start, delta)


@operator("EyeLike", attributes={"dtype": DTYPES, "k": ANY}, ranks=(2,))
def eye_like(call: Call) -> Buffer:
    x, k = call.spec(0), call.attribute("k")
    dst = call.result(x.shape, DTYPES.get(call.attribute("dtype"), x.dtype))
    return patterns.band(call.layer, dst, single(call, 1, dst.dtype), k, k)


@operator("Trilu", attributes={"upper": ANY}, deciding=(1,))
def trilu(call: Call) -> Buffer:
    x, k = call[0], _number(call, 1) if call.has(1) else 0
    if len(x.shape) < 2:
        raise call.refusal(f"a tensor of shape {spell_shape(x.shape)} has no matrices")
    diagonals = (k, math.inf) if call.attribute("upper") else (-math.inf, k)
    return patterns.band(call.layer, call.result(x.shape), x, *diagonals)


@operator("OneHot", attributes={"axis": ANY}, dtypes=set(DTYPES.values()) - {"bool", "float64"}, deciding=(1,))
def one_hot(call: Call) -> Buffer:
    """ONNX defines an index outside the depth to set nothing, and models rely on that, so it is no finding."""
    indices, depth, values = call[0], int(_number(call, 1)), call[2]
    if values.size != 2:
        raise call.refusal(f"its values must be two, but have the shape {spell_shape(values.shape)}")
    axis = call.axis(call.attribute("axis"), len(indices.shape) + 1)
    dst = call.result((*indices.shape[:axis], depth, *indices.shape[axis:]), values.dtype)
    return patterns.one_hot(call.layer, dst, indices, values, axis, wraps=call.version >= 11)


@operator("Dropout", attributes={"ratio": ANY, "seed": ANY}, deciding=(2,))
def dropout(call: Call) -> list[Buffer]:
    x = call[0]
    if call.has(2) and _number(call, 2):
        raise call.refusal("not supported: Dropout in training mode", "unsupported_operator")
    if not call.wants(1):
        return [x]
    mask = call.result(x.shape, "bool" if call.version >= 10 else x.dtype)
    return [x, fill(call.layer, mask, single(call, 1, mask.dtype))]


@operator(
    "Pad", attributes={"mode": ("constant", "edge", "reflect", "wrap"), "pads": ANY, "value": ANY}, deciding=(1, 3)
)
def pad(call: Call) -> Buffer:
    """Negative pads are taken off first, so what they remove is neither mirrored nor wrapped."""
    x, mode, pads, listed = call[0], call.attribute("mode"), call.ints(1, "pads") or [], call.ints(3)
    axes = call.axes(range(len(x.shape)) if listed is None else listed, len(x.shape))
    if len(pads) != 2 * len(axes):
        raise call.refusal(f"it has {len(pads)} pads for {len(axes)} axes, but needs two for each")
    kept, shape, befores = Window.on(x), list(x.shape), [0] * len(x.shape)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        kept = kept.cut(axis, max(-before, 0), max(shape[axis] + min(before, 0) + min(after, 0), 0))
        shape[axis], befores[axis] = shape[axis] + before + after, max(before, 0)
    if kept.shape == call.fitting(shape):
        return dense(call, kept)
    if mode == "constant" or 0 in shape:
        inside = Window.on(dst := fill(call.layer, call.result(shape), _filler(call)))
        for axis in axes:
            inside = inside.cut(axis, befores[axis], kept.shape[axis])
        copy(call.layer, inside, kept)
        return dst
    if 0 in kept.shape:
        raise call.refusal(f"the pads {pads} leave nothing of {spell_shape(x.shape)} to pad from with {mode}")
    x = dense(call, kept)
    for axis in sorted((axis for axis in axes if shape[axis] != kept.shape[axis]), reverse=True):
        dst = call.result((*x.shape[:axis], *shape[axis:]))
        x = patterns.extend(call.layer, dst, x, axis, befores[axis], mode)
    return x


def _filler(call: Call) -> Buffer:
    if not call.has(2) or not call.spec(2).size:
        return single(call, call.attribute("value", 0), call.spec(0).dtype)
    call.require_one_dtype(0, 2)
    if call.spec(2).size != 1:
        raise call.refusal(f"its constant_value must be one number, not of shape {spell_shape(call.spec(2).shape)}")
    return call[2]
