"""Applies a baseline to the result of a case."""

from dataclasses import replace

from app.cli.check import places
from app.cli.check.cases import CaseResult, Verdict
from app.cli.report.baseline import Baseline, Comparison
from schemas.diagnostics import status_of


def baselined(baseline: Baseline, result: CaseResult) -> CaseResult:
    origin = baseline.name_of(result.path)
    baseline.ran(origin, result.checks)
    comparison = Comparison(baseline, origin)
    findings = [comparison.finding(each, places.of_finding(result, each)) for each in result.findings]
    gaps = comparison.gaps([(each, places.of(result, each, each.node)) for each in result.not_checked])
    status = result.status
    if comparison.has_ignored:
        status = status_of(result.checks, findings, [gap for gap in gaps if gap.severity is None], waived=True)
    # Once a search has a failure, it only lists the points that cannot run. They are still no pass.
    if status == "waived" and result.search and result.search.invalid:
        status = "incomplete"
    return replace(result, baselined=Verdict(status, findings, gaps))
