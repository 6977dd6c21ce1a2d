"""Kernels that select elements by their values: the top k of a line, those that are not zero, and boxes."""

import math
from collections.abc import Sequence

import numpy as np

from kernels import sources
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from kernels.math import value_macros
from kernels.movement.strided import UNITS
from kernels.reduce.lines import Lines
from schemas.plan import Buffer
from schemas.tensor import Tensor, ceil_div

# How many runs a pass merges. Those of the first are single elements, which take no search.
_FIRST_WAYS, _WAYS = 16, 4
_LEAST_CHUNK = 32
_CPU_TEAM, _TEAM = 4, 128
# A box's number is an int, and may pass the last by a team's size.
MOST_BOXES = 2**30


def top(layer: Layer, values: Buffer, indices: Buffer, x: Buffer, lines: Lines, largest: bool) -> None:
    """The first k elements of each line in sorted order, and their places. Both results have k in place of `extent`."""
    if not values.size:
        return
    k, counting = values.size // lines.count, IndexMath.reaching(_FIRST_WAYS * x.size)
    macros = {**value_macros(x.dtype, x=x), "unit_t": UNITS[x.itemsize], **counting.macros}
    program = sources.program("selection/top.cl", macros)
    shared: dict[str, Given] = {"extent": lines.extent, "inner": lines.inner, "k": k, "x": x}
    order = layer.constant("no_runs", Tensor.of(np.zeros(1, "int64" if counting.wide else "int32")))
    span, ways, entries = 1, _FIRST_WAYS, lines.extent
    while span == 1 or span < lines.extent:
        whole, rest = divmod(lines.extent, span * ways)
        merged = layer.scratch("order", [lines.count, whole * min(span * ways, k) + min(rest, k)], order.dtype)
        given: dict[str, Given] = {"size": lines.count * entries, "entries": entries, "runs": order, "span": span}
        given |= {"merged_entries": merged.shape[1], "ways": ways, "largest": int(largest)}
        layer.launch(program, "merge_runs", lines.count * entries, shared | given, {"merged": merged})
        order, span, ways, entries = merged, span * ways, _WAYS, merged.shape[1]
    given = {"size": values.size, "order": order}
    layer.launch(program, "take_top", values.size, shared | given, {"values": values, "indices": indices})


def _starts(layer: Layer, counts: Buffer) -> tuple[Buffer, Buffer]:
    """The total of some counts, and the sum of those before each."""
    total, starts = layer.scratch("total", [], "int64"), layer.scratch("starts", counts.shape, "int64")
    program = sources.program("selection/starts.cl", {})
    given: dict[str, Given] = {"size": counts.size, "counts": counts}
    layer.launch(program, "add_counts", 1, given, {"starts": starts, "total": total}, group=1)
    return total, starts


def _launch_chunks(layer: Layer, kernel: str, x: Buffer, given: dict[str, Given], writes: dict[str, Buffer]) -> None:
    program = sources.program("selection/non_zero.cl", value_macros(x.dtype, x=x) | IndexMath.reaching(x.size).macros)
    chunk = _chunk(x)
    layer.launch(program, kernel, ceil_div(x.size, chunk), {"size": x.size, "chunk": chunk, "x": x, **given}, writes)


def _chunk(x: Buffer) -> int:
    """A work-item walks one chunk, and another then adds up all the chunks, so the two are of about one length."""
    return max(math.isqrt(x.size), _LEAST_CHUNK)


def count_non_zero(layer: Layer, x: Buffer) -> tuple[Buffer, Buffer]:
    """How many elements are not zero, and what `list_non_zero` needs."""
    counts = layer.scratch("counts", [ceil_div(x.size, _chunk(x))], "int64")
    _launch_chunks(layer, "count_non_zero", x, {}, {"counts": counts})
    return _starts(layer, counts)


def list_non_zero(layer: Layer, dst: Buffer, x: Buffer, starts: Buffer) -> Buffer:
    """dst[axis, i] is the coordinate of the i-th element that is not zero."""
    if dst.size:
        extents = layer.constant("extents", Tensor.of(np.array(x.shape, np.int64)))
        given: dict[str, Given] = {"rank": len(x.shape), "total": dst.shape[1], "extents": extents, "starts": starts}
        _launch_chunks(layer, "list_non_zero", x, given, {"dst": dst})
    return dst


def suppress(
    layer: Layer, boxes: Buffer, scores: Buffer, most: int, thresholds: Sequence[Buffer | None], centred: bool
) -> tuple[Buffer, Buffer, Buffer]:
    """Chooses up to `most` boxes for each image and class. `thresholds` are those of the overlap and of the score.

    It gives how many there are in all, and what `list_boxes` needs.
    """
    images, classes, count = scores.shape
    team = min(_CPU_TEAM if layer.device.type == "cpu" else _TEAM, layer.device.max_work_group_size)
    zero, (overlap, least) = layer.constant("zero", Tensor.of(np.zeros(1, np.float32))), thresholds
    counts = layer.scratch("counts", [images * classes], "int64")
    chosen = layer.scratch("chosen", [images * classes, min(most, count)], "int64", "inout")
    candidates = layer.scratch("candidates", scores.shape, "int32", "inout")
    given: dict[str, Given] = {"classes": classes, "count": count, "most": chosen.shape[1], "centred": int(centred)}
    given |= {"boxes": boxes, "scores": scores, "most_overlap": overlap or zero, "least_score": least or zero}
    given["has_least_score"] = int(least is not None)
    program = sources.program("selection/boxes.cl", {"TEAM": team})
    updates = {"candidates": candidates, "chosen": chosen}
    layer.launch(program, "suppress", counts.size * team, given, {"counts": counts}, updates=updates, group=team)
    return *_starts(layer, counts), chosen


def list_boxes(layer: Layer, dst: Buffer, classes: int, starts: Buffer, chosen: Buffer) -> Buffer:
    """Each row of dst is the image, the class and the number of a chosen box."""
    given: dict[str, Given] = {"total": dst.shape[0], "lines": starts.size, "classes": classes, "starts": starts}
    given |= {"most": chosen.size // max(starts.size, 1), "chosen": chosen}
    layer.launch(sources.program("selection/starts.cl", {}), "list_boxes", dst.shape[0], given, {"dst": dst})
    return dst
