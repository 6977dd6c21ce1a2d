"""The faster normalisation of `rows.cl`, and when it applies."""

from collections.abc import Mapping

from kernels import sources
from kernels.common.epilogue import STORAGE
from kernels.common.indices import runs
from kernels.layer import Given, Layer
from kernels.reduce import lines
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import ceil_div

_GROUP, _TEAMS, _MOST_HELD = 128, (32, 128), 8
# A shorter line would leave most of a team idle.
_SHORTEST = 64


def takes(layer: Layer, shape: lines.Lines, reads: Mapping[str, Buffer], dst: Buffer) -> bool:
    """`reads` has x and any addend, scale and bias, of which the last two have a value for each place in a line."""
    suits = shape.inner == 1 and shape.extent % 4 == 0 and _SHORTEST <= shape.extent <= 4 * _TEAMS[-1] * _MOST_HELD
    alike = dst.dtype in FLOAT_DTYPES and all(each.dtype == dst.dtype for each in reads.values())
    repeats = not any(run.varies for run in runs(reads.get("addend", dst).shape, reads["x"].shape)[:-1])
    return suits and alike and repeats and dst.size > 0 and lines.group_size(layer.device) >= _GROUP


def normalise(
    layer: Layer, shape: lines.Lines, reads: Mapping[str, Buffer], dst: Buffer, epsilon: float, centres: bool
) -> None:
    team = next(each for each in _TEAMS if shape.extent <= 4 * each * _MOST_HELD)
    macros: dict[str, object] = {"T": STORAGE[dst.dtype], "GROUP": _GROUP, "TEAM": team, "CENTRES": centres}
    macros |= {"ADDS": "addend" in reads, "SCALES": "scale" in reads, "BIASES": "bias" in reads}
    macros |= {"HELD": ceil_div(shape.extent, 4 * team), **shape.indices.macros}
    given: dict[str, Given] = {"lines": shape.count, "extent": shape.extent, "epsilon": epsilon, **reads}
    if addend := reads.get("addend"):
        given["period"] = addend.size // shape.extent
    program = sources.program("reduce/rows.cl", macros)
    layer.launch(program, "normalise_rows", shape.count * team, given, {"dst": dst}, group=_GROUP)
