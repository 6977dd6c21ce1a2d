"""The plans of `depthwise_conv2d`: forward, in floats or QASYMM8, and backward."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from kernels import sources
from kernels.common import copies, post_ops, windows
from kernels.common.copies import Strided
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.common.sums import total
from kernels.layer import Given, Layer
from schemas.depthwise import DepthwiseConv2d, Quantization, Scale
from schemas.plan import Buffer
from schemas.post_ops import Activation, Add, port
from schemas.tensor import Tensor, ceil_div
from schemas.window import Windowed

# How many rows of results a work-item makes.
ROWS = 2
MOST_EXACT_TAPS = 2**24 // 255**2
# Further to the left, any sum but 0 is clamped all the same; further to the right, any rounds to 0.
_MOST_LEFT, _MOST_RIGHT = 12, 62


def window(body: Windowed) -> dict[str, Given]:
    rows, columns = body.axes
    return {name: (getattr(rows, name), getattr(columns, name)) for name in ("taps", "stride", "dilation", "before")}


def _is_3x3(body: Windowed) -> bool:
    return body.layout == "nchw" and all(axis.span == axis.taps == 3 and axis.stride <= 3 for axis in body.axes)


def _takes_aligned_rows(body: Windowed) -> bool:
    return _is_3x3(body) and body.axes[1].extent % 4 == 0


def _used(body: Windowed) -> tuple[range, range]:
    """The rows and columns of x that are read."""
    rows, columns = (axis.reached for axis in body.axes)
    return rows, range(columns.start, ceil_div(columns.stop, 4) * 4) if _takes_aligned_rows(body) else columns


def reads(body: Windowed) -> Mapping[str, range]:
    return {"x": windows.flat_range(body, *_used(body))}


def _kernel(body: Windowed, layer: Layer) -> Kernel:
    (rows, columns), x, weights = body.axes, layer["x"], layer["weights"]
    filters, bands = weights.shape[0], ceil_div(rows.outputs, ROWS)
    multiplier = filters // body.channels
    indices = IndexMath.reaching(windows.reach(body) * multiplier * 4, 4 * weights.size)
    macros: dict[str, object] = {"T": STORAGE[x.dtype], "ROWS": ROWS, "QUANTISED": False, "LONG_SUMS": False}
    given: dict[str, Given] = window(body) | {
        "x": x,
        "extent": (rows.extent, columns.extent),
        "outputs": (rows.outputs, columns.outputs),
    }
    given["used"] = [each.stop for each in _used(body)]
    if body.layout == "nchw":
        name, across, others = "planes", columns.outputs, filters
        given["weights"] = weights
        if _is_3x3(body):
            whole = _takes_aligned_rows(body)
            macros |= {"STRIDE_Y": rows.stride, "STRIDE_X": columns.stride}
            macros |= {"WHOLE_X": whole, "SHIFT": -columns.before % 4 * whole}
    else:
        name, across, others = "pixels", filters, columns.outputs
        packed = layer.scratch("swizzled", (ceil_div(filters, 4), 1, rows.taps, columns.taps, 4), weights.dtype)
        given["weights"] = copies.swizzle(layer, packed, Strided.dense(weights, (filters, *packed.shape[1:4])))
        given["columns"], macros["WHOLE_X"] = indices.divisor(columns.outputs), multiplier == 1 and filters % 4 == 0
    divisors = {"filters": filters, "multiplier": multiplier, "bands": bands, "quads": ceil_div(across, 4)}
    items = math.prod((x.shape[0], others, bands, divisors["quads"]))
    given |= {"size": items, **{name: indices.divisor(number) for name, number in divisors.items()}}
    return Kernel(
        f"depthwise/{name}.cl", f"depthwise_{name}", macros, indices, given, items, across % 4 == 0, body.channel_axis
    )


def convolve(body: Windowed, layer: Layer, epilogue: Epilogue) -> None:
    if epilogue.dst.size:
        epilogue.launch(layer, _kernel(body, layer))


def forward(body: Windowed, layer: Layer) -> None:
    """Plans a depthwise convolution, or a `conv2d` with one channel in each group."""
    if not isinstance(body, DepthwiseConv2d) or body.quantization is None:
        epilogue = windows.with_bias(body, layer["dst"], layer.get("bias"))
        convolve(body, layer, post_ops.fuse(epilogue, layer, body.post_ops))
    elif layer["dst"].size:
        kernel, (macros, given) = _kernel(body, layer), _quantised_arguments(body, body.quantization, layer)
        kernel = replace(kernel, macros={**kernel.macros, **macros}, given={**kernel.given, **given})
        _quantised_epilogue(body, body.quantization, layer).launch(layer, kernel)


def backward(body: Windowed, derivative: Layer, gradient: Layer) -> None:
    d_x, d_weights, d_bias = derivative.get("d_x"), gradient.get("d_weights"), gradient.get("d_bias")

    def recompute(dst: Buffer) -> None:
        convolve(body, derivative, windows.with_bias(body, dst, derivative.get("bias")))

    g = post_ops.Unfused(derivative, body.post_ops, recompute).backward(wanted=any((d_x, d_weights, d_bias)))
    if d_x:
        _launch(body, derivative, "depthwise_derivative", g, "weights", d_x)
    if d_weights:
        by_image = gradient.scratch("by_image", (g.shape[0], *d_weights.shape))
        _launch(body, gradient, "depthwise_gradient", g, "x", by_image)
        total(gradient, d_weights, by_image)
    if d_bias:
        total(gradient, windows.per_channel(body, d_bias), g)


def _launch(body: Windowed, layer: Layer, kernel: str, g: Buffer, other: str, dst: Buffer) -> None:
    x, indices = layer["x"], IndexMath.reaching(windows.reach(body), g.size, dst.size, layer["weights"].size)
    program = sources.program(
        "depthwise/backward.cl", {"T": STORAGE[x.dtype], "G_T": STORAGE[g.dtype], **indices.macros}
    )
    given: dict[str, Given] = window(body) | {"size": dst.size, "g": g, other: layer[other]}
    for name, buffer in (("x", x), ("g", g)):
        given[f"{name}_extents"] = windows.in_nchw_order(body, buffer.shape)
        given[f"{name}_strides"] = windows.strides(body, buffer)
    layer.launch(program, kernel, dst.size, given, {"dst": dst})


def _quantised_arguments(
    body: DepthwiseConv2d, scales: Quantization, layer: Layer
) -> tuple[dict[str, object], dict[str, Given]]:
    """The macros and arguments that `common.cl` describes."""
    filters, *taps = body.weights.dims
    # The fraction has a float32's 24 bits, so Q is exact, and below 2^31.
    fraction, exponent = math.frexp(scales.multiplier)
    shifts = min(max(exponent, 0), _MOST_LEFT), min(max(-exponent, 0), _MOST_RIGHT)
    given: dict[str, Given] = {
        "x_zero": scales.x.zero_point,
        "w_zero": scales.weights.zero_point,
        "rescale": (int(fraction * 2**31), *shifts, scales.dst.zero_point),
        "bias": layer.get("bias") or layer.constant("no_bias", Tensor(dtype="int32", shape=[filters])),
    }
    return {"QUANTISED": True, "LONG_SUMS": math.prod(taps) > MOST_EXACT_TAPS}, given


def _quantise(value: float, scale: Scale) -> int:
    """Quantises a value. The quotient is a float32, and a tie goes away from zero."""
    with np.errstate(over="ignore"):
        steps = float(np.clip(np.float32(value) / np.float32(scale.scale), -256, 256))
    return min(max(int(math.copysign(math.floor(abs(steps) + 0.5), steps)) + scale.zero_point, 0), 255)


def bounds(step: Activation, scale: Scale) -> tuple[int, int]:
    """A relu's quantised bounds, the upper first, as for `lu_bounded_relu`."""
    a, b = step.parameters
    upper = 255 if step.function == "relu" else _quantise(a, scale)
    return upper, _quantise(b if step.function == "lu_bounded_relu" else 0, scale)


def _quantised_epilogue(body: DepthwiseConv2d, scales: Quantization, layer: Layer) -> Epilogue:
    steps = Epilogue(layer["dst"])
    for position, step in enumerate(body.post_ops):
        name = port(position)
        if isinstance(step, Activation):
            post_ops.activate(steps, name, "lu_bounded_relu", bounds(step, scales.dst))
        else:
            assert isinstance(step, Add)
            steps.then(f"combine_add_{step.policy}(r, {{{name}}})", {name: layer[name]})
    return steps
