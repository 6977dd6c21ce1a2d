"""The body of `gather`, its shape rules, and the wording of its finding."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from schemas.diagnostics import Finding, NotChecked
from schemas.errors import Problem
from schemas.op import Inference, OpBody, invalid, require_axis
from schemas.reply import Validation
from schemas.tensor import Tensor, TensorSpec, spell_shape
from schemas.values import DType

INDEX_DTYPES = ("int32", "uint32", "int64")
LISTED_INDICES = 8


class Indices(Tensor):
    """A tensor of int32, uint32 or int64, of any rank."""

    dtype: DType = "int32"


class Gather(OpBody):
    """`dst = numpy.take(x, indices, axis)`, for any dtype, with a policy for indices outside the axis."""

    x: Tensor
    indices: Indices
    axis: int = Field(0, description="A negative axis counts from the end.")
    out_of_range: Literal["zero", "error", "wrap"] = Field(
        "zero",
        description="`zero`: an index outside [0, extent) gives zeros and a warning. `error`: it is refused. "
        "`wrap`: -extent to -1 count from the end, and the rest are as with `zero`.",
    )

    @property
    def position(self) -> int:
        return self.axis % len(self.x.dims)

    @property
    def extent(self) -> int:
        return self.x.dims[self.axis]

    @property
    def lowest_index(self) -> int:
        return -self.extent if self.out_of_range == "wrap" else 0

    def infer(self) -> Inference:
        problems = []
        if self.indices.dtype not in INDEX_DTYPES:
            message = f"indices is {self.indices.dtype}, but must be int32, uint32 or int64"
            problems.append(invalid(message, "indices", "dtype"))
        dims = self.x.dims
        if outside := require_axis(self.axis, dims, "axis"):
            return {}, problems + outside
        shape = dims[: self.position] + self.indices.dims + dims[self.position + 1 :]
        return {"dst": TensorSpec(dtype=self.x.dtype, shape=shape)}, problems

    def judges_values_first(self) -> bool:
        return self.out_of_range == "error"

    def steps_to_inspect(self) -> int:
        return self.indices.spec.size if self.indices.has_values else 0

    def bytes_to_verify(self, results: Sequence[TensorSpec]) -> int:
        """The indices are widened, wrapped and chosen among, and `x` gains a slice."""
        slice_size = (
            math.prod(self.x.dims[: self.position] + self.x.dims[self.position + 1 :]) if results[0].size else 0
        )
        return super().bytes_to_verify(results) + 16 * self.indices.spec.size + 8 * slice_size

    def inspect_values(self) -> Validation:
        if not self.indices.has_values:
            reason = "indices has no values, so they were not compared with the axis"
            return Validation(valid=True, not_checked=[NotChecked(reason=reason)])
        count, start, positions, values = 0, 0, list[int](), list[int]()
        for piece in self.indices.pieces():
            outside = np.flatnonzero((piece < self.lowest_index) | (piece >= self.extent))
            listed = outside[: LISTED_INDICES - len(positions)]
            positions, values = positions + (start + listed).tolist(), values + piece[listed].tolist()
            count, start = count + outside.size, start + piece.size
        if not count:
            return Validation(valid=True)
        finding = self.finding(count, positions, values)
        if self.out_of_range != "error":
            return Validation(valid=True, findings=[finding])
        problem = Problem(code="index_out_of_range", loc=("indices",), message=finding.message)
        return Validation(valid=False, errors=[problem])

    def finding(self, count: int, positions: list[int], values: list[int]) -> Finding:
        allowed = f"[{self.lowest_index}, {self.extent}), the range of axis {self.axis}"
        finding = out_of_range(count, positions, values, self.indices.dims, allowed)
        if self.out_of_range != "wrap" and any(-self.extent <= value < 0 for value in values):
            finding.hint = '"out_of_range": "wrap" lets a negative index count from the end'
        return finding


def out_of_range(count: int, positions: list[int], values: list[int], shape: Sequence[int], allowed: str) -> Finding:
    """`positions` are flat, in indices of this `shape`."""
    coordinates = [[int(each) for each in np.unravel_index(at, shape)] for at in positions]
    places = map(spell_shape, coordinates) if len(shape) > 1 else (f"position {at}" for at in positions)
    listed = ", ".join(f"{value} at {place}" for value, place in zip(values, places, strict=True))
    subject = "1 index is" if count == 1 else f"{count} indices are"
    return Finding(
        kind="index_out_of_range",
        severity="warning",
        buffer="indices",
        count=count,
        positions=positions,
        coordinates=coordinates,
        values=values,
        message=f"{subject} outside {allowed}: {listed}{', and more' if count > len(values) else ''}",
    )
