"""Broadcasting an operand against a result whose shape must stay as it is."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Conflict:
    axis: int  # Of the result; negative for an axis in front of its first.
    extent: int
    result_extent: int

    @property
    def widens(self) -> bool:
        return self.result_extent == 1 and self.extent > 1

    @property
    def place(self) -> str:
        return f"axis {self.axis}" if self.axis >= 0 else "a new leading axis"


def conflicts(shape: Sequence[int], result: Sequence[int]) -> list[Conflict]:
    found = []
    for axis, extent in enumerate(shape, start=len(result) - len(shape)):
        result_extent = result[axis] if axis >= 0 else 1
        if extent not in (1, result_extent):
            found.append(Conflict(axis, extent, result_extent))
    return found


def strides_against(shape: Sequence[int], rank: int) -> list[int]:
    """Element strides of `shape` along each axis of a result of `rank` axes: 0 where it is repeated."""
    strides, step = [], 1
    for extent in reversed(([1] * rank + list(shape))[len(shape) :]):
        strides.append(0 if extent == 1 else step)
        step *= extent
    return strides[::-1]
