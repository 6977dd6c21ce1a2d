"""The service: the one path by which ops, kernels, graphs and models reach a device."""

from functools import partial
from typing import Any

from app import request_context
from app.graph.request import GraphRequest
from app.search.engine import OnProgress
from app.service.graphs import GraphWorkload, validate_graph
from app.service.kernels import KernelWorkload, validate_kernel
from app.service.limits import limit_kernels, limit_reply, with_token_limit
from app.service.ops import OpPlanCache, OpWorkload, validate_op
from app.service.replies import reply_bytes
from app.service.search import search
from app.service.validation import ROOMY_GPU, TYPICAL_GPU, Target
from app.service.workload import Outcome, Workload, outcome_of
from app.settings import Limits
from app.workers.device import Device
from app.workers.devices import Devices
from app.workers.messages import Describe, Described, Job, Proved
from kernels.caller import program_of
from kernels.op import Op
from schemas.kernel import KernelRequest
from schemas.op import OpRequest
from schemas.options import RunOptions
from schemas.reply import Validation
from schemas.search import SearchReply, SearchRequest
from schemas.signature import SignatureRequest, Signatures


class Service:
    """Runs and validates requests, within the limits. Thread-safe. A request that cannot run raises a Refusal."""

    def __init__(self, devices: Devices, limits: Limits, op_plans: int = 0) -> None:
        """`op_plans` is the size of the cache of ops' plans. Leave it 0 where kernels or tuning may change."""
        self.devices, self.limits = devices, limits
        self._op_plans = OpPlanCache(op_plans)

    def run(self, workload: Workload, as_lists: bool = False) -> Outcome:
        """Chooses a device, plans for it, dispatches the job, and diagnoses the result.

        `as_lists` says that the outputs will be written as JSON lists, which have a limit of their own.
        """
        device = self.devices.pick(workload.options.device)
        return device.fitting(lambda: self._run_on(device, workload, as_lists))

    def _run_on(self, device: Device, workload: Workload, as_lists: bool) -> Outcome:
        options = workload.options
        planned = workload.plan(device.traits.allowing(options.allows_tf32))
        limit_reply(self.limits, planned.returned, options.returns, as_lists)
        job = Job(
            plan=planned.plan,
            checks=options.checks,
            repeat=options.repeat,
            profile=planned.profile,
            spares_events=bool(planned.cached_plan and planned.cached_plan.of_model),
        )
        afterwards_bytes = planned.judging_bytes + reply_bytes(planned.returned, options.returns, as_lists)
        timeout_s = options.timeout_s or self.limits.timeout_s
        result = device.run(job, timeout_s, planned.cached_plan, planned.inputs, afterwards_bytes, planned.carried)
        outcome = outcome_of(device.info, options, result.report, planned.judge(result))
        # For the metrics and the access log.
        status, kinds = outcome.diagnostics.status, tuple(each.kind for each in outcome.diagnostics.findings)
        request_context.current().run = request_context.Run(device.info.id, status, outcome.kernel_ms, kinds)
        return outcome

    def run_op(self, op: Op[Any], request: OpRequest, as_lists: bool = False) -> Outcome:
        return self.run(OpWorkload(op, request, self.limits, self._op_plans), as_lists)

    def run_kernel(self, request: KernelRequest, as_lists: bool = False) -> Outcome:
        return self.run(KernelWorkload(request, self.limits), as_lists)

    def run_graph(self, request: GraphRequest, as_lists: bool = False) -> Outcome:
        workload = GraphWorkload(request, self.limits)
        if self._target(request) is TYPICAL_GPU:
            # Some of a graph's faults show only in planning, and are reported ahead of the lack of a device.
            workload.plan(TYPICAL_GPU.traits)
        return self.run(workload, as_lists)

    def search(self, request: SearchRequest, on_progress: OnProgress | None = None) -> SearchReply:
        """Runs a kernel at many points. `on_progress` is called before each, on the calling thread."""
        return search(request, self.limits, self.devices.pick, self.run, on_progress)

    def validate_op(self, op: Op[Any], request: OpRequest) -> Validation:
        return validate_op(op, request, self.limits, self._target(request), self.devices.static_analysis.prove)

    def validate_kernel(self, request: KernelRequest) -> Validation:
        if not self.devices.served:
            return validate_kernel(request, self.limits, ROOMY_GPU, self.devices.static_analysis.prove)
        device = self.devices.pick(request.device)
        target = Target(device.info.name, device.traits)
        return validate_kernel(request, self.limits, target, partial(device.analyse, expected=Proved))

    def validate_graph(self, request: GraphRequest) -> Validation:
        return validate_graph(request, self.limits, self._target(request))

    def describe(self, request: SignatureRequest) -> Signatures:
        """The signatures of the kernels in a caller's source."""
        limit_kernels(self.limits, [request])
        message = Describe(program=with_token_limit(self.limits, program_of(request)), kernel=request.kernel)
        return Signatures(kernels=self.devices.pick(request.device).analyse(message, Described).kernels)

    def _target(self, options: RunOptions) -> Target:
        served = (device for device in self.devices.served if device.info.answers_to(options.device))
        return next((Target(device.info.name, device.traits) for device in served), TYPICAL_GPU)
