"""Indexing by tuples or by element, scatter, and the backward pass of `gather`, which scatters gradients."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from kernels import sources
from kernels.common import maps
from kernels.common.epilogue import STORAGE
from kernels.common.indices import IndexMath
from kernels.gather.plan import INDEX_TYPES, bounds_of, open_report, reported
from kernels.layer import Given, Layer
from kernels.movement.strided import UNITS, CopyAxis, merged, walk_arguments
from schemas.diagnostics import Finding
from schemas.gather import LISTED_INDICES, Gather, out_of_range
from schemas.plan import Buffer, Program
from schemas.tensor import Tensor
from schemas.values import Array

REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@dataclass(frozen=True)
class Lookup:
    """How indices address the rows of a tensor."""

    # The tensor's axes that one tuple indexes, with their extents and their strides in rows.
    axes: Sequence[int]
    extents: Sequence[int]
    strides: Sequence[int]
    # The shape in which the tuples lie, and how many rows a step along each of those axes adds.
    shape: Sequence[int]
    steps: Sequence[int]

    def findings(self, evidence: Mapping[str, Array]) -> list[Finding]:
        count, positions, values = reported(evidence)
        if not count:
            return []
        ranges = (f"[{-n}, {n}), the range of axis {axis}" for axis, n in zip(self.axes, self.extents, strict=True))
        return [out_of_range(count, positions, values, evidence["indices"].shape, f"{', or '.join(ranges)} of data")]


def locate(layer: Layer, indices: Buffer, lookup: Lookup) -> Buffer:
    """The row that each tuple names, for `take` or `scatter`. A layer's evidence is then for `lookup.findings`."""
    report, places = open_report(layer, indices), layer.scratch("places", lookup.shape, "int64")
    reach = sum(extent * step for extent, step in zip(lookup.shape, lookup.steps, strict=True))
    counting = IndexMath.reaching(indices.size, places.size, reach)
    axes = merged(CopyAxis(extent, step, 0) for extent, step in zip(lookup.shape, lookup.steps, strict=True))
    table = np.array([*zip(lookup.extents, lookup.strides, strict=True)], np.int64)
    given: dict[str, Given] = {"count": places.size, "width": len(lookup.axes), "indices": indices}
    given |= {"axes": layer.constant("axes", Tensor.of(table)), **walk_arguments(counting, axes)}
    macros = {"given_t": INDEX_TYPES[indices.dtype], "LISTED": LISTED_INDICES, **counting.macros}
    program = sources.program("gather/locate.cl", macros)
    layer.launch(program, "locate", places.size, given, {"places": places}, updates={"report": report})
    return places


def chain(layer: Layer, program: Program, indices: Buffer, lowest: int, extent: int) -> dict[str, Buffer]:
    """`program` includes `chains.cl`."""
    heads = layer.scratch("heads", [extent], "uint32", role="inout")
    links = layer.scratch("links", [indices.size], "uint32")
    given = bounds_of(indices, lowest, extent)
    layer.launch(program, "chain_indices", indices.size, given, {"links": links}, updates={"heads": heads})
    return {"heads": heads, "links": links}


def scatter(layer: Layer, dst: Buffer, x: Buffer, places: Buffer, updates: Buffer, reduction: str) -> Buffer:
    """Writes updates into a copy of x.

    x is a matrix, and `updates`, which is not empty, has a row for each of `places`.
    """
    (rows, inner), indices = x.shape, IndexMath.reaching(x.size, updates.size)
    given: dict[str, Given] = {"size": x.size, "inner": indices.divisor(inner), "x": x, "updates": updates}
    if reduction == "none":
        kernel, macros = "scatter", {"unit_t": UNITS[x.itemsize]}
    else:
        kernel, macros = "scatter_reduce", {"T": STORAGE[x.dtype], "REDUCTION": f"REDUCE_{reduction}"}
        given["averages"] = int(reduction == "mean")
    program = sources.program("gather/scatter.cl", {**macros, "given_t": INDEX_TYPES[places.dtype], **indices.macros})
    layer.launch(program, kernel, x.size, given | chain(layer, program, places, 0, rows), {"dst": dst})
    return dst


def backward(body: Gather, layer: Layer, gradient: Layer) -> None:
    indices, g, d_x = layer["indices"], layer["d_dst"], layer["d_x"]
    if not g.size or not d_x.size:
        maps.compute(layer, d_x, "zero", "0.0f")
        return
    macros = {
        "T": STORAGE[g.dtype],
        "given_t": INDEX_TYPES[indices.dtype],
        **IndexMath.reaching(g.size, d_x.size).macros,
    }
    program = sources.program("gather/backward.cl", macros)
    given: dict[str, Given] = {"size": d_x.size, "inner": math.prod(d_x.shape[body.position + 1 :]), "g": g}
    given |= chain(layer, program, indices, body.lowest_index, body.extent)
    given |= {"extent": body.extent, "count": indices.size}
    layer.launch(program, "gather_derivative", d_x.size, given, {"dst": d_x})
