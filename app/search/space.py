"""The points of a search: every choice of `vary`'s values that meets `where`, in lexicographic order."""

import bisect
import contextlib
import math
from collections.abc import Iterator, Sequence

from app.search.expressions import NAME, RESERVED, Expression, Undefined
from schemas.errors import Loc, Refusal, spell_loc
from schemas.search import Interval, SearchRequest, Values, spell_point
from schemas.values import NON_FINITE

Point = tuple[int, ...]

# In tokens evaluated, so that the limits are the same on every machine. Listing takes about a second at most.
_LISTING_WORK, _SEEKING_WORK = 3_000_000, 100_000
# A step's own work, in the same unit.
_STEP_WORK = 8


class _TooFar(Exception):
    """A walk has taken all its steps."""


class _Scope(dict[str, int]):
    """The names at one point. A name in `let` that has no value there is an error only if it is used."""

    def __init__(self, values: Values, derived: Sequence[tuple[str, Expression]]) -> None:
        super().__init__(values)
        self._causes: dict[str, str] = {}
        for name, expression in derived:
            try:
                self[name] = expression(self)
            except Undefined as error:
                self._causes[name] = f"uses {name}, whose {expression.text!r} {error}"

    def __missing__(self, name: str) -> int:
        raise Undefined(self._causes[name])


