"""Pools of one to three axes, in `pool.cl`, and the usual MaxPool, in `maxima.cl`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from kernels import sources
from kernels.common.epilogue import STORAGE
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from kernels.math import Fold, value_macros
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import dense_strides

_AXES = ("depth", "height", "width")
_MOST_UNROLLED_TAPS = 25


@dataclass(frozen=True)
class PoolAxis:
    """A pool's window along one axis."""

    extent: int = 1
    windows: int = 1
    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0

    @property
    def reach(self) -> int:
        """No position that the kernel works out is further from 0."""
        return self.before + self.extent + self.after + self.stride + (self.taps + 1) * self.dilation


@dataclass(frozen=True)
class Pool:
    """A pooling operation: a reduction over sliding windows."""

    fold: Fold
    # The last axes of x, three at most.
    axes: Sequence[PoolAxis]
    counts_padding: bool = False
    # Whether places are numbered with the first of those axes varying fastest.
    column_major: bool = False

    def launch(self, layer: Layer, dst: Buffer, x: Buffer, places: Buffer | None = None) -> Buffer:
        axes = [*[PoolAxis()] * (len(_AXES) - len(self.axes)), *self.axes]
        indices = IndexMath.reaching(x.size, dst.size, *(axis.reach for axis in axes))
        if self.fold.join == "greatest" and places is None and _has_small_maxima(layer, x, axes):
            return _maxima(layer, dst, x, axes, indices)
        given: dict[str, Given] = {"size": dst.size, "exponent": self.fold.exponent, "x": x}
        for name, axis in zip(_AXES, axes, strict=True):
            counted = (axis.before, axis.after) if self.counts_padding else (0, 0)
            given[f"{name}_shape"] = (axis.extent, axis.taps, axis.stride, 0)
            given[f"{name}_pads"] = (axis.before, *counted, 0)
            given[f"{name}_windows"] = indices.divisor(axis.windows)
            given[f"{name}_dilation"] = indices.divisor(axis.dilation)
        writes = {"dst": dst}
        if places is not None:
            extents = [axis.extent for axis in axes]
            strides = dense_strides(extents[::-1])[::-1] if self.column_major else dense_strides(extents)
            writes["places"], given["place_strides"] = places, (math.prod(extents), *strides)
        macros = {**indices.macros, **value_macros(x.dtype, x=x, **writes), **self.fold.macros(x.dtype)}
        layer.launch(sources.program("pools/pool.cl", macros), "pool", dst.size, given, writes)
        return dst


def _is_whole(axis: PoolAxis) -> bool:
    """Whether each window is one element, and each element a window."""
    return axis == PoolAxis(axis.extent, axis.extent)


def _has_small_maxima(layer: Layer, x: Buffer, axes: Sequence[PoolAxis]) -> bool:
    """Each window's size is a build of `maxima.cl`, which only a GPU repays."""
    is_small = math.prod(axis.taps for axis in axes) <= _MOST_UNROLLED_TAPS
    is_plain = x.size > 0 and x.dtype in FLOAT_DTYPES and (_is_whole(axes[0]) or _is_whole(axes[2]))
    return is_small and is_plain and unrolls(layer.device)


def unrolls(device: DeviceTraits) -> bool:
    return device.type == "gpu"


def _maxima(layer: Layer, dst: Buffer, x: Buffer, axes: Sequence[PoolAxis], indices: IndexMath) -> Buffer:
    rows, columns, inner = axes if _is_whole(axes[2]) else (*axes[1:], PoolAxis())
    lanes = 1 if inner.extent % 4 else 4
    divisors = {"inner": inner.extent // lanes, "rows": rows.windows, "columns": columns.windows}
    given: dict[str, Given] = {name: indices.divisor(number) for name, number in divisors.items()}
    given |= {
        name: (getattr(rows, name), getattr(columns, name)) for name in ("extent", "stride", "dilation", "before")
    }
    macros = {"T": STORAGE[x.dtype], "TAP_ROWS": rows.taps, "TAP_COLUMNS": columns.taps, "FOURS": lanes == 4}
    program, size = sources.program("pools/maxima.cl", {**macros, **indices.macros}), dst.size // lanes
    layer.launch(program, "max_pool", size, given | {"size": size, "x": x}, {"dst": dst})
    return dst
