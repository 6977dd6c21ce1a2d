"""Launches `conv2d.cl`, which also makes both gradients, since each is a convolution of other operands."""

import math
from dataclasses import dataclass

from kernels.common import copies, tiles
from kernels.common.copies import Strided
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import Indices
from kernels.common.tuning import Product
from kernels.layer import Given, Layer
from schemas.tensor import ceil_div

FACTOR = 16
Pair = tuple[int, int]


@dataclass(frozen=True)
class Convolution:
    """Pairs are (rows, columns)."""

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


def convolve(layer: Layer, task: Convolution, epilogue: Epilogue) -> None:
    if not epilogue.dst.size:
        return
    filters, channels, tap_rows, tap_columns = task.weights.extents
    shape = (task.groups * ceil_div(filters, FACTOR), channels, tap_rows, tap_columns, FACTOR)
    packed = copies.swizzle(layer, layer.scratch("swizzled", shape, task.weights.buffer.dtype), task.weights)
    run = task.run or task.pixels
    padded_run = ceil_div(run, 4) * 4
    lines = task.pixels // run * padded_run
    indices = Indices.reaching(task.reach, task.x.buffer.size, packed.size, epilogue.dst.size, lines)
    divisors = {
        "channels": channels,
        "taps": tap_rows * tap_columns,
        "tap_columns": tap_columns,
        "padded_run": padded_run,
        "plane": math.prod(task.outputs),
        "plane_columns": task.outputs[1],
        "spread_y": task.spread[0],
        "spread_x": task.spread[1],
    }
    given: dict[str, Given] = {name: indices.divisor(number) for name, number in divisors.items()}
    given |= {"groups": task.groups, "filters": filters}
    given |= {"x": task.x.buffer, "extent": task.x.extents[2:], "strides": task.x.strides, "weights": packed}
    given |= {"group_stride": task.x.group_stride, "pixels": task.pixels, "run": run}
    given |= {"stride": task.stride, "dilation": task.dilation, "before": task.before}
    macros = {
        "X_T": STORAGE[task.x.buffer.dtype],
        "W_T": STORAGE[packed.dtype],
        "FACTOR": FACTOR,
        "FILTERS_LAST": task.run is None,
        "BY_CHANNEL": task.by_channel,
        "SPREAD": task.spread != (1, 1),
    }
    whole = (task.run or filters) % 4 == 0
    kernel = Kernel("conv2d/conv2d.cl", "conv2d", macros, indices, given, 0, whole, task.channel_axis)
    m, n = (task.pixels, filters) if task.run is None else (filters, lines)
    tiles.launch(layer, epilogue, kernel, Product(task.groups, m, n, task.depth, of_patches=True))
