"""The inference engine: runs compiled models through the service."""

import contextlib
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace

from app.models.model import Model
from app.models.planning import Planned
from app.service.limits import limit_request
from app.service.runs import Service
from app.service.validation import TYPICAL_GPU
from app.service.workload import Outcome
from app.serving.execution import Held, PartRunner, require_room_for
from app.serving.flow import Flow
from app.serving.inspecting import Inspector, Statistics, Verifier
from app.workers.carried import Lost
from app.workers.messages import Job
from schemas.errors import Refusal
from schemas.options import InferOptions, Precision
from schemas.plan import DeviceTraits
from schemas.reply import FusedNode
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array

_ATTEMPTS = 2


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
        specs = {name: spec_of(array) for name, array in inputs.items()}
        model.check(specs, outputs)
        limit_request(self._limits, options, {("inputs", name): spec for name, spec in specs.items()})
        given = {name: Held(specs[name], array) for name, array in inputs.items()}
        seed = secrets.randbits(64) if options.seed is None else options.seed
        for _ in range(_ATTEMPTS):
            try:
                with contextlib.suppress(Lost):
                    return self._inspected(model, given, outputs, options, seed)
            except Refusal as refusal:
                raise model.explained(refusal, specs) from None
        raise Refusal.of("overloaded", f"the worker was replaced {_ATTEMPTS} times between the model's parts")

    def _inspected(
        self, model: Model, given: Mapping[str, Held], outputs: Sequence[str], options: InferOptions, seed: int
    ) -> Outcome:
        """`verify` examines the usual plan and `statistics` one with no fusion, so the two together take two runs."""
        graph = model.compiled(outputs)

        def run(inspector: Inspector | None) -> Outcome:
            runner = PartRunner(self._service, options, seed, len(graph.program.steps) > 1, inspector)
            try:
                results = Flow(model, runner).run(graph, given)
            except Refusal as refusal:
                # A fault in an earlier part is the likely cause of what a later one refuses.
                if faults := runner.total.faults(options):
                    raise Refusal([*faults, *refusal.problems]) from None
                raise
            return runner.outcome(dict(zip(graph.program.outputs, map(runner.array, results), strict=True)))

        statistics = Statistics() if options.statistics else None
        if statistics or not options.verify:
            outcome = run(statistics)
        if options.verify:
            verifier = Verifier(
                model.constants, self._limits, options.timeout_s or self._limits.timeout_s, options.allows_tf32
            )
            outcome = replace(run(verifier), node_verification=verifier.result())
        return replace(outcome, statistics=statistics.result()) if statistics else outcome

    def _plan_ahead(self, model: Model, device: DeviceTraits) -> Planned | None:
        """Plans the first part with 1 for each dynamic axis. None if that fails, unless the shapes contradict."""
        if model.deciding or any(port.shape is None for port in model.inputs):
            return None
        shapes = {
            port: tuple(axis if isinstance(axis, int) else 1 for axis in port.shape or ()) for port in model.inputs
        }
        specs = {port.name: TensorSpec(dtype=port.dtype, shape=shape) for port, shape in shapes.items()}
        fixed = all(port.shape == shape for port, shape in shapes.items())
        with contextlib.nullcontext() if fixed or model.contradicts_itself else contextlib.suppress(Refusal):
            require_room_for(self._limits, planned := model.plan(specs, {}, (), device), device)
            return planned
        return None

    def warm(self, model: Model, precision: Precision = "exact") -> None:
        """Packs its weights on each default device, and builds its kernels, if it can be planned without a request."""
        if not self._devices.served:
            self._plan_ahead(model, TYPICAL_GPU.traits)
        for device in self._devices.defaults:
            if planned := self._plan_ahead(model, device.traits.allowing(precision == "tf32")):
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
        if len(model.compiled().program.steps) > 1 or (planned := self._plan_ahead(model, traits)) is None:
            return None
        return [FusedNode(node=stage.node, ops=planned.fused[stage.node]) for stage in planned.cached_plan.plan.stages]
