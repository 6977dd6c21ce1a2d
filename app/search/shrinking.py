"""Looks for a smaller point with the same failure. Points compare by their first value, then their second, and so on.

Failures are seldom monotonic: most recur with a period, from some size on. So each axis is bisected along every
stride at which the failure is seen to recur.
"""

import itertools
import math
from collections.abc import Iterator, Sequence

from app.search.space import Point, Space
from app.search.trials import Site, Trials

_LOWEST, _STRIDES, _CONSTANT_STRIDES, _EDGES = 4, 8, 8, 24
# The later axes are tried in every combination if they have no more than this.
_FEW_ENDINGS = 4


def shrink(space: Space, trials: Trials, site: Site, edges: Sequence[Sequence[int]], constants: Sequence[int]) -> None:
    """Lowers `site.smallest` until nothing near it fails. Raises OutOfBudget."""
    # A quick pass first, so that every axis has had a turn before the budget can run out.
    for is_thorough in (False, True):
        before = None
        while before != site.smallest:
            before = site.smallest
            for axis in range(len(space.axes)):
                _Axis(space, trials, site, axis).lower(edges[axis], constants, is_thorough)


def untried_below(space: Space, trials: Trials, point: Point, most: int) -> list[Point] | None:
    """The smaller points that are yet to be tried, in order. None if there are, or may be, more than `most`."""
    untried: list[Point] = []
    for each in space.ascending():
        if each >= point:
            return untried
        if not trials.is_tried(each):
            untried.append(each)
        if len(untried) > most:
            break
    return None


class _Axis:
    """Lowers one value of a site's smallest point. Those before it stay, and those after it may rise."""

    def __init__(self, space: Space, trials: Trials, site: Site, axis: int) -> None:
        self._space, self._trials, self._site, self._axis = space, trials, site, axis
        self._is_thorough = False

    @property
    def _position(self) -> int:
        return self._space.position(self._axis, self._site.smallest[self._axis])

    def lower(self, edges: Sequence[int], constants: Sequence[int], is_thorough: bool) -> None:
        self._is_thorough = is_thorough
        below = [position for position in edges if position < self._position][: _EDGES * is_thorough]
        for position in sorted({*range(_LOWEST), *below}):
            if position >= self._position or self._fails(position):
                break
        for stride in self._strides(constants):
            if stride <= self._position and self._fails(self._position - stride):
                self._bisect(stride)

    def _strides(self, constants: Sequence[int]) -> list[int]:
        """In positions on the axis."""
        space, axis = self._space, self._axis
        seen = sorted({space.position(axis, point[axis]) for point in self._site.points})
        gaps = [later - seen[0] for later in seen[1:]]
        strides = [1, math.gcd(*gaps), *gaps[:2]]
        if self._is_thorough:
            value = self._site.smallest[axis]
            own = (self._position - space.position(axis, value - each) for each in constants[:_CONSTANT_STRIDES])
            strides += [*range(2, _STRIDES + 1), *own]
        return [stride for stride in dict.fromkeys(strides) if stride > 0]

    def _bisect(self, stride: int) -> None:
        high, rest = divmod(self._position, stride)
        low = -1
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if self._fails(rest + middle * stride) else (middle, high)

    def _fails(self, position: int) -> bool:
        return any(self._trials.fails(point, self._site) for point in self._points(position))

    def _points(self, position: int) -> Iterator[Point]:
        space, fixed = self._space, self._axis + 1
        moved = space.moved(self._site.smallest, self._axis, position)
        endings = [moved[fixed:]]
        if self._is_thorough and math.prod(map(len, space.axes[fixed:])) <= _FEW_ENDINGS:
            endings += itertools.product(*space.axes[fixed:])
        elif self._is_thorough:
            # Where a total must be reached, the later values have to make up for this one.
            endings += [max(point[fixed:] for point in self._site.points), space.highest[fixed:]]
        for ending in dict.fromkeys(endings):
            if (point := space.near(moved[:fixed] + ending, fixed)) is not None:
                yield point
