"""The order in which the points of a large space are tried. It depends on nothing but the request."""

import itertools
import random
from collections.abc import Iterator, Sequence

from app.search.space import Point, Space

_LOWEST = 4
# The constants whose multiples and products are edges too.
_MULTIPLIED = 8
# A source of points is dropped after this many in a row that are not new.
_MOST_MISSES, _COST_OF_SEEKING = 1024, 16


def edges_of(space: Space, axis: int, constants: Sequence[int]) -> list[int]:
    """The positions on an axis at which a fault is likeliest to start, the likeliest first."""
    values, few = space.axes[axis], constants[:_MULTIPLIED]
    last = len(values) - 1

    def around(marks: Sequence[int], offsets: Sequence[int] = (0, 1, -1)) -> Iterator[int]:
        inside = (mark for mark in marks if values[0] <= mark <= values[-1])
        return (space.position(axis, mark) + offset for mark in inside for offset in offsets)

    derived = [
        *(factor * each for factor in (2, 3) for each in few),
        *(one * other for one, other in itertools.combinations_with_replacement(few, 2)),
        *(each // factor for factor in (2, 4) for each in constants),
    ]
    positions = itertools.chain(
        (0, 1),
        around(constants, [0]),
        range(_LOWEST),
        around([*constants, 0]),
        (last, last - 1),
        around([2**power for power in range(2, 64)]),
        around([*derived, *(-each for each in constants)]),
        around(constants, (2, -2)),
    )
    return [position for position in dict.fromkeys(positions) if 0 <= position <= last]


def sample(space: Space, edges: Sequence[Sequence[int]]) -> Iterator[Point]:
    """Distinct points, from four sources in turn. If the space could be counted, they end up being all of it."""
    draw, seen = random.Random(0).random, set[Point]()

    def skewed(count: int) -> int:
        """Below `count`, and as likely in each octave: large launches are slow, and seldom show more."""
        return min(int((count + 1) ** draw()) - 1, count - 1)

    def each_edge() -> Iterator[Sequence[int]]:
        for rank in range(max(map(len, edges))):
            for axis, own in enumerate(edges):
                if rank < len(own):
                    yield [own[rank] if at == axis else each[skewed(len(each))] for at, each in enumerate(edges)]

    def edges_together() -> Iterator[Sequence[int]]:
        yield [len(axis) - 1 for axis in space.axes]
        for rank in range(1, max(map(len, edges))):
            # All the combinations in which `axis` is the first to reach this rank.
            for axis, own in enumerate(edges):
                before, after = [each[:rank] for each in edges[:axis]], [each[: rank + 1] for each in edges[axis + 1 :]]
                yield from itertools.product(*before, own[rank : rank + 1], *after)

    def anywhere() -> Iterator[Sequence[int]]:
        while True:
            yield [skewed(len(axis)) if draw() < 0.75 else int(draw() * len(axis)) % len(axis) for axis in space.axes]

    def admitted(source: Iterator[Sequence[int]]) -> Iterator[Point]:
        misses = 0
        for number, positions in enumerate(source):
            wanted = tuple(axis[position] for axis, position in zip(space.axes, positions, strict=True))
            if (point := space.near(wanted, direction=-1 if number % 2 else 1)) is not None and point not in seen:
                misses = 0
                yield point
                continue
            # Seeking a point that meets `where` is slow, and meeting one again is not.
            misses += 1 if point == wanted else _COST_OF_SEEKING
            if misses > _MOST_MISSES:
                return

    smallest = (point for point in space.ascending() if point not in seen)
    together = admitted(edges_together())
    # Combinations of edges are the most numerous, and get two turns.
    sources = [smallest, admitted(each_edge()), together, admitted(anywhere()), together]
    while sources:
        for source in list(sources):
            if (point := next(source, None)) is None:
                sources.remove(source)
            else:
                seen.add(point)
                yield point
