"""Quantises and dequantises a tensor (`convert.cl`), and chooses a scale from its values (`dynamic.cl`)."""

import math
from dataclasses import dataclass

from kernels import sources
from kernels.common.epilogue import STORAGE, Epilogue, Kernel
from kernels.common.indices import IndexMath
from kernels.layer import Given, Layer
from schemas.plan import Buffer
from schemas.tensor import ceil_div
from schemas.values import DType, integer_range

# The most shares of a tensor whose ranges are found apart, and the fewest vectors in one.
_MOST_SHARES, _LEAST_TURNS = {"cpu": 64, "gpu": 8192}, 4
_JOINING = 256


@dataclass(frozen=True)
class Quantisation:
    """A tensor's scales and zero points, and which elements each pair is for."""

    scales: Buffer
    zeros: Buffer | None = None
    # With no axis, one pair is for all. With no block, one is for each place along the axis.
    axis: int | None = None
    block: int | None = None


def quantise(
    layer: Layer, epilogue: Epilogue, *, x: Buffer, by: Quantisation, dtype: DType, in_half: bool = False
) -> None:
    _convert(layer, epilogue, "quantise", x, by, {"QUANTISES": True, "IN_HALF": in_half}, integer_range(dtype))


def dequantise(layer: Layer, epilogue: Epilogue, *, x: Buffer, by: Quantisation, name: str = "dequantise") -> None:
    _convert(layer, epilogue, name, x, by, {"OF_INTS": x.dtype == "int32"}, (0, 0))


def _convert(
    layer: Layer,
    epilogue: Epilogue,
    name: str,
    x: Buffer,
    by: Quantisation,
    macros: dict[str, object],
    codes: tuple[int, int],
) -> None:
    indices, extent, inner = IndexMath.reaching(x.size), 1, 1
    if by.axis is not None:
        extent, inner = x.shape[by.axis], math.prod(x.shape[by.axis + 1 :])
    block = min(by.block or 1, max(extent, 1))
    strides = (ceil_div(extent, block) * inner, inner, 1, 0) if by.block else (0, 1, 0, 0)
    given: dict[str, Given] = {"size": x.size, "x": x, "scales": by.scales, "strides": strides}
    given |= {"extent": indices.divisor(extent), "inner": indices.divisor(inner), "block": indices.divisor(block)}
    given |= {"lowest": float(codes[0]), "highest": float(codes[1])}
    macros |= {"KERNEL": name, "X_T": STORAGE[x.dtype], "SCALE_T": STORAGE[by.scales.dtype]}
    macros["PER_TENSOR"] = by.axis is None
    if by.zeros:
        given["zeros"], macros["ZERO_T"] = by.zeros, STORAGE[by.zeros.dtype]
    items = ceil_div(x.size, 4)
    epilogue.launch(layer, Kernel("quantised/convert.cl", name, macros, indices, given, items, x.size % 4 == 0))


def fitted(layer: Layer, x: Buffer) -> tuple[Buffer, Buffer]:
    """The scale and the uint8 zero point that suit a float32 tensor's values."""
    on_cpu, vectors = layer.device.type == "cpu", ceil_div(x.size, 4)
    shares = min(max(vectors // _LEAST_TURNS, 1), _MOST_SHARES["cpu" if on_cpu else "gpu"])
    turns, group = ceil_div(vectors, shares), 1 if on_cpu else min(_JOINING, layer.device.max_work_group_size)
    macros = {"WHOLE": x.size % 4 == 0, "GROUP": group, **IndexMath.reaching(x.size).macros}
    program = sources.program("quantised/dynamic.cl", macros)
    ranges, scale = layer.scratch("ranges", (2, shares)), layer.scratch("scale", ())
    zero = layer.scratch("zero", (), "uint8")
    # A core reads its own stretch, where a GPU's work-items read side by side.
    given: dict[str, Given] = {"spacing": turns, "step": 1} if on_cpu else {"spacing": 1, "step": shares}
    given |= {"size": x.size, "shares": shares, "turns": turns, "x": x}
    layer.launch(program, "partial_ranges", shares, given, {"dst": ranges}, group=group)
    given = {"shares": shares, "ranges": ranges}
    layer.launch(program, "choose_scale", group, given, {"scale": scale, "zero": zero}, group=group)
    return scale, zero
