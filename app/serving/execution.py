"""Runs the parts of a model for one inference, and keeps the tensors that pass between them."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from cachetools import LRUCache

from app import budget, request_context
from app.models.call import SEED
from app.models.parts import Part
from app.models.planning import MOST_PLANS, PartPlanner, Planned, Plans, Watch, require_small
from app.service.limits import require_room
from app.service.runs import Service
from app.service.workload import Judgement, Outcome, PlannedRun, Workload
from app.serving import outcomes
from app.serving.inspecting import Inspector
from app.settings import Limits
from app.workers.carried import Carried, DeviceTensor, Home
from app.workers.device import Device, Result
from schemas.cached_plan import CachedPlan
from schemas.errors import Refusal, enforce_limit
from schemas.options import InferOptions
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array

# A smaller tensor is as quick to send with each job as to keep on the device.
_STORED_FROM_BYTES = 2**14


@dataclass(frozen=True)
class Held:
    """A tensor between two parts: on the host, on the device, or both. With neither, only its shape is needed."""

    spec: TensorSpec
    array: Array | None = None
    on_device: DeviceTensor | None = None

    @classmethod
    def of(cls, array: Array) -> "Held":
        return cls(spec_of(array), array)

    def shaped(self, shape: tuple[int, ...]) -> "Held":
        array = None if self.array is None else self.array.reshape(shape)
        return replace(self, spec=TensorSpec(dtype=self.spec.dtype, shape=shape), array=array)


def require_room_for(limits: Limits, planned: Planned, device: DeviceTraits) -> None:
    if not planned.fits:
        for plan in (planned.cached_plan.plan, planned.cached_plan.making(planned.cached_plan.residents)):
            require_room(limits, plan, device)
        planned.fits = True


def specialised(limits: Limits, plans: Plans, device: DeviceTraits) -> Planned:
    require_room_for(limits, planned := plans.specialised(), device)
    return planned


class _PartWorkload(Workload):
    """The run of one part, which is planned already."""

    def __init__(
        self, planned: Planned, inputs: Mapping[str, Array], carried: Carried | None, options: InferOptions
    ) -> None:
        self._planned, self._inputs, self._carried, self._profiles = planned, inputs, carried, options.profile
        self.options = options

    def plan(self, device: DeviceTraits) -> PlannedRun:
        cached = self._planned.cached_plan
        return PlannedRun(
            cached.plan,
            self._judge,
            profile=self._profiles,
            cached_plan=cached,
            inputs=self._inputs,
            carried=self._carried,
        )

    def _judge(self, result: Result) -> Judgement:
        """Its outputs are by the names of the buffers."""
        planned = self._planned
        profile = outcomes.profile(planned, result) if self._profiles else None
        # A model has hundreds of buffers, which its caller has never heard of.
        return Judgement(result.arrays, outcomes.findings(planned, result.arrays), profile=profile, lists_buffers=False)


class PartRunner:
    """One inference on one device, from its first part to its last. Not thread-safe."""

    def __init__(
        self,
        service: Service,
        options: InferOptions,
        seed: int,
        is_cut: bool,
        inspector: Inspector | None,
        specialise: Callable[[Device, CachedPlan, Callable[[], Planned]], None] | None = None,
    ) -> None:
        """`seed` is that of the options, or one that was drawn in its place.

        With `specialise`, a part runs on its general plan until that has made the specialised one.
        """
        self._specialise = specialise
        self._service, self._limits, self._inspector = service, service.limits, inspector
        self._device = service.devices.pick(options.device)
        self._asked, self._options = (
            options,
            options.model_copy(update={"device": str(self._device.info.id), "ignore": []}),
        )
        self.timeout_s = options.timeout_s or service.limits.timeout_s
        self._home, self._is_cut = Home(), is_cut
        self._seed = (seed, int(options.seed is not None))
        # Differs between the iterations of loops.
        self.iteration = 0
        self.total = outcomes.Total()
        # To be called when the inference has ended.
        self.afterwards = LRUCache[CachedPlan, Callable[[], None]](MOST_PLANS)

    def array(self, tensor: Held) -> Array:
        """Its values, which are read back if the host lacks them. Zeros, if only its shape was kept."""
        if tensor.array is not None:
            return tensor.array
        if tensor.on_device is None:
            return np.broadcast_to(np.zeros((), tensor.spec.dtype), tensor.spec.shape)
        budget.hold(tensor.spec.nbytes, "a tensor that is read back")
        return self._device.fetch(self._home, tensor.on_device, tensor.spec)

    def stored(self, tensor: Held) -> Held:
        """The same tensor, for many parts to read."""
        if tensor.on_device or tensor.array is None or tensor.spec.nbytes < _STORED_FROM_BYTES:
            return tensor
        return replace(tensor, on_device=self._device.store(self._home, tensor.array))

    def run(self, part: Part, planner: PartPlanner, given: Mapping[str, Held], watched: bool = True) -> dict[str, Held]:
        """Plans and runs a part, and gives its outputs."""
        return self._device.fitting(lambda: self._run(part, planner, given, watched))

    def _run(self, part: Part, planner: PartPlanner, given: Mapping[str, Held], watched: bool) -> dict[str, Held]:
        inspector = self._inspector if watched else None
        planned = self._plan(part, planner, given, inspector.watch if inspector else Watch.NONE)
        plan, inputs = planned.cached_plan.plan, {name: given[name] for name in part.inputs}
        on_device = {
            each.name: (each.name in inputs and inputs[each.name].on_device) or DeviceTensor(self._home, each.nbytes)
            for each in planned.carried
        }
        arrays: Mapping[str, Array] = {}
        # The first runs even if it launches nothing, since a reply describes a run.
        if plan.launches or self.total.is_empty:
            arrays = self._launch(planned, inputs, on_device).outputs

        def held(buffer: Buffer) -> Held:
            if buffer.name in inputs:
                return inputs[buffer.name].shaped(buffer.shape)
            known = buffer.role == "input" or not buffer.size or buffer.name in arrays
            array = outcomes.contents(buffer, arrays) if known else None
            return Held(TensorSpec(dtype=buffer.dtype, shape=buffer.shape), array, on_device.get(buffer.name))

        if inspector:
            seen = {each.name: Held.of(each.known) for each in planned.watched if each.known is not None}
            seen |= {each.name: held(each.buffer) for each in planned.watched if each.known is None and each.buffer}
            seen |= inputs if inspector.watch is Watch.STAGES else {}
            with budget.borrow(sum(each.spec.nbytes for each in seen.values()) * self._is_cut, "the inner tensors"):
                inspector.examine(part, planned.watched, {name: self.array(each) for name, each in seen.items()})
        described = {name: Held(spec) for name, spec in planned.described.items()}
        return described | {name: held(buffer) for name, buffer in planned.outputs.items()}

    def _plan(self, part: Part, planner: PartPlanner, given: Mapping[str, Held], watch: Watch) -> Planned:
        specs, values = {name: given[name].spec for name in part.inputs}, {}
        for name in part.deciding.intersection(specs):
            require_small(name, specs[name])
            values[name] = self.array(given[name])
        on_device = {name for name in specs if given[name].on_device}
        device, checks = self._device, self._options.checks
        plans = planner.plans(specs, values, device.traits.allowing(self._options.allows_tf32), on_device, watch)
        best = partial(specialised, self._limits, plans, device.traits)
        if not device.builders.most:
            return best()
        if (
            (planned := plans.specialised_if_made)
            and planned.fits
            and device.plans.is_prepared(planned.cached_plan, checks)
        ):
            return planned
        require_room_for(self._limits, planned := plans.general() if self._specialise else best(), device.traits)
        if not device.plans.is_prepared(planned.cached_plan, checks):
            started = time.monotonic()
            device.plans.prepare(planned.cached_plan, checks)
            self.total.build_ms += (time.monotonic() - started) * 1000
        if self._specialise:
            # Planning would compete with this request for the GIL.
            self.afterwards[planned.cached_plan] = partial(self._specialise, device, planned.cached_plan, best)
        return planned

    def _launch(self, planned: Planned, inputs: Mapping[str, Held], on_device: Mapping[str, DeviceTensor]) -> Outcome:
        arrays = {name: each.array for name, each in inputs.items() if each.array is not None and not each.on_device}
        arrays[SEED] = np.array([*self._seed, self.iteration], np.uint64)
        if not self._is_cut:
            return self.total.add(self._service.run(_PartWorkload(planned, arrays, None, self._options)))
        if self.total.kernel_ms * self._options.repeat > 1000 * self.timeout_s:
            raise Refusal.of("kernel_timeout", f"the model had not finished after {self.timeout_s:g} s (timeout_s)")
        kept, what = self._home.nbytes, "the tensors that stay on the device between the model's parts"
        total = kept + planned.cached_plan.plan.device_bytes
        enforce_limit("max_tensor_bytes", self._limits.max_tensor_bytes, total, f"the size in bytes of {what}")
        workload = _PartWorkload(planned, arrays, Carried(self._home, on_device), self._options)
        with budget.borrow(kept if self._device.info.type == "cpu" else 0, what):
            outcome = self.total.add(self._service.run(workload))
        budget.hold(
            sum(each.nbytes for each in planned.outputs.values() if each.name in outcome.outputs), "the results"
        )
        return outcome

    def outcome(self, outputs: dict[str, Array]) -> Outcome:
        """What all the parts came to."""
        outcome = self.total.outcome(outputs, self._asked, self._inspector.findings if self._inspector else ())
        status, kinds = outcome.diagnostics.status, tuple(each.kind for each in outcome.diagnostics.findings)
        context = request_context.current()
        if context.run:
            context.run = replace(context.run, verdict=status, kernel_ms=outcome.kernel_ms, finding_kinds=kinds)
        return outcome
