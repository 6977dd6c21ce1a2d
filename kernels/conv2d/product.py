"""Launches a convolution, as a tiled product (`conv2d.cl`) or by Winograd's method (`winograd.cl`)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from kernels import sources
from kernels.common import chunks, copies, tiles, tuning
from kernels.common.copies import Strided
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.common.tilings import Product, TensorTiling, Winograd
from kernels.gemm.plan import Operand, multiply
from kernels.layer import Given, Layer
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div

Pair = tuple[int, int]
FACTOR = 16
_POINTS = 16
_WINOGRAD = "conv2d/winograd.cl"


@dataclass(frozen=True)
class Convolution:
    """The operands and geometry of a convolution, or of either of its gradients. Pairs are (rows, columns)."""

    x: Strided
    weights: Strided
    groups: int
    outputs: Pair
    stride: Pair
    dilation: Pair
    before: Pair
    # A bound on the index of any tap.
    reach: int
    # How many pixels lie side by side in dst for each filter. None has the filters side by side.
    run: int | None
    spread: Pair = (1, 1)
    channel_axis: int | None = None
    # Of operands that have codes: `x_zero` and `weight_zeros`, as `conv2d.cl` describes them.
    zero_points: Mapping[str, Buffer] = field(default_factory=dict)
    # Whether the weights are constants, whose packing a request does not pay for.
    is_prepacked: bool = False

    @property
    def depth(self) -> int:
        return math.prod(self.weights.extents[1:])

    @property
    def pixels(self) -> int:
        return self.x.extents[0] * math.prod(self.outputs)

    @property
    def by_channel(self) -> bool:
        x = self.x
        aligned = all(stride % 4 == 0 for stride in (x.group_stride, x.strides[0], *x.strides[2:], x.extents[1]))
        return self.run is None and x.strides[1] == 1 and aligned

    @property
    def padded_run(self) -> int:
        return ceil_div(self.run or self.pixels, 4) * 4

    @property
    def lines(self) -> int:
        """The pixels, with each run padded."""
        return self.pixels // (self.run or self.pixels) * self.padded_run

    @property
    def keeps_planes(self) -> bool:
        """Whether dst is [N, O, H, W], and the window moves one pixel at a time."""
        return self.run == math.prod(self.outputs) and self.stride == self.spread == (1, 1)

    @property
    def is_pointwise(self) -> bool:
        """Whether each plane of dst is a sum of planes of x, which are dense."""
        extent, taps = tuple(self.x.extents[2:]), tuple(self.weights.extents[2:])
        is_dense = tuple(self.x.strides[2:]) == (extent[1], 1)
        return self.keeps_planes and is_dense and (taps, self.before, extent) == ((1, 1), (0, 0), self.outputs)


def _product(device: DeviceTraits, task: Convolution) -> Product:
    filters, operands = task.weights.extents[0], (task.x, task.weights)
    m, n = (task.pixels, filters) if task.run is None else (filters, task.lines)
    product = Product(task.groups, m, n, task.depth, not task.is_pointwise, transformed=_winograd_product(task))
    if not chunks.take(device, task.x.buffer, task.weights.buffer):
        return product
    repacked = sum(chunks.repacked(each, task.groups) for each in (operands[:1] if task.is_prepacked else operands))
    return replace(product, repacked=repacked, tf32=task.x.buffer.dtype == "float32")


def convolve(layer: Layer, task: Convolution, epilogue: Epilogue) -> None:
    if not epilogue.dst.size:
        return
    product = _product(layer.device, task)
    method = tuning.choose(layer.device, product)
    if isinstance(method, Winograd):
        _convolve_by_winograd(layer, task, epilogue)
        return
    filters, channels, tap_rows, tap_columns = task.weights.extents
    macros: dict[str, object] = {"FILTERS_LAST": task.run is None, "SPREAD": task.spread != (1, 1)}
    if isinstance(method, TensorTiling):
        x = chunks.of_channels(layer, task.x, task.groups)
        channels = x.extents[1]
        weights = chunks.of_filters(layer, task.weights, task.groups)
        product = replace(product, k=tap_rows * tap_columns * channels * chunks.length(x.buffer))
        macros |= {"X_T": "uint4", "W_T": "uint4", "BY_CHANNEL": True}
        of_x, of_weights = ("A", "B") if task.run is None else ("B", "A")
        macros |= {f"ROUNDED_{of_x}": x.buffer is not task.x.buffer or not method.tf32, f"ROUNDED_{of_weights}": True}
    else:
        x, shape = task.x, (task.groups * ceil_div(filters, FACTOR), channels, tap_rows, tap_columns, FACTOR)
        weights = copies.swizzle(layer, layer.scratch("swizzled", shape, task.weights.buffer.dtype), task.weights)
        is_aligned = all(each % 4 == 0 for each in (task.run or 0, x.group_stride, *x.strides[:2]))
        macros |= {"X_T": STORAGE[x.buffer.dtype], "W_T": STORAGE[weights.dtype], "FACTOR": FACTOR}
        macros |= {"BY_CHANNEL": task.by_channel, "POINTWISE": task.is_pointwise * (1 + is_aligned)}
        macros |= {"WEIGHT_ZEROS": True} if "weight_zeros" in task.zero_points else {}
    indices = IndexMath.reaching(task.reach, x.buffer.size, weights.size, epilogue.dst.size, task.lines)
    divisors = {
        "channels": channels,
        "taps": tap_rows * tap_columns,
        "tap_columns": tap_columns,
        "padded_run": task.padded_run,
        "plane": math.prod(task.outputs),
        "plane_columns": task.outputs[1],
        "spread_y": task.spread[0],
        "spread_x": task.spread[1],
    }
    given: dict[str, Given] = {name: indices.divisor(number) for name, number in divisors.items()}
    given |= {"groups": task.groups, "filters": filters, **task.zero_points}
    given |= {"x": x.buffer, "extent": x.extents[2:], "strides": x.strides, "weights": weights}
    given |= {"group_stride": x.group_stride, "pixels": task.pixels, "run": task.run or task.pixels}
    given |= {"stride": task.stride, "dilation": task.dilation, "before": task.before}
    whole = (task.run or filters) % 4 == 0
    kernel = Kernel("conv2d/conv2d.cl", "conv2d", macros, indices, given, 0, whole, task.channel_axis)
    tiles.launch(layer, epilogue, kernel, product, method)


def _grid(task: Convolution) -> tuple[int, int]:
    """Of the pairs of Winograd's tiles in a plane."""
    return ceil_div(task.outputs[0], 2), ceil_div(task.outputs[1], 4)


