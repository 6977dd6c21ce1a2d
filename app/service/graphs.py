"""Checks, plans and judges a request to run a graph of ops and kernels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from app import budget
from app.graph.graph import Graph, PlannedGraph, PlannedNode
from app.graph.request import GraphRequest
from app.service.limits import (
    limit_host_work,
    limit_kernels,
    limit_nodes,
    limit_request,
    require_room,
    with_token_limits,
)
from app.service.validation import Target, add_launches, gathering, inspect_values, reporting, require_values
from app.service.verification import expecting_bytes, mismatch, verify, verifying_bytes, worst
from app.service.workload import Judgement, PlannedRun, Workload
from app.settings import Limits
from app.workers.device import Result
from kernels.registry import OPS
from schemas.diagnostics import Finding, NotChecked
from schemas.errors import Problem, Refusal
from schemas.graph import KernelNode, OpNode, Reference
from schemas.op import port
from schemas.plan import DeviceTraits, Plan
from schemas.reply import Validation, Verification
from schemas.tensor import Tensor
from schemas.values import Array


class GraphWorkload(Workload):
    """A request to run a graph. Given a `validation` to fill in, it is only checked, and needs no values."""

    options: GraphRequest

    def __init__(self, request: GraphRequest, limits: Limits, validation: Validation | None = None) -> None:
        self.options, self._limits, self._for_run = request, limits, validation is None
        self._validation = validation or Validation(valid=True)
        self._ops = [node for node in request.nodes if isinstance(node, OpNode)]
        self._kernels = [node for node in request.nodes if isinstance(node, KernelNode)]
        limit_nodes(limits, len(request.nodes))
        self._graph = graph = Graph(request)
        self._validation.outputs, self._validation.gradients = graph.outputs, graph.gradients
        with gathering(graph.problems):
            limit_kernels(limits, self._kernels, ("nodes",))
            limit_request(limits, request, {loc: tensor.spec for loc, tensor in graph.given().items()})
            if self._for_run:
                budget.require(sum(tensor.spec.nbytes for tensor in graph.given().values()), "the tensors")
            limit_host_work(limits, [] if graph.problems else self._ops, request.verify, self._for_run)

    def plan(self, device: DeviceTraits) -> PlannedRun:
        with gathering(self._inspect_nodes()):
            planned = self._graph.plan(device)
            require_room(self._limits, planned.plan, device)
        if self._for_run:
            require_values(self._graph.given())
        return PlannedRun(
            with_token_limits(self._limits, planned.plan),
            partial(self._judge, planned),
            [*planned.outputs.values(), *(planned.gradients or {}).values()],
            max(
                verifying_bytes(self._ops if self.options.verify else []),
                expecting_bytes(each for node in self._kernels for each in node.args),
            ),
            profile=bool(planned.plan.stages),
        )

    def _inspect_nodes(self) -> list[Problem]:
        """Checks each op's input values. Returns the errors, and adds the rest to the validation."""
        problems, findings, not_checked = list[Problem](), self._validation.findings, self._validation.not_checked
        for vertex in self._graph.wiring.order:
            node = vertex.node
            if isinstance(node, KernelNode):
                reason = "its source, arguments and range are judged only by a run, which has a compiler"
                not_checked.append(NotChecked(reason=reason, node=node.name, kernel=node.kernel))
                continue
            found = inspect_values(node, self._for_run)
            problems += map(vertex.own, found.errors)
            findings += (each.model_copy(update={"node": node.name, "phase": "forward"}) for each in found.findings)
            not_checked += (each.model_copy(update={"node": node.name}) for each in found.not_checked)
        return problems

    def _judge(self, planned: PlannedGraph, result: Result) -> Judgement:
        judged = [_judge_node(node, result.arrays, self.options) for node in planned.nodes]
        findings = [*planned.breaches] if self.options.checks != "off" else []
        return Judgement(
            outputs={name: result.arrays[buffer.name] for name, buffer in planned.outputs.items()},
            findings=findings + [finding for found, _ in judged for finding in found],
            verification=worst([summary for _, summaries in judged for summary in summaries]),
            gradients={name: result.arrays[each.name] for name, each in (planned.gradients or {}).items()} or None,
            node_ms=_node_ms(planned.plan, result.report.launch_ms),
        )


def validate_graph(request: GraphRequest, limits: Limits, target: Target) -> Validation:
    with reporting() as validation:
        traits = target.traits.allowing(request.allows_tf32)
        add_launches(validation, GraphWorkload(request, limits, validation).plan(traits).plan, target)
    return validation


def _judge_node(
    planned: PlannedNode, arrays: Mapping[str, Array], request: GraphRequest
) -> tuple[list[Finding], list[Verification]]:
    node, summaries = planned.vertex.node, list[Verification]()
    if isinstance(node, KernelNode):
        expecting = [(each, planned.ports[each.same_as or each.name]) for each in node.args if each.expect]
        findings = list(filter(None, (mismatch(each, arrays[buffer.name], node.kernel) for each, buffer in expecting)))
    else:
        try:
            evidence = {name: arrays[buffer.name] for name, buffer in planned.layer.evidence.items()}
            findings = OPS[node.op].findings(node, evidence)
        except Refusal as refusal:
            raise Refusal([planned.vertex.own(problem) for problem in refusal.problems]) from None
        if request.verify:
            by_port = {name: arrays[buffer.name] for name, buffer in planned.ports.items()}
            summaries, mismatches = _verify(node, by_port, request.allows_tf32)
            findings += mismatches
    for finding in findings:
        buffer = planned.ports.get(finding.buffer or "")
        finding.put_in_node(node.name, "forward", buffer.label if buffer else None)
    return findings, summaries


def _node_ms(plan: Plan, launch_ms: Sequence[float]) -> dict[str, float]:
    times: dict[str, float] = defaultdict(float)
    for stage in plan.stages:
        times[stage.node] += sum(launch_ms[stage.start : stage.stop])
    return {node: round(time, 6) for node, time in times.items()}


def _verify(node: OpNode, arrays: Mapping[str, Array], tf32: bool) -> tuple[list[Verification], list[Finding]]:
    """Compares a node with its reference, from the inputs that the device had, so that errors do not accumulate."""
    for loc, tensor in node.tensors().items():
        if isinstance(tensor, Reference):
            tensor.become(Tensor.of(arrays[port(loc)]))
    return verify(OPS[node.op], node, {name: arrays[name] for name in node.infer()[0]}, tf32)
