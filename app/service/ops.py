"""Checks, plans and judges a request for a built-in op."""

import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from cachetools import LRUCache
from pydantic import BaseModel

from app import budget
from app.service.limits import limit_host_work, limit_request, require_room
from app.service.validation import (
    Prover,
    Target,
    add_launches,
    add_proofs,
    gathering,
    inspect_values,
    reporting,
    require_values,
)
from app.service.verification import verify, verifying_bytes, worst
from app.service.workload import Judgement, PlannedRun, Workload
from app.settings import Limits
from app.workers.device import Result
from app.workers.messages import Prove
from kernels.layer import Layer
from kernels.op import Op
from schemas.cached_plan import CachedPlan
from schemas.errors import Loc, Refusal, spell_loc
from schemas.op import OpRequest, port
from schemas.plan import DeviceTraits, Plan, buffer_names
from schemas.reply import ReadRange, Validation
from schemas.tensor import Tensor, TensorSpec

_LONGEST_KEY = 2**14


def check_op(request: OpRequest, limits: Limits, validation: Validation | None = None) -> dict[str, TensorSpec]:
    """Checks the shapes, sizes and values, and returns the outputs' specs. Raises a Refusal.

    Without a `validation` to fill in, the check is for a run, which needs values and memory.
    """
    (outputs, problems), inputs, for_run = request.infer(), request.tensors(), validation is None
    if validation:
        validation.outputs = outputs
    specs: dict[Loc, TensorSpec] = {loc: tensor.spec for loc, tensor in inputs.items()}
    with gathering(problems):
        limit_request(limits, request, specs | {(name,): spec for name, spec in outputs.items()})
        if for_run:
            # Before the values are walked, which takes long.
            budget.require(sum(spec.nbytes for spec in (*specs.values(), *outputs.values())), "the tensors")
        limit_host_work(limits, [] if problems else [request], request.verify, for_run)
    if (found := inspect_values(request, for_run)).errors:
        raise Refusal(found.errors)
    if validation:
        validation.findings, validation.not_checked = found.findings, found.not_checked
    else:
        require_values(inputs)
    return outputs


def plan_op(op: Op[Any], request: OpRequest, limits: Limits, device: DeviceTraits) -> tuple[Plan, Layer]:
    plan, layer = op.plan(request, device)
    require_room(limits, plan, device)
    return plan, layer


def validate_op(op: Op[Any], request: OpRequest, limits: Limits, target: Target, prove: Prover) -> Validation:
    with reporting() as validation:
        check_op(request, limits, validation)
        plan, _ = plan_op(op, request, limits, target.traits.allowing(request.allows_tf32))
        add_launches(validation, plan, target)
        validation.reads = _reads(op, request, plan)
        if request.checks != "off":
            add_proofs(validation, prove(Prove(plan=plan, device=target.traits)))
    return validation


def _reads(op: Op[Any], request: OpRequest, plan: Plan) -> dict[str, ReadRange]:
    given = set(buffer_names(plan.launches))
    ranges, partly = {}, op.reads(request)
    for loc, tensor in request.tensors().items():
        ranges[spell_loc(loc)] = listed = ReadRange(elements=tensor.spec.size)
        if port(loc) in given and (indices := partly.get(port(loc), range(listed.elements))):
            listed.first_index, listed.last_index = indices[0], indices[-1]
    return ranges


def _without_values(value: object) -> object:
    if isinstance(value, Tensor):
        return value.dtype, value.shape, value.has_values
    if isinstance(value, BaseModel):
        return type(value).__name__, [
            (name, _without_values(vars(value)[name])) for name in sorted(value.model_fields_set)
        ]
    return [*map(_without_values, value)] if isinstance(value, list | tuple) else value


@dataclass(frozen=True)
class _Entry:
    """What valid requests that differ only in their tensors' values have in common."""

    outputs: dict[str, TensorSpec]
    # For each device: the plan, and by the op's own name for each, the buffers that its `findings` reads.
    plans: dict[DeviceTraits, tuple[CachedPlan, dict[str, str]]] = field(default_factory=dict)


class OpPlanCache:
    """An LRU cache of ops' plans, keyed by all of a request but its tensors' values. Thread-safe."""

    def __init__(self, size: int) -> None:
        self._entries, self._lock = LRUCache[str, _Entry](size), threading.Lock()

    def checked_entry(self, op: Op[Any], request: OpRequest, limits: Limits) -> _Entry:
        """Raises a Refusal unless the request can be run. A hit is checked again only if its values matter."""
        # As text, since 0.0 equals -0.0.
        key = f"{op.name}{_without_values(request)}"
        with self._lock:
            entry = self._entries.get(key)
        if entry is None:
            entry = _Entry(check_op(request, limits))
            if self._entries.maxsize and len(key) <= _LONGEST_KEY:
                with self._lock:
                    self._entries[key] = entry
        elif request.judges_values_first():
            check_op(request, limits)
        return entry


class OpWorkload(Workload):
    """A request to run one built-in op."""

    options: OpRequest

    def __init__(self, op: Op[Any], request: OpRequest, limits: Limits, cache: OpPlanCache) -> None:
        self._op, self.options, self._limits = op, request, limits
        self._entry = cache.checked_entry(op, request, limits)

    def plan(self, device: DeviceTraits) -> PlannedRun:
        request, plans = self.options, self._entry.plans
        inputs = {port(loc): tensor if tensor.fill else tensor.array() for loc, tensor in request.tensors().items()}
        if (planned := plans.get(device)) is None:
            plan, layer = plan_op(self._op, request, self._limits, device)
            buffers = tuple(each.but(values=None) if each.name in inputs else each for each in plan.buffers)
            cached_plan = CachedPlan(Plan(buffers=buffers, launches=plan.launches), {}, of_model=False)
            evidence = {name: buffer.name for name, buffer in layer.evidence.items()}
            planned = plans.setdefault(device, (cached_plan, evidence))
        cached_plan, evidence = planned
        return PlannedRun(
            cached_plan.plan,
            partial(self._judge, evidence),
            self._entry.outputs.values(),
            verifying_bytes([request] if request.verify else []),
            cached_plan=cached_plan,
            inputs=inputs,
        )

    def _judge(self, evidence: dict[str, str], result: Result) -> Judgement:
        op, request = self._op, self.options
        outputs = {name: result.arrays[name] for name in self._entry.outputs}
        findings = op.findings(request, {name: result.arrays[buffer] for name, buffer in evidence.items()})
        summaries, mismatches = verify(op, request, outputs, request.allows_tf32) if request.verify else ([], [])
        return Judgement(outputs, findings + mismatches, worst(summaries))