def _pairs(task: Convolution) -> int:
    bands, quads = _grid(task)
    return ceil_div(task.x.extents[0] * bands * quads, 2) * 2


def _winograd_product(task: Convolution) -> Product | None:
    """The GEMMs that Winograd's method would take, if it can make this convolution."""
    filters, channels, *taps = task.weights.extents
    is_plain = task.keeps_planes and task.groups == 1 and task.dilation == (1, 1) and taps == [3, 3]
    if not (is_plain and task.x.buffer.size and task.x.buffer.dtype == task.weights.buffer.dtype == "float32"):
        return None
    return Product(_POINTS, filters, 2 * _pairs(task), channels)


def _convolve_by_winograd(layer: Layer, task: Convolution, epilogue: Epilogue) -> None:
    (filters, channels, _, _), pairs, (bands, quads) = task.weights.extents, _pairs(task), _grid(task)
    weights = layer.scratch("transformed", (_POINTS, channels, filters))
    patches = layer.scratch("patches", (_POINTS, channels, 2 * pairs))
    sums = layer.scratch("sums", (_POINTS, filters, 2 * pairs))
    indices = IndexMath.reaching(task.reach, weights.size, patches.size, sums.size)
    program = sources.program(_WINOGRAD, indices.macros)

    of_weights: dict[str, Given] = {"channels": channels, "start": task.weights.start}
    of_weights |= {"weight_strides": task.weights.strides, "weights": task.weights.buffer}
    of_x: dict[str, Given] = {"pairs": indices.divisor(pairs), "bands": indices.divisor(bands)}
    of_x |= {"quads": indices.divisor(quads), "images": task.x.extents[0], "extent": task.x.extents[2:]}
    of_x |= {"strides": task.x.strides, "before": task.before, "x": task.x.buffer}

    given: dict[str, Given] = {**of_weights, "size": channels * filters, "filters": indices.divisor(filters)}
    layer.launch(program, "winograd_weights", channels * filters, given, {"dst": weights})
    layer.launch(program, "winograd_patches", channels * pairs, of_x | {"size": channels * pairs}, {"dst": patches})
    multiply(layer, Operand(weights, k_last=False), Operand(patches, k_last=False), Epilogue(sums))
    given = {**of_x, **of_weights, "size": filters * pairs, "filters": filters, "outputs": task.outputs, "sums": sums}
    whole = task.outputs[1] % 4 == 0
    epilogue.launch(
        layer, Kernel(_WINOGRAD, "winograd_results", {}, indices, given, filters * pairs, whole, task.channel_axis)
    )
