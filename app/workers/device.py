"""Dispatches jobs to the workers of one device."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar
from weakref import WeakKeyDictionary

from app import budget, request_context
from app.budget import Budget
from app.settings import LONGEST_WAIT_S, Settings
from app.workers import footprint
from app.workers.builders import Builders
from app.workers.cached_plans import CachedPlans
from app.workers.carried import Carried, DeviceTensor, Home
from app.workers.discovery import DeviceInfo
from app.workers.messages import Describe, Job, Prove, Replay, RunReport
from app.workers.pool import WorkerPool
from app.workers.process import Expected, Worker
from app.workers.shared_memory import Inputs, transfer
from app.workers.supervisor import Supervisor
from schemas.cached_plan import CachedPlan
from schemas.diagnostics import Checks
from schemas.errors import GroupTooLarge, Refusal
from schemas.plan import Buffer, DeviceTraits, Plan
from schemas.tensor import Tensor, TensorSpec
from schemas.values import Array

Fitted = TypeVar("Fitted")

_log = logging.getLogger("fencepost")
# However short a caller's `timeout_s`, a worker that holds models is given this long before it is killed.
_GRACE_S = 2


@dataclass(frozen=True)
class Result:
    """A finished job: the worker's report, and the contents of the buffers that the host can read."""

    report: RunReport
    arrays: dict[str, Array]

    def with_earlier_builds(self, build_ms: float) -> "Result":
        """A copy whose report includes the time of the builds that prepared for the job."""
        return Result(self.report.model_copy(update={"build_ms": self.report.build_ms + build_ms}), self.arrays)


