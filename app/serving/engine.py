"""The inference engine: runs compiled models through the service."""

import contextlib
import secrets
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from app.models.call import SEED
from app.models.lowering import DeviceAssertion
from app.models.model import Model, Planned
from app.service.limits import limit_request, require_room
from app.service.runs import Service
from app.service.validation import TYPICAL_GPU
from app.service.workload import Judgement, Outcome, PlannedRun, Workload
from app.settings import Limits
from app.workers.device import Result
from app.workers.messages import Job
from schemas.diagnostics import Finding
from schemas.errors import Refusal
from schemas.options import InferOptions
from schemas.plan import Buffer, DeviceTraits
from schemas.reply import FusedNode, NodeTime
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array


class ModelWorkload(Workload):
    """One inference request."""

    options: InferOptions

    def __init__(
        self, model: Model, inputs: Mapping[str, Array], outputs: Sequence[str], options: InferOptions, limits: Limits
    ) -> None:
        self._model, self._inputs, self._outputs, self.options, self._limits = model, inputs, outputs, options, limits
        self._specs = {name: spec_of(array) for name, array in inputs.items()}
        model.check(self._specs, outputs)
        limit_request(limits, options, {("inputs", name): spec for name, spec in self._specs.items()})

    def plan(self, device: DeviceTraits) -> PlannedRun:
        planned = self._model.plan(self._specs, self._inputs, self._outputs, device)
        _require_room(self._limits, planned, device)
        cached_plan, judge = planned.cached_plan, partial(self._judge, planned)
        given = self.options.seed
        seed = np.array([secrets.randbits(64) if given is None else given, given is not None, 0], np.uint64)
        inputs = {**self._inputs, SEED: seed}
        return PlannedRun(cached_plan.plan, judge, profile=self.options.profile, cached_plan=cached_plan, inputs=inputs)

    def _judge(self, planned: Planned, result: Result) -> Judgement:
        outputs = {name: _array(buffer, result) for name, buffer in planned.outputs.items()}
        profile = _profile(planned, result) if self.options.profile else None
        # A model has hundreds of buffers, which its caller has never heard of.
        return Judgement(outputs, _findings(planned, result), profile=profile, lists_buffers=False)


class Engine:
    """Runs, warms up and releases compiled models on a service's devices. It has no state of its own."""

    def __init__(self, service: Service) -> None:
        self._service, self._devices, self._limits = service, service.devices, service.limits

    @property
    def device_count(self) -> int:
        """The number of devices over which requests that name none are spread."""
        return len(self._devices.defaults)

    def infer(
        self, model: Model, inputs: Mapping[str, Array], outputs: Sequence[str], options: InferOptions
    ) -> Outcome:
        """Runs a model, for all its outputs if none is named. Findings are returned, and never raised."""
        return self._service.run(ModelWorkload(model, inputs, outputs, options, self._limits))

    def _plan_ahead(self, model: Model, device: DeviceTraits) -> Planned | None:
        """Plans with 1 for each dynamic axis. None if that fails, unless ONNX too finds the shapes contradictory."""
        if model.deciding or any(port.shape is None for port in model.inputs):
            return None
        shapes = {
            port: tuple(axis if isinstance(axis, int) else 1 for axis in port.shape or ()) for port in model.inputs
        }
        specs = {port.name: TensorSpec(dtype=port.dtype, shape=shape) for port, shape in shapes.items()}
        fixed = all(port.shape == shape for port, shape in shapes.items())
        with contextlib.nullcontext() if fixed or model.contradicts_itself else contextlib.suppress(Refusal):
            _require_room(self._limits, planned := model.plan(specs, {}, (), device), device)
            return planned
        return None

    def warm(self, model: Model) -> None:
        """Packs its weights on each default device, and builds its kernels, if it can be planned without a request."""
        if not self._devices.served:
            self._plan_ahead(model, TYPICAL_GPU.traits)
        for device in self._devices.defaults:
            if planned := self._plan_ahead(model, device.traits):
                job = Job(
                    plan=planned.cached_plan.plan, checks=InferOptions().checks, build_only=True, spares_events=True
                )
                device.warm_up(job, self._limits.timeout_s, planned.cached_plan)

    def release(self, model: Model) -> None:
        model.forget_plans()
        for device in self._devices.served:
            device.evict()

    def nodes(self, model: Model) -> list[FusedNode] | None:
        traits = self._devices.served[0].traits if self._devices.served else TYPICAL_GPU.traits
        if (planned := self._plan_ahead(model, traits)) is None:
            return None
        return [FusedNode(node=stage.node, ops=planned.fused[stage.node]) for stage in planned.cached_plan.plan.stages]


def _require_room(limits: Limits, planned: Planned, device: DeviceTraits) -> None:
    if not planned.fits:
        for plan in (planned.cached_plan.plan, planned.cached_plan.making(planned.cached_plan.residents)):
            require_room(limits, plan, device)
        planned.fits = True


def _array(buffer: Buffer, result: Result) -> Array:
    """A buffer's contents after the run. A constant does not come back from the worker, so the plan's is used."""
    given = buffer.values if buffer.role == "input" else None
    return (result.arrays[buffer.name] if given is None else given.array()).reshape(buffer.shape)


def _in_model(finding: Finding, assertion: DeviceAssertion) -> Finding:
    """Attributes a failed assertion to its node, as an error: a row of zeros would pass for an answer."""
    changes = {"severity": "error", "node": assertion.node, "phase": "forward", "hint": None}
    if indices := assertion.evidence.get("indices"):
        changes |= {"tensor": indices.label, "message": f"in {indices.label!r}, {finding.message}"}
    return finding.model_copy(update=changes)


def _findings(planned: Planned, result: Result) -> list[Finding]:
    return [
        _in_model(finding, assertion)
        for assertion in planned.assertions
        for finding in assertion.read_findings(
            {name: _array(each, result) for name, each in assertion.evidence.items()}
        )
    ]


def _profile(planned: Planned, result: Result) -> list[NodeTime]:
    times = result.report.launch_ms
    return [
        NodeTime(
            node=stage.node, ops=planned.fused[stage.node], kernel_ms=round(sum(times[stage.start : stage.stop]), 6)
        )
        for stage in planned.cached_plan.plan.stages
    ]
