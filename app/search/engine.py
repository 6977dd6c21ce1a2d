"""One search: it covers or samples the space, shrinks each failure, and finds the rule behind it."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

from app.search import probing, sampling
from app.search.rules import Evidence
from app.search.shrinking import shrink, untried_below
from app.search.space import Point, Space
from app.search.template import Template
from app.search.trials import Budget, OutOfBudget, Runner, Site, Trials
from schemas.diagnostics import Checks, NotChecked
from schemas.reply import DeviceLabel
from schemas.search import Failure, InvalidPoint, SearchProgress, SearchReply, SearchStatus

OnProgress = Callable[[SearchProgress], None]

# Where proofs cannot cover the space either, they add this many points for each launch.
_SAMPLED_PER_LAUNCH = 4
_MOST_PROBES = 32


class Search:
    """Which points it tries depends on the request and on what they find, and never on time or chance."""

    def __init__(
        self,
        space: Space,
        template: Template,
        constants: Sequence[int],
        runner: Runner,
        budget: Budget,
        on_progress: OnProgress,
    ) -> None:
        self._space, self._template, self._constants, self._on_progress = space, template, constants, on_progress
        self._edges = [sampling.edges_of(space, axis, constants) for axis in range(len(space.axes))]
        self._trials, self._budget = Trials(runner, budget, self._announce), budget
        self._stage: Literal["searching", "shrinking", "explaining"] = "searching"
        # By site, its smallest point when it was last shrunk.
        self._shrunk: dict[Site, Point] = {}
        self._announced = 0

    def run(self) -> None:
        """Raises a Refusal at a point that cannot run, unless a failure has been found by then."""
        space, trials, budget = self._space, self._trials, self._budget
        with contextlib.suppress(OutOfBudget):
            if space.size is not None and space.size <= budget.launches:
                for point in space.ascending():
                    trials.attempt(point)
                return
            is_provable = space.size is not None and space.size <= budget.launches + budget.proofs
            most = None if is_provable else _SAMPLED_PER_LAUNCH * budget.launches
            for point in itertools.islice(sampling.sample(space, self._edges), most):
                trials.attempt(point)
                # A third of the budget comes first, since it often shows a smaller failure, or another.
                if 3 * trials.launches >= budget.launches:
                    self._refine()
            self._refine()

    def _refine(self) -> None:
        space, trials = self._space, self._trials
        while sites := [site for site in trials.having("error") if self._shrunk.get(site) != site.smallest]:
            self._stage = "shrinking"
            for site in sites:
                shrink(space, trials, site, self._edges, self._constants)
                self._shrunk[site] = site.smallest
            for site in sorted(sites, key=lambda site: site.smallest):
                # A smallest point that is certain is worth most of what is left.
                affordable = (self._budget.launches - trials.launches) * 3 // 4
                any(
                    trials.fails(point, site) for point in untried_below(space, trials, site.smallest, affordable) or ()
                )
            self._stage = "explaining"
            for site in sites:
                for point in self._probes(site):
                    trials.attempt(point)
        self._stage = "searching"

    def _probes(self, site: Site) -> Iterator[Point]:
        space, trials = self._space, self._trials
        yield from probing.around(space, site.smallest)
        for _ in range(_MOST_PROBES):
            rule = Evidence(space, trials.covered, self._constants).rule(site.points)
            probes = probing.in_gaps(space, rule, site.points, trials.covered) if rule else ()
            if not (untried := [point for point in probes if not trials.is_tried(point)]):
                return
            yield from untried

    def reply(self, checks: Checks, device: DeviceLabel) -> SearchReply:
        trials = self._trials
        notes = list(trials.not_checked)
        if trials.timed_out:
            reason = f"the search was stopped after {self._budget.seconds:g} s (search_timeout_s)"
            notes.append(NotChecked(reason=f"{reason}; give it longer, or lower max_launches or max_proofs"))
        evidence = Evidence(self._space, trials.covered, self._constants) if trials.revision else None
        failures = self._failures("error", evidence)
        status: SearchStatus = "no_fault_found"
        if failures:
            status = "faults"
        elif notes or checks == "off":
            status = "incomplete"
        elif len(trials.covered) == self._space.size and not trials.waived:
            status = "clean"
        return SearchReply(
            **self._counts(),
            status=status,
            checks=checks,
            failures=failures,
            warnings=self._failures("warning"),
            ignored=self._failures("ignored"),
            not_checked=notes,
            invalid=[
                InvalidPoint(values=self._space.values(point), errors=errors)
                for point, errors in sorted(trials.invalid.items())
            ],
            device=device,
        )

    def _counts(self) -> dict[str, Any]:
        trials = self._trials
        covered = len(trials.covered)
        return {"launches": trials.launches, "proved": trials.proved, "covered": covered, "points": self._space.size}

    def _failures(self, severity: str, evidence: Evidence | None = None) -> list[Failure]:
        space, trials = self._space, self._trials
        rules: dict[frozenset[Point], str | None] = {}
        failures = []
        for site in sorted(trials.having(severity), key=lambda site: site.smallest):
            # One cause often fails several sites at the same points.
            if evidence and (points := frozenset(site.points)) not in rules:
                rules[points] = str(rule) if (rule := evidence.rule(points)) else None
            is_smallest = untried_below(space, trials, site.smallest, 0) is not None
            failures.append(
                Failure(
                    finding=site.finding,
                    values=space.values(site.smallest),
                    request=self._template.as_json(site.smallest),
                    rule=rules[points] if evidence else None,
                    points=len(site.points),
                    smallest=is_smallest and all(point > site.smallest for point in trials.invalid),
                )
            )
        return failures

    def _announce(self, point: Point) -> None:
        trials = self._trials
        has_changed, self._announced = trials.revision != self._announced, trials.revision
        self._on_progress(
            SearchProgress(
                **self._counts(),
                stage=self._stage,
                max_launches=self._budget.launches,
                values=self._space.values(point),
                found=len(trials.having("error")),
                failures=self._failures("error") if has_changed else None,
            )
        )