class Space:
    """Its constructor raises a Refusal for a bad name or expression, or if no point can meet `where`."""

    def __init__(self, request: SearchRequest) -> None:
        self.names = list(request.vary)
        self.axes = [_axis(name, given) for name, given in request.vary.items()]
        # For each name, the number of leading axes that settle it.
        depths = {_checked(name, ("vary", name)): depth for depth, name in enumerate(self.names, start=1)}
        self.derived: list[tuple[str, Expression]] = []
        for name, text in request.let.items():
            if _checked(name, loc := ("let", name)) in depths:
                raise Refusal.of("invalid_request", f"let.{name}: {name} is already in vary", loc)
            self.derived.append((name, expression := Expression.parse(str(text), loc, depths)))
            depths[name] = max((depths[each] for each in expression.names), default=1)
        self.known = list(depths)
        self.conditions = [Expression.parse(text, ("where", at), depths) for at, text in enumerate(request.where)]

        needed = {name for condition in self.conditions for name in condition.names}
        for name, expression in reversed(self.derived):
            needed |= expression.names if name in needed else set()
        # By depth: the conditions that it settles, and the derived names that they may use.
        self._settled = [
            (
                [each for each in self.conditions if max(map(depths.__getitem__, each.names), default=1) == depth],
                [(name, each) for name, each in self.derived if name in needed and depths[name] <= depth],
            )
            for depth in range(len(self.axes) + 1)
        ]
        used = [*self.conditions, *(each for name, each in self.derived if name in needed)]
        self._step_work = _STEP_WORK + sum(each.size for each in used)
        self.lowest, self.highest = tuple(axis[0] for axis in self.axes), tuple(axis[-1] for axis in self.axes)

        # With conditions: the smallest points, and whether they are all.
        self._listed, self._is_listed = list[Point](), False
        if self.conditions:
            with contextlib.suppress(_TooFar):
                for point in self._walk(self.lowest, 0, 1, _LISTING_WORK):
                    self._listed.append(point)
                self._is_listed = True
        if self._is_listed and not self._listed:
            conditions = " and ".join(repr(each.text) for each in self.conditions)
            raise Refusal.of("invalid_request", f"where: no point of vary meets {conditions}", ("where",))

    @property
    def size(self) -> int | None:
        """None if the points are too many to count, or for JSON to hold."""
        if self.conditions:
            return len(self._listed) if self._is_listed else None
        size = math.prod(map(len, self.axes))
        return size if size <= 2**53 else None

    def values(self, point: Point) -> Values:
        return dict(zip(self.names, point, strict=False))

    def scope(self, point: Point) -> dict[str, int]:
        return _Scope(self.values(point), self.derived)

    def evaluate(self, expression: Expression, scope: dict[str, int]) -> int:
        """Raises a Refusal that names the expression and the point."""
        try:
            return expression(scope)
        except Undefined as error:
            point = spell_point({name: scope[name] for name in self.names})
            message = f"{spell_loc(expression.loc)}: {expression.text!r} {error} at {point}"
            raise Refusal.of("invalid_request", message, expression.loc) from None

    def admits(self, point: Point) -> bool:
        """For a point on the axes. The conditions are taken in order, so one may guard the next."""
        if not self.conditions:
            return True
        scope = _Scope(self.values(point), self._settled[-1][1])
        return all(self.evaluate(each, scope) for each in self.conditions)

    def ascending(self) -> Iterator[Point]:
        """From the smallest. Where the points could not be counted, it may stop short."""
        return iter(self._listed) if self.conditions else self._walk(self.lowest, 0, 1, None)

    def near(self, point: Point, fixed: int = 0, direction: int = 1) -> Point | None:
        """The point itself, or else the next in this direction or the other, with the same first `fixed` values."""
        if self.admits(point):
            return point
        for way in (direction, -direction) if fixed < len(point) else ():
            if self._is_listed or (self._listed and point < self._listed[-1]):
                position = bisect.bisect(self._listed, point) - (way < 0)
                if 0 <= position < len(self._listed) and self._listed[position][:fixed] == point[:fixed]:
                    return self._listed[position]
            elif all(self._may_hold(point[:depth]) for depth in range(1, fixed + 1)):
                with contextlib.suppress(_TooFar, StopIteration):
                    return next(self._walk(point, fixed, way, _SEEKING_WORK))
        return None

    def position(self, axis: int, value: int) -> int:
        """That of the axis's first value that is not below `value`, or of its last."""
        return min(bisect.bisect_left(self.axes[axis], value), len(self.axes[axis]) - 1)

    def moved(self, point: Point, axis: int, position: int) -> Point:
        """With another value on one axis. It need not meet `where`."""
        return (*point[:axis], self.axes[axis][position], *point[axis + 1 :])

    def _may_hold(self, prefix: Point) -> bool:
        """False if no point starts like this. An error is left for a whole point, where a guard may prevent it."""
        conditions, derived = self._settled[len(prefix)]
        if not conditions:
            return True
        scope = _Scope(self.values(prefix), derived)
        try:
            return all(each(scope) for each in conditions)
        except Undefined:
            return True

    def _walk(self, start: Point, fixed: int, direction: int, work: int | None) -> Iterator[Point]:
        """The points from `start` on that share its first `fixed` values. Raises _TooFar."""
        steps = None if work is None else work // self._step_work

        def extend(prefix: Point) -> Iterator[Point]:
            nonlocal steps
            depth = len(prefix)
            axis = self.axes[depth]
            first = self.position(depth, start[depth]) if prefix == start[:depth] else (0 if direction > 0 else -1)
            for value in axis[first::direction]:
                if steps is not None and (steps := steps - 1) < 0:
                    raise _TooFar
                if depth + 1 == len(self.axes):
                    if self.admits(point := (*prefix, value)):
                        yield point
                elif self._may_hold(longer := (*prefix, value)):
                    yield from extend(longer)

        return extend(start[:fixed])


def _checked(name: str, loc: Loc) -> str:
    if not NAME.fullmatch(name) or len(name) > 100:
        message = f"{loc[0]}: {name!r} cannot be a name, which has up to 100 letters, digits and _, and no digit first"
        raise Refusal.of("invalid_request", message, loc)
    if name in RESERVED or name in NON_FINITE:
        raise Refusal.of("invalid_request", f"{loc[0]}: {name!r} already has a meaning; choose another name", loc)
    return name


def _axis(name: str, given: Interval | list[int]) -> Sequence[int]:
    if isinstance(given, Interval):
        return range(given.min, given.max + 1, given.step)
    if not given:
        raise Refusal.of("invalid_request", f"vary.{name}: the list is empty; give it a value", ("vary", name))
    return sorted(set(given))
