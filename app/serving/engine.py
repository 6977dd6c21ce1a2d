"""The inference engine: runs compiled models through the service."""

import contextlib
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from app import request_context
from app.models.model import Model
from app.models.planning import Planned, Plans
from app.service.limits import limit_request
from app.service.runs import Service
from app.service.validation import TYPICAL_GPU
from app.service.workload import Outcome
from app.serving.execution import Held, PartRunner, require_room_for, specialised
from app.serving.flow import Flow
from app.serving.inspecting import Inspector, Statistics, Verifier
from app.serving.specialising import SPECIALISER
from app.workers.carried import Lost
from app.workers.device import Device
from schemas.errors import Refusal
from schemas.options import InferOptions, Precision
from schemas.plan import DeviceTraits
from schemas.reply import FusedNode
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array

_ATTEMPTS = 2
# Besides 1, the lengths of dynamic axes whose general plans are built ahead. Some kernels need a multiple of 4.
_USUAL_LENGTHS = (32, 3)


def _specs(model: Model, length: int) -> dict[str, TensorSpec]:
    """With this length for each dynamic axis."""
    return {
        port.name: TensorSpec(
            dtype=port.dtype, shape=tuple(axis if isinstance(axis, int) else length for axis in port.shape or ())
        )
        for port in model.inputs
    }


def _dynamic_axes(model: Model) -> set[int]:
    return {at for port in model.inputs for at, axis in enumerate(port.shape or ()) if not isinstance(axis, int)}


class Engine:
    """Runs, warms up and releases compiled models on a service's devices. It has no state of its own."""

    def __init__(self, service: Service, general_first: bool = False) -> None:
        """With `general_first`, a new shape runs on its general plan until builders have made the specialised one."""
        self._general_first = general_first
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
            # A request that measures or inspects the model is about the plan that usually runs.
            is_plain = options.checks == "bounds" and not (inspector or options.profile or options.repeat > 1)
            specialise = partial(SPECIALISER.request, model) if self._general_first and is_plain else None
            runner = PartRunner(self._service, options, seed, len(graph.program.steps) > 1, inspector, specialise)
            try:
                results = Flow(model, runner).run(graph, given)
            except Refusal as refusal:
                # A fault in an earlier part is the likely cause of what a later one refuses.
                if faults := runner.total.faults(options):
                    raise Refusal([*faults, *refusal.problems]) from None
                raise
            for each in runner.afterwards.values():
                each()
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

    def _plan_ahead(
        self, model: Model, device: DeviceTraits, which: Callable[[Plans], Planned] = Plans.specialised, length: int = 1
    ) -> Planned | None:
        """Plans the first part with one length for each dynamic axis.

        None if that fails, unless the shapes are fixed or contradict each other.
        """
        if model.deciding or any(port.shape is None for port in model.inputs):
            return None
        specs = _specs(model, length)
        try:
            require_room_for(self._limits, planned := which(model.plans(specs, device)), device)
        except Refusal as refusal:
            if length == 1 and (model.contradicts_itself or not _dynamic_axes(model)):
                raise model.explained(refusal, specs) from None
            return None
        return planned

    def warm(self, model: Model, precision: Precision = "exact") -> None:
        """Packs its weights on each default device, and builds its kernels, if it can be planned without a request."""
        if not self._devices.served:
            self._plan_ahead(model, TYPICAL_GPU.traits)
        caller = request_context.current()
        with request_context.patient() as context, caller.on_hang_up(context.hang_up):
            context.build_s = caller.build_s
            for device in self._devices.defaults:
                device.fitting(partial(self._warm_on, device, model, precision))
            caller.build_s = context.build_s

    def _warm_on(self, device: Device, model: Model, precision: Precision) -> None:
        traits = device.traits.allowing(precision == "tf32")
        if self._general_first and device.builders.most and _dynamic_axes(model):
            self._warm_for_any_shape(model, device, traits)
        elif planned := self._plan_ahead(model, traits):
            device.plans.prepare(planned.cached_plan, "bounds")

    def _warm_for_any_shape(self, model: Model, device: Device, traits: DeviceTraits) -> None:
        lengths = (1, *_USUAL_LENGTHS[: 1 if _dynamic_axes(model) == {0} else None])
        made = {length: self._plan_ahead(model, traits, Plans.general, length) for length in lengths}
        general = [each.cached_plan for each in made.values() if each]
        device.plans.load_kernels(general, "bounds")
        for cached_plan in general:
            device.plans.prepare(cached_plan, "bounds")
        if first := made[1]:
            plans = model.plans(_specs(model, 1), traits)
            SPECIALISER.request(model, device, first.cached_plan, partial(specialised, self._limits, plans, traits))

    def release(self, model: Model) -> None:
        SPECIALISER.cancel(model)
        model.forget_plans()
        for device in self._devices.served:
            device.evict()

    def nodes(self, model: Model) -> list[FusedNode] | None:
        traits = self._devices.served[0].traits if self._devices.served else TYPICAL_GPU.traits
        if len(model.compiled().program.steps) > 1 or (planned := self._plan_ahead(model, traits)) is None:
            return None
        return [FusedNode(node=stage.node, ops=planned.fused[stage.node]) for stage in planned.cached_plan.plan.stages]
