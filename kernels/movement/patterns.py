"""Launches `patterns.cl` and `range.cl`."""

import math
from collections.abc import Mapping

from kernels import sources
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from kernels.movement.strided import UNITS
from schemas.plan import Buffer
from schemas.values import C_NAMES


def each_element(
    layer: Layer,
    path: str,
    kernel: str,
    dst: Buffer,
    divisors: Mapping[str, int],
    given: Mapping[str, Given],
    **macros: object,
) -> Buffer:
    """A work-item for each element of dst."""
    indices = IndexMath.reaching(dst.size, *(each.size for each in given.values() if isinstance(each, Buffer)))
    program = sources.program(path, {"unit_t": UNITS[dst.itemsize], **macros, **indices.macros})
    given = {"size": dst.size, **given, **{name: indices.divisor(number) for name, number in divisors.items()}}
    layer.launch(program, kernel, dst.size, given, {"dst": dst})
    return dst


def along(dst: Buffer, axis: int) -> dict[str, int]:
    """The divisors that take a flat index apart as [outer, i, inner]."""
    return {"length": dst.shape[axis], "inner": math.prod(dst.shape[axis + 1 :])}


def band(layer: Layer, dst: Buffer, x: Buffer, lowest: float, highest: float) -> Buffer:
    """Keeps these diagonals and those between them. x is as large as dst, or is one value."""
    rows, columns = dst.shape[-2:]
    diagonals = [int(min(max(each, -rows), columns)) for each in (lowest, highest)]
    given: dict[str, Given] = {"diagonals": diagonals, "x_stride": int(x.size > 1), "x": x}
    return each_element(layer, "movement/patterns.cl", "band", dst, {"rows": rows, "columns": columns}, given)


def extend(layer: Layer, dst: Buffer, x: Buffer, axis: int, before: int, mode: str) -> Buffer:
    """Pads one axis, as `numpy.pad` does with `edge`, `wrap` or `reflect`."""
    extent = x.shape[axis]
    period = {"edge": 0, "wrap": extent, "reflect": 2 * extent - 2}[mode]
    given: dict[str, Given] = {"extent": extent, "before": before, "period": period, "x": x}
    return each_element(layer, "movement/patterns.cl", "extend", dst, along(dst, axis), given)


def one_hot(layer: Layer, dst: Buffer, indices: Buffer, values: Buffer, axis: int, wraps: bool) -> Buffer:
    given: dict[str, Given] = {"wrap": dst.shape[axis] * wraps, "indices": indices, "values": values}
    macros = {"given_t": C_NAMES[indices.dtype], "HALF": indices.dtype == "float16"}
    return each_element(layer, "movement/patterns.cl", "one_hot", dst, along(dst, axis), given, **macros)


def count_up(layer: Layer, dst: Buffer, start: float, delta: float) -> Buffer:
    macros = {"T": C_NAMES[dst.dtype], "INTEGER": dst.dtype.startswith("int"), "DOUBLE": dst.dtype == "float64"}
    return each_element(layer, "movement/range.cl", "range", dst, {}, {"start": start, "delta": delta}, **macros)
