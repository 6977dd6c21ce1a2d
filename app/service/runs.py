"""Runs an op or a caller's kernel, and puts together what is known about the run."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from app.device.pool import Device, Devices, Result
from app.device.protocol import Describe, Job
from app.service.expectations import mismatch
from app.service.validation import enforce_limits, validate_op
from app.service.verification import compare
from app.settings import Limits
from kernels.caller import plan_kernel, returned_buffers
from kernels.op import Op
from kernels.plan import DeviceTraits, Plan, Program
from schemas.diagnostics import Diagnostics, Finding, NotChecked, status_of
from schemas.errors import Loc, Refusal
from schemas.kernel import KernelRequest, KernelSource
from schemas.op import OpRequest
from schemas.options import RunOptions, ignoring
from schemas.reply import DeviceLabel, Verification
from schemas.signature import SignatureRequest, Signatures
from schemas.tensor import TensorSpec, spell_shape
from schemas.values import Array


@dataclass(frozen=True)
class Outcome:
    outputs: dict[str, Array]
    diagnostics: Diagnostics
    kernel_ms: float
    build_ms: float
    device: DeviceLabel
    verification: Verification | None = None
    printed: str = ""
    dropped_bytes: int = 0


class Service:
    """`as_lists` says that the outputs will be spelled out in JSON, which has a limit of its own."""

    def __init__(self, devices: Devices, limits: Limits) -> None:
        self.devices = devices
        self.limits = limits

    def run_op(self, op: Op[Any], request: OpRequest, as_lists: bool = False) -> Outcome:
        verdict = validate_op(request, self.limits, for_run=True)
        if not verdict.valid:
            raise Refusal(verdict.errors)
        device = self.devices.pick(request.device)
        result = self._run(device, op.plan(request, device.traits), request, verdict.outputs, as_lists)
        outputs = {name: result.arrays[name] for name in verdict.outputs}
        findings = op.findings(request, result.arrays)
        verification = None
        for name, reference in op.reference(request).items() if request.verify else ():
            summary, mismatch = compare(name, outputs[name], reference, op.exact)
            verification = summary if verification is None or verification.passed else verification
            findings += [mismatch] if mismatch else []
        return _outcome(device, request, result, outputs, findings, verification)

    def run_kernel(self, request: KernelRequest, as_lists: bool = False) -> Outcome:
        self._limit_source(request)
        plan = plan_kernel(request)
        enforce_limits(self.limits, request, {buffer.loc: buffer for buffer in plan.buffers} | _expected(request))
        device = self.devices.pick(request.device)
        returned = returned_buffers(plan)
        result = self._run(device, plan, request, returned, as_lists)
        outputs = {name: result.arrays[buffer.name] for name, buffer in returned.items()}
        compared = (
            mismatch(each, result.arrays[each.same_as or each.name], request.kernel)
            for each in request.args
            if each.expect
        )
        return _outcome(device, request, result, outputs, [finding for finding in compared if finding], None)

    def describe(self, request: SignatureRequest) -> Signatures:
        self._limit_source(request)
        program = Program(source=request.source, headers=tuple(request.headers.items()), options=tuple(request.options))
        order = Describe(program=program, kernel=request.kernel)
        return Signatures(kernels=self.devices.pick(request.device).describe(order))

    def _limit_source(self, request: KernelSource) -> None:
        size = sum(len(text.encode()) for text in (request.source, *request.headers.values(), *request.options))
        self.limits.enforce("max_source_bytes", size, "the size in bytes of the source and headers", ("source",))

    def _run(
        self,
        device: Device,
        plan: Plan,
        options: RunOptions,
        returned: Mapping[str, TensorSpec],
        as_lists: bool,
    ) -> Result:
        _require_room(plan, device.traits)
        if as_lists:
            elements = sum(spec.size for spec in returned.values())
            advice = '; ask for "returns": "summary" or "base64", or for an .npz'
            self.limits.enforce("max_data_elements", elements, "the number of output elements", ("returns",), advice)
        job = Job(plan=plan, checks=options.checks, repeat=options.repeat)
        return device.run(job, options.timeout_s or self.limits.timeout_s)


def _expected(request: KernelRequest) -> dict[Loc, TensorSpec]:
    return {("args", index, "expect"): each.expect.spec for index, each in enumerate(request.args) if each.expect}


def _require_room(plan: Plan, device: DeviceTraits) -> None:
    for buffer in plan.buffers:
        if buffer.nbytes > device.max_buffer_bytes:
            message = (
                f"{buffer.name}, {buffer.dtype} {spell_shape(buffer.shape)}, takes {buffer.nbytes:,} bytes, "
                f"above the device's max_buffer_bytes of {device.max_buffer_bytes:,}"
            )
            raise Refusal.of("limit_exceeded", message, buffer.loc)
    if (total := sum(buffer.nbytes for buffer in plan.buffers)) > device.global_memory_bytes:
        message = (
            f"the tensors take {total:,} bytes, "
            f"above the device's global_memory_bytes of {device.global_memory_bytes:,}"
        )
        raise Refusal.of("limit_exceeded", message)


def diagnose(options: RunOptions, findings: list[Finding], not_checked: list[NotChecked]) -> Diagnostics:
    judged, waived = [], False
    for finding in findings:
        if rule := ignoring(options.ignore, finding):
            waived |= finding.severity == "error"
            finding = finding.model_copy(update={"severity": "ignored", "reason": rule.reason})
        judged.append(finding)
    status = status_of(options.checks, judged, not_checked, waived)
    return Diagnostics(status=status, checks=options.checks, findings=judged, not_checked=not_checked)


def _outcome(
    device: Device,
    options: RunOptions,
    result: Result,
    outputs: dict[str, Array],
    findings: list[Finding],
    verification: Verification | None,
) -> Outcome:
    report = result.report
    diagnostics = diagnose(options, [*report.findings, *findings], report.not_checked)
    diagnostics.buffers, diagnostics.unreached = report.buffers, report.unreached
    return Outcome(
        outputs=outputs,
        diagnostics=diagnostics,
        kernel_ms=report.kernel_ms,
        build_ms=report.build_ms,
        device=DeviceLabel(name=device.info.name, type=device.info.type),
        verification=verification,
        printed=report.printed,
        dropped_bytes=report.dropped_bytes,
    )
