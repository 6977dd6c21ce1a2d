"""The plans of `conv2d`, forward and backward, and of `weight_swizzle`."""

import math
from collections.abc import Mapping
from dataclasses import replace

from kernels.common import copies, post_ops, windows
from kernels.common.copies import Strided
from kernels.common.epilogue import Epilogue
from kernels.common.sums import total
from kernels.conv2d.product import Convolution, convolve
from kernels.depthwise import plan as depthwise
from kernels.gemm.plan import Operand, multiply
from kernels.layer import Layer
from schemas.conv2d import Conv2d, WeightSwizzle
from schemas.plan import Buffer
from schemas.tensor import ceil_div, dense_strides


def _grouped(body: Conv2d, buffer: Buffer) -> Strided:
    """For x, dst or a gradient of either."""
    images, channels, *plane = windows.in_nchw_order(body, buffer.shape)
    strides, each = windows.strides(body, buffer), channels // body.groups
    return Strided(buffer, (images, each, *plane), strides, each * strides[1])


def _swapped(tensor: Strided) -> Strided:
    """With its first two axes in each other's place."""
    (first, second, *plane), (one, other, *steps) = tensor.extents, tensor.strides
    return replace(tensor, extents=(second, first, *plane), strides=(other, one, *steps))


def convolution(body: Conv2d, x: Buffer, weights: Buffer) -> Convolution:
    (rows, columns), (filters, *rest) = body.axes, weights.shape
    return Convolution(
        x=_grouped(body, x),
        weights=Strided.dense(weights, (filters // body.groups, *rest)),
        groups=body.groups,
        outputs=(rows.outputs, columns.outputs),
        stride=(rows.stride, columns.stride),
        dilation=(rows.dilation, columns.dilation),
        before=(rows.before, columns.before),
        reach=windows.reach(body),
        run=rows.outputs * columns.outputs if body.layout == "nchw" else None,
        channel_axis=body.channel_axis,
    )


def is_depthwise(body: Conv2d) -> bool:
    """Whether the depthwise kernels should run instead, since a tile would be nearly empty."""
    return body.groups == body.channels > 1


def forward(body: Conv2d, layer: Layer) -> None:
    if is_depthwise(body):
        depthwise.forward(body, layer)
        return
    epilogue = windows.with_bias(body, layer["dst"], layer.get("bias"))
    convolve(layer, convolution(body, layer["x"], layer["weights"]), post_ops.fuse(epilogue, layer, body.post_ops))


def forward_from(body: Conv2d, layer: Layer, x_layout: str) -> None:
    """For a model, whose weights are constants. Without groups, x need not have the body's layout."""
    if body.groups != 1:
        forward(body, layer)
        return
    x, weights = layer["x"], layer["weights"]
    epilogue = post_ops.fuse(windows.with_bias(body, layer["dst"], layer.get("bias")), layer, body.post_ops)
    if x_layout == body.layout == "nhwc" and all(
        (axis.taps, axis.stride, axis.padded) == (1, 1, axis.extent) for axis in body.axes
    ):
        multiply(layer, Operand(x, k_last=True), Operand(weights.shaped(*weights.shape[:2]), k_last=True), epilogue)
        return
    task = convolution(body, x, weights)
    strides = dense_strides([task.x.extents["nchw".index(name)] for name in x_layout])
    own = replace(task.x, strides=[strides[x_layout.index(name)] for name in "nchw"], group_stride=0)
    convolve(layer, replace(task, x=own, is_prepacked=True), epilogue)


def backward(body: Conv2d, derivative: Layer, gradient: Layer) -> None:
    if is_depthwise(body):
        depthwise.backward(body, derivative, gradient)
        return
    task = convolution(body, derivative["x"], derivative["weights"])
    d_x, d_weights, d_bias = derivative.get("d_x"), gradient.get("d_weights"), gradient.get("d_bias")

    def recompute(dst: Buffer) -> None:
        convolve(derivative, task, windows.with_bias(body, dst, derivative.get("bias")))

    g = post_ops.Unfused(derivative, body.post_ops, recompute).backward(wanted=any((d_x, d_weights, d_bias)))
    if d_x:
        convolve(derivative, _to_input(body, task, _grouped(body, g)), Epilogue(d_x))
    if d_weights:
        _to_weights(gradient, task, _grouped(body, g), d_weights)
    if d_bias:
        total(gradient, windows.per_channel(body, d_bias), g)


def _to_input(body: Conv2d, task: Convolution, g: Strided) -> Convolution:
    """The input's gradient: a convolution of the gradient, dilated by the stride, with the flipped kernel."""
    (rows, columns), weights = body.axes, _swapped(task.weights)
    turned = (*weights.strides[:2], -columns.taps, -1)
    return replace(
        task,
        x=g,
        weights=replace(weights, strides=turned, start=rows.taps * columns.taps - 1),
        outputs=(rows.extent, columns.extent),
        stride=(1, 1),
        before=(rows.span - 1 - rows.before, columns.span - 1 - columns.before),
        spread=task.stride,
        reach=task.reach * max(1, ceil_div(body.weights.dims[0], max(body.channels, 1))),
        run=None if task.run is None else rows.extent * columns.extent,
    )


def _to_weights(layer: Layer, task: Convolution, g: Strided, d_weights: Buffer) -> None:
    """Each channel of x is an image whose channels are the batch, and the gradient is the kernel."""
    _, _, tap_rows, tap_columns = task.weights.extents
    swapped = replace(
        task,
        x=_swapped(task.x),
        weights=_swapped(g),
        outputs=(tap_rows, tap_columns),
        stride=task.dilation,
        dilation=task.stride,
        run=math.prod(d_weights.shape[1:]),
        channel_axis=None,
    )
    convolve(layer, swapped, Epilogue(d_weights))


def reads(body: Conv2d) -> Mapping[str, range]:
    if is_depthwise(body):
        return depthwise.reads(body)
    rows, columns = body.axes
    return {"x": windows.flat_range(body, rows.reached, columns.reached)}


def swizzle(body: WeightSwizzle, layer: Layer) -> None:
    copies.swizzle(layer, layer["dst"], Strided.dense(layer["weights"], body.weights.dims))
