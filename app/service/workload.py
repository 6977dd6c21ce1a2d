"""The types of one run: a workload plans it and judges its result, which with the worker's report is the outcome."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass

from app.workers.carried import Carried
from app.workers.device import Result
from app.workers.discovery import DeviceInfo
from app.workers.messages import RunReport
from app.workers.shared_memory import Inputs
from schemas.cached_plan import CachedPlan
from schemas.diagnostics import Diagnostics, Finding, NotChecked, status_of
from schemas.inspection import ModelVerification, NodeStatistics
from schemas.options import RunOptions, ignoring
from schemas.plan import DeviceTraits, Plan
from schemas.reply import DeviceLabel, LaunchSizes, NodeTime, Verification
from schemas.tensor import TensorSpec
from schemas.values import Array


@dataclass(frozen=True)
class Judgement:
    """What a workload makes of a finished job: its named outputs, and what the host finds wrong with them."""

    outputs: dict[str, Array]
    findings: list[Finding]
    verification: Verification | None = None
    gradients: dict[str, Array] | None = None
    node_ms: dict[str, float] | None = None
    profile: list[NodeTime] | None = None
    # Whether the reply lists each buffer's coverage.
    lists_buffers: bool = True


@dataclass(frozen=True)
class PlannedRun:
    """A workload's plan for one device, with what the service needs to run it."""

    plan: Plan
    judge: Callable[[Result], Judgement]
    # The tensors that count towards the limits on a reply.
    returned: Collection[TensorSpec] = ()
    # The host memory that `judge` takes.
    judging_bytes: int = 0
    # Whether the worker times each launch.
    profile: bool = False
    # Set if workers should keep the plan. Its input values are then in `inputs`.
    cached_plan: CachedPlan | None = None
    inputs: Inputs | None = None
    # Set if it is one of several runs of a request, between which tensors stay on the device.
    carried: Carried | None = None


class Workload(ABC):
    """One request to run an op, a kernel, a graph or a model. Its constructor does the checks that need no device."""

    options: RunOptions

    @abstractmethod
    def plan(self, device: DeviceTraits) -> PlannedRun:
        """Raises a Refusal if the request cannot run on this device."""


@dataclass(frozen=True)
class Outcome:
    """Everything that a reply says about a run."""

    outputs: dict[str, Array]
    diagnostics: Diagnostics
    kernel_ms: float
    device_ms: float
    build_ms: float
    device: DeviceLabel
    verification: Verification | None = None
    printed: str = ""
    dropped_bytes: int = 0
    launch: LaunchSizes | None = None
    gradients: dict[str, Array] | None = None
    node_ms: dict[str, float] | None = None
    profile: list[NodeTime] | None = None
    statistics: list[NodeStatistics] | None = None
    node_verification: ModelVerification | None = None


def diagnose(options: RunOptions, findings: list[Finding], not_checked: list[NotChecked]) -> Diagnostics:
    """Applies the request's `ignore` rules to the findings, and derives the status."""
    judged, waived = [], False
    for finding in findings:
        if rule := ignoring(options.ignore, finding):
            waived |= finding.severity == "error"
            finding = finding.model_copy(update={"severity": "ignored", "reason": rule.reason})
        judged.append(finding)
    status = status_of(options.checks, judged, not_checked, waived)
    return Diagnostics(status=status, checks=options.checks, findings=judged, not_checked=not_checked)


def outcome_of(device: DeviceInfo, options: RunOptions, report: RunReport, judgement: Judgement) -> Outcome:
    distrust = device.trust.notes(options.checks) if device.trust else []
    diagnostics = diagnose(options, [*report.findings, *judgement.findings], [*report.not_checked, *distrust])
    diagnostics.buffers = report.buffers if judgement.lists_buffers else []
    diagnostics.unreached, diagnostics.sites = report.unreached, report.sites
    return Outcome(
        outputs=judgement.outputs,
        diagnostics=diagnostics,
        kernel_ms=report.kernel_ms,
        device_ms=report.device_ms,
        build_ms=report.build_ms,
        device=DeviceLabel(name=device.name, type=device.type),
        verification=judgement.verification,
        printed=report.printed,
        dropped_bytes=report.dropped_bytes,
        launch=report.launch,
        gradients=judgement.gradients,
        node_ms=judgement.node_ms,
        profile=judgement.profile,
    )
