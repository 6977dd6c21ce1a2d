"""Chooses the points that would show a rule to be wrong, if it is."""

from collections.abc import Collection, Iterator

from app.search.expressions import Expression, Undefined
from app.search.rules import Clause, Rule
from app.search.space import Point, Space

_NEARBY = 16


def around(space: Space, point: Point) -> Iterator[Point]:
    """A few points that differ from this one on one axis, to show which axes matter."""
    for axis, values in enumerate(space.axes):
        own = space.position(axis, point[axis])
        for position in (own + 1, own + 2, 2 * own + 1, 3 * own + 2):
            if position < len(values) and space.admits(moved := space.moved(point, axis, position)):
                yield moved


def in_gaps(space: Space, rule: Rule, failing: Collection[Point], covered: Collection[Point]) -> Iterator[Point]:
    """For each of the rule's bounds, a point half-way between it and the nearest evidence against going further."""
    inside = sorted(point for point in covered if (point in failing) != rule.is_negated)
    outside = set(covered).difference(inside)
    for clause in rule.clauses:
        if clause.symbol in ("<=", ">=") and isinstance(clause.right, int):
            yield from _in_gap(space, rule, clause, inside, outside)


def _in_gap(space: Space, rule: Rule, clause: Clause, inside: list[Point], outside: set[Point]) -> Iterator[Point]:
    term = Expression.parse(clause.left, (), space.known)
    others = [Expression.parse(str(each), (), space.known) for each in rule.clauses if each is not clause]

    def excess(point: Point) -> int:
        """How far past the bound the point is, or -1 if another clause decides it."""
        scope = space.scope(point)
        try:
            past = term(scope) - int(clause.right)
            return (past if clause.symbol == "<=" else -past) if all(each(scope) for each in others) else -1
        except Undefined:
            return -1

    gap = min((past for past in map(excess, outside) if past > 0), default=0)
    witness = next(point for point in inside if excess(point) == 0)
    offsets = {*range(1, _NEARBY), *(2**power + more for power in range(4, 62) for more in range(_NEARBY))}
    line = (
        space.moved(witness, axis, position)
        for axis, values in enumerate(space.axes)
        for offset in sorted(offsets)
        for own in [space.position(axis, witness[axis])]
        for position in (own + offset, own - offset)
        if 0 <= position < len(values)
    )
    between = [point for point in line if 0 < excess(point) < gap and space.admits(point)]
    if between:
        yield min(between, key=lambda point: abs(2 * excess(point) - gap))
