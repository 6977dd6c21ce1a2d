"""Operands for tensor cores, which read aligned chunks of 16 bytes. `chunks.cl` copies what is not laid out so.

A copy of floats is also rounded to TF32, which saves the product from doing that for each tile.
"""

import math
from collections.abc import Sequence

from kernels import sources
from kernels.common.copies import Strided
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import ceil_div, dense_strides


def length(x: Buffer) -> int:
    """The elements in a chunk."""
    return 16 // x.itemsize


def take(device: DeviceTraits, *operands: Buffer) -> bool:
    """Whether tensor cores may multiply operands of these dtypes."""
    dtypes = {each.dtype for each in operands}
    return dtypes == {"float16"} or (dtypes == {"float32"} and device.allows_tf32)


def _pack(layer: Layer, x: Strided, groups: int, order: Sequence[int]) -> Buffer:
    """Cuts the channels into chunks, and puts the axes in this order."""
    extents, strides, per = list(x.extents), list(x.strides), length(x.buffer)
    extents[1], strides[1] = ceil_div(extents[1], per), strides[1] * per
    dst = layer.scratch("chunks", (groups, *(extents[axis] for axis in order), per), x.buffer.dtype)
    indices, size = IndexMath.reaching(per * x.buffer.size, dst.size), dst.size // per
    names = ("second", "third", "fourth", "fifth")
    given: dict[str, Given] = {name: indices.divisor(extents[axis]) for name, axis in zip(names, order, strict=True)}
    given |= {"size": size, "start": x.start, "outer_stride": x.group_stride, "pitch": x.strides[1], "x": x.buffer}
    given |= {"strides": [strides[axis] for axis in order], "cut": [int(axis == 1) for axis in order]}
    program = sources.program(
        "common/chunks.cl", {**indices.macros, "T": "ushort" if per == 8 else "uint", "PER_CHUNK": per}
    )
    layer.launch(program, "pack_chunks", size, given | {"extent": x.extents[1]}, {"dst": dst})
    return dst


def padded(layer: Layer, x: Buffer) -> Buffer:
    """A copy of the tensor, with zeros after its last axis, up to a whole chunk."""
    (*outer, columns), per = x.shape, length(x)
    return _pack(layer, Strided.dense(x, (math.prod(outer), columns, 1, 1)), 1, range(4)).shaped(
        *outer, ceil_div(columns, per) * per
    )


def transposed(layer: Layer, x: Buffer) -> Buffer:
    """The tensor with its last two axes swapped, and then padded."""
    (*outer, rows, columns), per = x.shape, length(x)
    packed = _pack(layer, Strided.dense(x, (math.prod(outer), rows, 1, columns)), 1, (0, 2, 3, 1))
    return packed.shaped(*outer, columns, ceil_div(rows, per) * per)


def _is_in_chunks(x: Strided) -> bool:
    others = (x.extents[1], x.group_stride, x.strides[0], *x.strides[2:])
    return x.strides[1] == 1 and not x.start and all(each % length(x.buffer) == 0 for each in others)


def repacked(x: Strided, groups: int) -> int:
    """How many elements must be copied to lay the channels out in chunks."""
    (images, channels, *plane), per = x.extents, length(x.buffer)
    return 0 if _is_in_chunks(x) else groups * images * ceil_div(channels, per) * per * math.prod(plane)


def of_channels(layer: Layer, x: Strided, groups: int) -> Strided:
    """The input as chunks of channels. Its channels and strides count chunks."""
    per = length(x.buffer)
    extents = (x.extents[0], ceil_div(x.extents[1], per), *x.extents[2:])
    if _is_in_chunks(x):
        return Strided(x.buffer, extents, [ceil_div(each, per) for each in x.strides], x.group_stride // per)
    return Strided(_pack(layer, x, groups, range(4)), extents, dense_strides(extents), math.prod(extents))


def of_filters(layer: Layer, weights: Strided, groups: int) -> Buffer:
    """The weights as [group][filter][row][column][channel]."""
    return _pack(layer, weights, groups, (0, 2, 3, 1))