class SharedResources:
    """What all of a server's devices share: the memory budget, and the limit on callers' kernels in flight."""

    def __init__(self, settings: Settings, devices: int = 1) -> None:
        """`devices` counts those whose workers start with the server."""
        self.budget = Budget(settings, workers=2 * settings.workers * devices)
        self.on_replaced: list[Callable[[], None]] = []
        self._most_kernels = max(settings.max_requests * 3 // 4, 1)
        self._kernels = threading.Semaphore(self._most_kernels)

    @contextlib.contextmanager
    def admit_kernel(self) -> Iterator[None]:
        """Admits a caller's kernel. These may never end, so they cannot have all of the server's request slots."""
        if not self._kernels.acquire(blocking=False):
            limit = f"{self._most_kernels} (three quarters of FENCEPOST_MAX_REQUESTS)"
            raise Refusal.of("overloaded", f"the kernels that are running or waiting are at their limit of {limit}")
        try:
            yield
        finally:
            self._kernels.release()


class Device:
    """One OpenCL device, with a worker pool for built-in kernels and another for callers'. Thread-safe.

    The pools are separate so that a caller's kernel can neither harm nor read an op's or a model's data.
    """

    def __init__(
        self, info: DeviceInfo, settings: Settings, start: bool, shared: SharedResources | None = None
    ) -> None:
        assert info.traits is not None
        self.info = info
        # What built-in kernels are planned for. Their ranges have one axis.
        self.traits: DeviceTraits = info.traits.in_groups_of(info.traits.max_work_item_sizes[0])
        self._build_s = settings.build_timeout_s
        self._shared = shared or SharedResources(settings)
        self.budget = self._shared.budget
        self._footprints = WeakKeyDictionary[CachedPlan, dict[Checks, int]]()
        # Each is called when any device's worker for ops has been replaced, from any thread, and must not block.
        self.on_replaced = self._shared.on_replaced

        def pool(name: str, for_ops: bool) -> WorkerPool:
            supervisors = [
                Supervisor(info, settings, for_ops, self.on_replaced if for_ops else (), self.budget)
                for _ in range(settings.workers)
            ]
            for supervisor in supervisors if start else ():
                supervisor.prestart()
            return WorkerPool(name, supervisors)

        self.pools = self.ops, self.kernels = pool("ops", True), pool("kernels", False)
        self.builders = Builders(info, settings, self.budget)
        self.plans = CachedPlans(info, settings, self.ops, self.builders, self.budget, lambda *job: self._execute(*job))

    def adopt(self, worker: Worker) -> None:
        """Gives the next caller's kernel a worker that already has this device open."""
        [*self.kernels][-1].adopt(worker)

    def fitting(self, attempt: Callable[[], Fitted]) -> Fitted:
        """Calls `attempt`, which plans for `traits`, until the built-in kernels of its plan fit their groups.

        Only a build shows how large a group its registers allow. The smaller size holds for all later plans.
        """
        while True:
            planned = self.traits.max_work_group_size
            try:
                return attempt()
            except GroupTooLarge as refusal:
                if refusal.most_items >= planned:
                    raise
                self.traits = self.traits.in_groups_of(refusal.most_items)
                _log.info("Planning for groups of %d from now on: %s", self.traits.max_work_group_size, refusal)

    def run(
        self,
        job: Job,
        timeout_s: float,
        cached_plan: CachedPlan | None = None,
        inputs: Inputs | None = None,
        afterwards_bytes: int = 0,
        carried: Carried | None = None,
    ) -> Result:
        """Runs a job on the next free worker, after reserving its memory and the `afterwards_bytes` of its caller.

        With `cached_plan`, whose plan must be the job's, the worker keeps the plan, and `inputs` has its values.
        With `carried`, the job goes to the worker that holds those tensors, or raises Lost.
        """
        budget.hold(self._footprint(job, cached_plan) + afterwards_bytes, "the run")
        if cached_plan and carried:
            job = job.model_copy(update={"carried": carried.keys})
            return self._serve_at(
                carried.home, lambda each: self.plans.run(each, job, timeout_s, cached_plan, inputs or {})
            )
        if cached_plan:
            return self.plans.serve(job, timeout_s, cached_plan, inputs or {})
        if job.plan.is_builtin:
            return self.ops.serve(lambda each: self._execute(each, job, timeout_s, {}, job))
        with self._shared.admit_kernel():
            return self.kernels.serve(lambda each: self._run_untrusted(each, job, timeout_s))

    def store(self, home: Home, array: Array) -> DeviceTensor:
        """Copies an array to the worker of `home`, for later jobs to read."""
        tensor = DeviceTensor(home, array.nbytes)
        plan = Plan(buffers=(Buffer.holding(tensor.key, Tensor.of(array)),), launches=())
        self._move(home, Job(plan=plan, checks="bounds", new_residents=(tensor.key,)))
        return tensor

    def fetch(self, home: Home, tensor: DeviceTensor, spec: TensorSpec) -> Array:
        """Copies a tensor that an earlier job left on the device."""
        buffer = Buffer.output("tensor", spec).but(role="input", resident=tensor.key, carried=True)
        job = Job(plan=Plan(buffers=(buffer,), launches=()), checks="bounds", carried={buffer.name: tensor.key})
        return self._move(home, job).arrays[buffer.name]

    def _move(self, home: Home, job: Job) -> Result:
        with budget.borrow(self._footprint(job, None), "copying a tensor"):
            return self._serve_at(home, lambda each: self._execute(each, job, self._build_s, {}, job))

    def _serve_at(self, home: Home, work: Callable[[Supervisor], Result]) -> Result:
        def at_home(supervisor: Supervisor) -> Result:
            home.enter(supervisor)
            return work(supervisor)

        return self.ops.serve(at_home, only=home.supervisor)

    def analyse(self, request: Describe | Prove, expected: type[Expected]) -> Expected:
        """Has a worker read a caller's source under this driver's macros, and run nothing."""

        def ask(supervisor: Supervisor) -> Expected:
            supervisor.worker.has_served = True
            return supervisor.ask(request, expected, self._build_s, self._build_s)

        with self._shared.admit_kernel():
            return self.kernels.serve(ask)

    def evict(self) -> None:
        """Frees the cached plans that no longer exist, and the constants that only they used."""
        with request_context.patient():
            self.ops.evict()

    def _footprint(self, job: Job, cached_plan: CachedPlan | None) -> int:
        known = self._footprints.setdefault(cached_plan, {}) if cached_plan else {}
        if job.checks not in known:
            known[job.checks] = footprint.of_plan(job.plan, job.checks, self.info)
        constants = max(self.plans.missing_bytes(each, cached_plan) for each in self.ops) if cached_plan else 0
        return known[job.checks] + constants

    def _build_timeout_s(self, job: Job) -> float:
        """The limit on a job's builds: one for a whole request, but one a kernel for background work."""
        if request_context.current().request_id is not None:
            return self._build_s
        return min(self._build_s * max(job.plan.kernel_count, 1), LONGEST_WAIT_S)

    def _execute(
        self, supervisor: Supervisor, job: Job, timeout_s: float, inputs: Inputs, request: Job | Replay
    ) -> Result:
        """Runs a job on one worker. Every job comes through here; `request` is the message that stands for it."""
        build_s = self._build_timeout_s(job)
        run_s = max(timeout_s, _GRACE_S) if supervisor.cache.has_model else timeout_s

        def send(descriptor: int | None = None) -> RunReport:
            return supervisor.ask(request, RunReport, build_s, run_s, descriptor)

        if job.build_only:
            return Result(send(), {})
        reuse = supervisor.reusable_memory if request.cached_plan else None
        report, arrays = transfer(job.plan, inputs, send, reuse, job.uploaded)
        if run_s > timeout_s and report.kernel_ms * job.repeat > timeout_s * 1000:
            raise Refusal.of("kernel_timeout", f"the kernel had not finished after {timeout_s:g} s (timeout_s)")
        return Result(report, arrays)

    def _run_untrusted(self, supervisor: Supervisor, job: Job, timeout_s: float) -> Result:
        """Builds a caller's kernels, and then runs them.

        A run that the checks do not contain gets a worker that has served no one, and is that worker's last.
        A crash may come from the driver's handling of an optimised build, so it is retried once with a plain one.
        """
        build, builder, built = job.model_copy(update={"build_only": True}), supervisor.worker, None
        # A build alone leaves a caller's source and scalars in the worker, even one that is refused.
        has_served, builder.has_served = builder.has_served, True
        try:
            built = supervisor.ask(build, RunReport, self._build_timeout_s(job), timeout_s)
            request_context.current().require_caller()
            with supervisor.disposable_worker() if has_served and not built.contained else contextlib.nullcontext():
                return self._run_built(supervisor, job, built, timeout_s)
        except Refusal as refusal:
            crashed = (
                builder.failure == "crash" if built is None else refusal.code == "kernel_crashed" and not built.is_plain
            )
            if job.plain or job.checks == "off" or not crashed:
                raise
        request_context.current().require_caller()
        supervisor.ensure_ready()
        return self._run_untrusted(supervisor, job.model_copy(update={"plain": True}), timeout_s)

    def _run_built(self, supervisor: Supervisor, job: Job, built: RunReport, timeout_s: float) -> Result:
        contained = False
        try:
            supervisor.worker.has_served, supervisor.expects_failure = True, not built.contained
            result = self._execute(supervisor, job, timeout_s, {}, job)
            contained = result.report.contained
        except Refusal as refusal:
            if refusal.code == "internal_error" and not built.contained:
                raise Refusal.of("kernel_crashed", f"after a kernel that was not checked, {refusal}") from None
            raise
        finally:
            supervisor.expects_failure = False
            if not contained:
                supervisor.retire("unchecked")
        return result.with_earlier_builds(built.build_ms)

    def close(self) -> None:
        self.builders.close()
        for pool in self.pools:
            pool.close()
