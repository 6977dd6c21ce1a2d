"""Finds a short condition that holds at the points with a failure, and at no other point that was covered."""

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.search.space import Point, Space

_Column = NDArray[np.int64]
_COMPARE = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
}
_OPPOSITE = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MODULI = (*range(2, 17), 32, 64, 128, 256, 512, 1024)
# Names are combined only among the first of these.
_MOST_COMBINED = 6
# Of the names in `let`, only the first are tried.
_MOST_DERIVED = 8
_MOST_CLAUSES, _MOST_OPENINGS = 200, 4
# With enough remainders, any few points can be singled out. So each has to explain this many bits of the evidence.
_BITS_FOR_A_CLAUSE = 6


@dataclass(frozen=True)
class Clause:
    """`left symbol right`. The left is an expression, and the right a number or a name."""

    left: str
    symbol: str
    right: int | str
    # A rule of the least total is chosen.
    cost: float

    def __str__(self) -> str:
        return f"{self.left} {self.symbol} {self.right}"

    def negated(self) -> "Clause":
        return replace(self, symbol=_OPPOSITE[self.symbol])


@dataclass(frozen=True)
class Rule:
    """Clauses that all hold at the points on one side, which are those that pass if `is_negated`."""

    clauses: tuple[Clause, ...]
    is_negated: bool

    def __str__(self) -> str:
        if self.is_negated:
            return " or ".join(str(each.negated()) for each in self.clauses)
        return " and ".join(map(str, self.clauses))


class Evidence:
    """The covered points, as a column for each name and each product of names."""

    def __init__(self, space: Space, points: Collection[Point], constants: Sequence[int]) -> None:
        self._points = sorted(points)
        known = space.known[: len(space.names) + _MOST_DERIVED]
        scopes = [space.scope(point) for point in self._points]
        columns = {name: [scope[name] for scope in scopes] for name in known if all(name in each for each in scopes)}
        columns = {name: column for name, column in columns.items() if len(set(column)) > 1}
        self._names = [name for name in space.names if name in columns]
        costs = {name: 0.0 if name in self._names else 0.4 for name in columns}
        combined = self._names[:_MOST_COMBINED]
        for names in (*itertools.combinations(combined, 2), *itertools.combinations(combined[:4], 3)):
            columns[text := " * ".join(names)] = list(
                map(math.prod, zip(*map(columns.__getitem__, names), strict=True))
            )
            costs[text] = 0.3 * len(names)
        self._terms = {
            text: (np.array(column, np.int64), costs[text])
            for text, column in columns.items()
            if max(map(abs, column)) < 2**63
        }
        # A modulus that the kernel mentions is the likelier cause.
        self._moduli = dict.fromkeys(_MODULI, 0.15) | dict.fromkeys(constants, 0.0)

    def rule(self, failing: Collection[Point]) -> Rule | None:
        """None if every point fails, or if no three clauses will do."""
        fails = np.array([point in failing for point in self._points])
        if fails.all():
            return None
        total, count = len(fails), int(fails.sum())
        bits = (math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)) / math.log(2)
        rules = [
            Rule(tuple(sorted(clauses, key=self._order)), is_negated)
            for is_negated in (False, True)
            for clauses in _covers(
                self._candidates(fails ^ is_negated, is_negated), count if is_negated else total - count
            )
            if len(clauses) == 1 or _BITS_FOR_A_CLAUSE * sum(each.left not in self._names for each in clauses) <= bits
        ]
        return min(rules, key=lambda rule: sum(each.cost for each in rule.clauses), default=None)

    def _order(self, clause: Clause) -> tuple[int, bool, bool]:
        """That of the names, with a lower bound before an upper, and both before a remainder."""
        return list(self._terms).index(clause.left.partition(" %")[0]), "%" in clause.left, clause.symbol != ">="

    def _candidates(self, inside: NDArray[Any], is_negated: bool) -> dict[int, Clause]:
        """The cheapest clauses that hold `inside`, by the bit mask of the other points that each excludes."""
        found: dict[int, Clause] = {}
        for clause, left, right in self._clauses(inside):
            holds = _COMPARE[clause.symbol](left, right)
            if holds[inside].all() and (
                excluded := int.from_bytes(np.packbits(~holds[~inside], bitorder="little").tobytes(), "little")
            ):
                # The commonest cause of all is a size that some block does not divide.
                shown = clause.negated() if is_negated else clause
                is_ragged = "%" in shown.left and (shown.symbol, shown.right) == ("!=", 0)
                clause = replace(clause, cost=clause.cost - 0.3 * is_ragged)
                if excluded not in found or clause.cost < found[excluded].cost:
                    found[excluded] = clause
        return found

    def _clauses(self, inside: NDArray[Any]) -> Iterator[tuple[Clause, _Column, _Column | int]]:
        """Those that may hold `inside`, each with the values of its two sides."""
        for text, (column, cost) in self._terms.items():
            yield from _bounds(text, column, inside, 1 + cost, 0.05)
            largest = int(np.abs(column).max())
            for modulus, dearer in self._moduli.items():
                if modulus <= largest:
                    yield from _bounds(
                        f"{text} % {modulus}", np.fmod(column, modulus), inside, 1.2 + cost + dearer, 0.4
                    )
        names = [name for name in self._names[:_MOST_COMBINED] if name in self._terms]
        for one, other in itertools.permutations(names, 2):
            left, right = self._terms[one][0], self._terms[other][0]
            if names.index(one) < names.index(other):
                yield from ((Clause(one, symbol, other, 1.3), left, right) for symbol in _COMPARE)
            if right.all():
                rest = np.fmod(left, right)
                yield from ((Clause(f"{one} % {other}", symbol, 0, 1.3), rest, 0) for symbol in ("==", "!="))


def _bounds(
    text: str, column: _Column, inside: NDArray[Any], cost: float, for_a_bound: float
) -> Iterator[tuple[Clause, _Column, int]]:
    own = column[inside]
    low, high = int(own.min()), int(own.max())
    if low == high:
        yield Clause(text, "==", low, cost), column, low
    yield Clause(text, ">=", low, cost + for_a_bound), column, low
    yield Clause(text, "<=", high, cost + for_a_bound), column, high
    absent = np.setdiff1d(column, own)
    for value in map(int, absent if len(absent) <= 2 else absent[absent == 0]):
        yield Clause(text, "!=", value, cost + 0.02), column, value


def _covers(candidates: dict[int, Clause], count: int) -> Iterator[tuple[Clause, ...]]:
    """Sets of up to three clauses that together exclude all `count` points."""
    everything = (1 << count) - 1
    if everything in candidates:
        yield (candidates.pop(everything),)
    ranked = sorted(candidates, key=lambda mask: candidates[mask].cost)[:_MOST_CLAUSES]
    widest = sorted(ranked, key=int.bit_count, reverse=True)[:_MOST_OPENINGS]
    for one, other in itertools.combinations(ranked, 2):
        if one | other == everything:
            yield candidates[one], candidates[other]
        else:
            for third in widest:
                if one | other | third == everything:
                    yield candidates[third], candidates[one], candidates[other]
