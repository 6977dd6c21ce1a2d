"""Reads the results of a model's parts, and adds them up to the outcome of the inference."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from app.models.lowering import DeviceAssertion
from app.models.planning import Planned
from app.service.workload import Outcome, diagnose
from app.workers.device import Result
from schemas.diagnostics import Finding, NotChecked
from schemas.errors import Problem
from schemas.options import InferOptions
from schemas.plan import Buffer
from schemas.proofs import SiteCounts
from schemas.reply import NodeTime
from schemas.values import Array


def contents(buffer: Buffer, arrays: Mapping[str, Array]) -> Array:
    """A buffer's values after the run. A constant does not come back from the worker, so the plan's is used."""
    if not buffer.size:
        return np.empty(buffer.shape, buffer.dtype)
    given = buffer.values if buffer.role == "input" else None
    return (arrays[buffer.name] if given is None else given.array()).reshape(buffer.shape)


def _in_model(finding: Finding, assertion: DeviceAssertion) -> Finding:
    """Attributes a failed assertion to its node, as an error: a row of zeros would pass for an answer."""
    finding.severity, finding.hint = "error", None
    if indices := assertion.evidence.get("indices"):
        finding.message = f"in {indices.label!r}, {finding.message}"
    finding.put_in_node(assertion.node, "forward", indices.label if indices else finding.tensor)
    return finding


def findings(planned: Planned, arrays: Mapping[str, Array]) -> list[Finding]:
    return [
        _in_model(finding, assertion)
        for assertion in planned.assertions
        for finding in assertion.read_findings(
            {name: contents(each, arrays) for name, each in assertion.evidence.items()}
        )
    ]


def profile(planned: Planned, result: Result) -> list[NodeTime]:
    times = result.report.launch_ms
    return [
        NodeTime(
            node=stage.node, ops=planned.fused[stage.node], kernel_ms=round(sum(times[stage.start : stage.stop]), 6)
        )
        for stage in planned.cached_plan.plan.stages
    ]


class Total:
    """The sum of the outcomes of an inference's runs. Its size does not grow with a loop's iterations."""

    def __init__(self) -> None:
        self._first: Outcome | None = None
        self.kernel_ms = self.device_ms = self.build_ms = 0.0
        self._findings: dict[Hashable, Finding] = {}
        self._not_checked: dict[NotChecked, None] = {}
        self._runs = 0
        self._sites: SiteCounts | None = None
        self._times: dict[str, NodeTime] = {}

    @property
    def is_empty(self) -> bool:
        return self._first is None

    def add(self, outcome: Outcome) -> Outcome:
        """Gives the outcome back."""
        diagnostics, self._first = outcome.diagnostics, self._first or replace(outcome, outputs={})
        self.kernel_ms += outcome.kernel_ms
        self.device_ms += outcome.device_ms
        self.build_ms += outcome.build_ms
        self._runs += 1
        earlier = dict(self._findings)
        for position, finding in enumerate(diagnostics.findings):
            key: Hashable = finding.kind, finding.node, finding.kernel, finding.buffer, finding.line, finding.column
            if first := earlier.pop(key, None):
                self._findings[key] = first.model_copy(update={"count": first.count + finding.count})
            else:
                self._findings[(key, position) if key in self._findings else key] = finding
        self._not_checked |= dict.fromkeys(diagnostics.not_checked)
        if diagnostics.sites:
            self._sites = SiteCounts.of([self._sites, diagnostics.sites]) if self._sites else diagnostics.sites
        for each in outcome.profile or ():
            before = self._times[each.node].kernel_ms if each.node in self._times else 0
            self._times[each.node] = each.model_copy(update={"kernel_ms": round(before + each.kernel_ms, 6)})
        return outcome

    def faults(self, options: InferOptions) -> list[Problem]:
        """The errors that have been found so far."""
        found = diagnose(options, list(self._findings.values()), []).findings
        errors = (each for each in found if each.severity == "error")
        return [Problem(code=each.kind, message=each.message).in_node(each.node or "") for each in errors]

    def outcome(self, outputs: dict[str, Array], options: InferOptions, more: Sequence[Finding]) -> Outcome:
        """Adds `more` findings, and applies the rules in `options.ignore` to all."""
        assert self._first is not None
        found = [*self._findings.values(), *more]
        diagnostics = diagnose(options, found, list(self._not_checked))
        diagnostics.sites = self._sites
        # A line that one run did not reach, another may have.
        diagnostics.unreached = self._first.diagnostics.unreached if self._runs == 1 else None
        return replace(
            self._first,
            outputs=outputs,
            diagnostics=diagnostics,
            kernel_ms=self.kernel_ms,
            device_ms=self.device_ms,
            build_ms=self.build_ms,
            profile=list(self._times.values()) if options.profile else None,
        )
