"""What is known of each point that a search has tried, and the budget that trying them spends."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from app.search.space import Point
from schemas.diagnostics import Diagnostics, Finding, NotChecked
from schemas.errors import Problem, Refusal

_MOST_INVALID = 16


class Runner(Protocol):
    """Tries points on a device. Both methods raise a Refusal for a point that cannot run."""

    def launch(self, point: Point) -> Diagnostics: ...

    def settles(self, point: Point) -> bool:
        """Whether it is proved that a launch would find nothing new."""


@dataclass(frozen=True)
class Budget:
    """The most that a search may spend."""

    launches: int
    proofs: int
    seconds: float


class OutOfBudget(Exception):
    """No more points may be tried."""


@dataclass(eq=False)
class Site:
    """One kind of finding at one place, with the points that had it. `finding` is that of `smallest`."""

    finding: Finding
    smallest: Point
    points: set[Point] = field(default_factory=set)


class Trials:
    """Tries each point once, by proof if it can. `announce` is called before each, and may raise to cancel."""

    def __init__(self, runner: Runner, budget: Budget, announce: Callable[[Point], None]) -> None:
        self._runner, self._announce, self._deadline = runner, announce, time.monotonic() + budget.seconds
        self.budget = budget
        self.launches = self.proved = 0
        self.covered: set[Point] = set()
        self.invalid: dict[Point, list[Problem]] = {}
        self.sites: dict[object, Site] = {}
        self.not_checked: dict[NotChecked, None] = {}
        self.waived = self.timed_out = False
        # It rises whenever an error is new, or has a smaller point.
        self.revision = 0

    def having(self, severity: str) -> list[Site]:
        return [site for site in self.sites.values() if site.finding.severity == severity]

    def is_tried(self, point: Point) -> bool:
        return point in self.covered or point in self.invalid

    def fails(self, point: Point, site: Site) -> bool:
        self.attempt(point)
        return point in site.points

    def attempt(self, point: Point) -> None:
        """Raises OutOfBudget. A point that cannot run raises its Refusal, unless that would lose a failure."""
        if self.is_tried(point):
            return
        if len(self.invalid) >= _MOST_INVALID:
            raise OutOfBudget
        if self.covered and time.monotonic() > self._deadline:
            self.timed_out = True
            raise OutOfBudget
        self._announce(point)
        try:
            if self.proved < self.budget.proofs and self._runner.settles(point):
                self.proved += 1
            elif self.launches < self.budget.launches:
                self.launches += 1
                self._record(point, self._runner.launch(point))
            else:
                raise OutOfBudget
        except Refusal as refusal:
            if not self.revision:
                raise
            self.invalid[point] = refusal.problems
        else:
            self.covered.add(point)

    def _record(self, point: Point, diagnostics: Diagnostics) -> None:
        self.not_checked |= dict.fromkeys(diagnostics.not_checked)
        self.waived |= diagnostics.status == "waived"
        for each in diagnostics.findings:
            key = each.severity, each.kind, each.operation, each.buffer, each.file, each.line, each.column
            site = self.sites.setdefault(key, Site(each, point))
            if not site.points or point < site.smallest:
                site.finding, site.smallest = _with_ways(each, site.finding), point
                self.revision += each.severity == "error"
            else:
                site.finding = _with_ways(site.finding, each)
            site.points.add(point)


def _with_ways(finding: Finding, other: Finding) -> Finding:
    """With the paths of calls and the macros by which the site failed at another point, for a baseline to compare."""
    known = {call.fingerprint for call in finding.calls or ()}
    calls = [*(finding.calls or ()), *(call for call in other.calls or () if call.fingerprint not in known)]
    macros = list(finding.macros or ())
    for use in other.macros or ():
        places = [(each.name, each.file, each.line) for each in macros]
        if (place := (use.name, use.file, use.line)) not in places:
            macros.append(use)
            continue
        own = macros[position := places.index(place)]
        fingerprints = list(dict.fromkeys([*own.fingerprints, *use.fingerprints]))
        macros[position] = own.model_copy(update={"fingerprints": fingerprints})
    return finding.model_copy(update={"calls": calls or None, "macros": macros or None})
