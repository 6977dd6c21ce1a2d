"""Resize, and Upsample, which it replaced. Each axis that changes is one pass."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.table import ANY, operator
from kernels.resize import COORDINATES, EXACT_IN_FLOAT32, RADII, ROUNDINGS, Filter, Stretch, resample
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import spell_shape

# The host makes the tables before the limits have seen the plan.
MOST_TAPS = 2**21
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
_ATTRIBUTES = {
    "mode": RADII,
    "coordinate_transformation_mode": COORDINATES,
    "nearest_mode": ROUNDINGS,
    "keep_aspect_ratio_policy": _POLICIES,
    **dict.fromkeys(("antialias", "axes", "cubic_coeff_a", "exclude_outside", "extrapolation_value", "scales"), ANY),
}


def _blends_integers(node: OnnxNode, dtype: str) -> str | None:
    mode = node.attributes["mode"]
    return None if mode == "nearest" or dtype in FLOAT_DTYPES else f"{node.op} of {dtype} with the mode {mode}"


@operator("Resize", "Upsample", attributes=_ATTRIBUTES, deciding=(1, 2, 3), also_unsupported=_blends_integers)
def resize(call: Call) -> Buffer:
    x, stretches = call[0], _stretches(call)
    shape = call.fitting([stretches[axis].length if axis in stretches else n for axis, n in enumerate(x.shape)])
    if 0 in shape:
        return call.result(shape)
    if not x.size:
        raise call.refusal(f"an empty tensor, {spell_shape(x.shape)}, cannot be resized to {spell_shape(shape)}")
    # Those that shrink go first, so that nothing on the way is larger than both ends.
    passes = sorted(
        ((axis, each) for axis, each in stretches.items() if each != Stretch(each.extent, each.extent, 1)),
        key=lambda each: (each[1].length / each[1].extent, -each[0]),
    )
    if (taps := sum(_filter(call, each).count(each) * each.length for _, each in passes)) > MOST_TAPS:
        message = f"resizing to {spell_shape(shape)} takes {taps:,} taps along its axes, but {MOST_TAPS:,} is the most"
        raise call.refusal(message, "limit_exceeded")
    for axis, stretch in passes:
        is_stored = call.attribute("mode") == "nearest" or axis == passes[-1][0]
        dst = call.result((*x.shape[:axis], stretch.length, *x.shape[axis + 1 :]), None if is_stored else "float32")
        table = _filter(call, stretch).taps(stretch)
        x = resample(call.layer, dst, x, axis, table, call.attribute("extrapolation_value", 0.0))
    return x


def _filter(call: Call, stretch: Stretch) -> Filter:
    """Before opset 11, ONNX does not say where an element lies. The defaults for those are ONNX Runtime's."""
    return Filter(
        mode=call.attribute("mode"),
        coordinates=call.attribute("coordinate_transformation_mode", "asymmetric"),
        rounding=call.attribute("nearest_mode", "ceil" if stretch.scale < 1 else "floor"),
        cubic_a=call.attribute("cubic_coeff_a", -0.75),
        antialias=bool(call.attribute("antialias")),
        exclude_outside=bool(call.attribute("exclude_outside")),
    )


def _floats(call: Call, position: int, count: int, name: str) -> list[float]:
    """From an input, or from the attribute that Upsample has in its place before opset 9."""
    values = call.values(position) if call.has(position) else np.array(call.attribute(name, ()))
    if values.size != count or not np.isfinite(values).all():
        raise call.refusal(f"its {name} must be {count} finite numbers")
    with np.errstate(over="ignore"):
        return [float(each) for each in np.nan_to_num(values.astype(np.float32)).reshape(-1)]


def _stretches(call: Call) -> dict[int, Stretch]:
    shape, scales_at = call.spec(0).shape, 1 if call.version < 11 else 2
    axes = call.axes(call.attribute("axes") or range(len(shape)), len(shape))
    extents, sizes = [shape[axis] for axis in axes], call.ints(3)
    if bool(sizes) == (call.spec(scales_at).size > 0 if call.has(scales_at) else call.version < 9):
        raise call.refusal("it needs either scales or sizes")
    found = _to_sizes(call, extents, sizes) if sizes else _by_scales(call, extents, scales_at)
    if call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        roi = _floats(call, 1, 2 * len(axes), "roi")
        found = [replace(each, region=(roi[i], roi[i + len(axes)])) for i, each in enumerate(found)]
    return dict(zip(axes, found, strict=True))


def _by_scales(call: Call, extents: list[int], position: int) -> list[Stretch]:
    scales = _floats(call, position, len(extents), "scales")
    if min(scales) <= 0:
        raise call.refusal(f"its scales, {scales}, must be above 0")
    return [Stretch(n, _scaled(n, scale), scale) for n, scale in zip(extents, scales, strict=True)]


def _scaled(extent: int, scale: float) -> int:
    """In float32, as ONNX Runtime has it, so that 10 * 0.7f is 7."""
    length = extent * scale
    return math.floor(float(np.float32(length)) if length < EXACT_IN_FLOAT32 else length)


def _to_sizes(call: Call, extents: list[int], sizes: list[int]) -> list[Stretch]:
    if len(sizes) != len(extents) or min(sizes) < 0:
        raise call.refusal(f"its sizes, {sizes}, do not suit axes of {spell_shape(extents)}")
    scales = [Fraction(size, extent or 1) for size, extent in zip(sizes, extents, strict=True)]
    if (choose := _POLICIES[call.attribute("keep_aspect_ratio_policy", "stretch")]) is None:
        return list(map(Stretch, extents, sizes, scales))
    scale = choose(scales)
    return [Stretch(extent, math.floor(extent * scale + Fraction(1, 2)), scale) for extent in extents]
