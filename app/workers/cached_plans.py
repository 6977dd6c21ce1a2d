"""Gets cached plans, with their kernels and constants, into a device's workers for ops, and runs them there."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from app import budget
from app.budget import Budget
from app.settings import Settings
from app.workers import footprint
from app.workers.builders import Builders
from app.workers.discovery import DeviceInfo
from app.workers.messages import Job, Replay
from app.workers.pool import Returned, WorkerPool
from app.workers.preparation import KernelLoader
from app.workers.shared_memory import Inputs
from app.workers.supervisor import Supervisor
from app.workers.uploads import large_inputs
from schemas.cached_plan import BATCH_BYTES, CachedPlan
from schemas.diagnostics import Checks
from schemas.errors import Refusal
from schemas.plan import Plan
from schemas.values import Array

if TYPE_CHECKING:
    from app.workers.device import Result

_log = logging.getLogger("fencepost")


def _as_cached(job: Job, cached_plan: CachedPlan) -> Job:
    """The job that a worker is sent, for it to keep the plan."""
    policy = {"always_proves": not cached_plan.of_model, "plain": cached_plan.is_general}
    return job.model_copy(update={"cached_plan": cached_plan.key, **policy})


class CachedPlans:
    """The part of a `Device` that deals with the plans that its workers keep. Thread-safe."""

    def __init__(
        self,
        device: DeviceInfo,
        settings: Settings,
        pool: WorkerPool,
        builders: Builders,
        memory: Budget,
        execute: Callable[[Supervisor, Job, float, Inputs, Job | Replay], "Result"],
    ) -> None:
        assert device.traits is not None
        self._device, self._traits, self._pool = device, device.traits, pool
        self._builders, self._budget, self._execute = builders, memory, execute
        self._build_s = settings.build_timeout_s
        self._setup_s = max(settings.timeout_s, self._build_s)
        self._loader = KernelLoader(builders, pool, self._build_s)
        # A CPU has no bus to keep busy, and with several workers one uploads while another runs.
        self.uploads_ahead = device.type != "cpu" and settings.workers == 1

    def serve(self, job: Job, timeout_s: float, cached_plan: CachedPlan, inputs: Inputs) -> "Result":
        """Runs a job on the next free worker."""
        large = large_inputs(job.plan, inputs, self._traits) if self.uploads_ahead else {}
        return self._serve_after_uploads(
            job, large, lambda each, sent: self.run(each, sent, timeout_s, cached_plan, inputs)
        )

    def is_prepared(self, cached_plan: CachedPlan, checks: Checks) -> bool:
        """Whether every worker for ops that works could run it at once."""
        return all(each.cache.is_compiled(cached_plan, checks) for each in self._pool if not each.problem)

    def load_kernels(self, cached_plans: Iterable[CachedPlan], checks: Checks, in_background: bool = False) -> None:
        """Has the builders make the kernels of these plans and of their constants, and the workers load them."""
        held = frozenset.intersection(*(each.cache.held for each in self._pool))
        jobs = []
        for cached_plan in cached_plans if self._builders.most else ():
            missing = cached_plan.making(cached_plan.residents, held)
            jobs += [_as_cached(Job(plan=cached_plan.plan, checks=checks), cached_plan), self._setup(missing, ())]
        self._loader.load(jobs, in_background)

    def prepare(self, cached_plan: CachedPlan, checks: Checks, in_background: bool = False) -> None:
        """Gets a model's plan ready to run in each worker for ops, in short steps between which they serve others.

        A worker that cannot start is skipped, as are all that remain once the caller has hung up.
        """
        began = time.monotonic()
        self.load_kernels([cached_plan], checks, in_background)
        loaded = time.monotonic()
        job = Job(plan=cached_plan.plan, checks=checks, build_only=True, spares_events=True)
        for supervisor in self._pool:
            try:
                if not supervisor.cache.is_compiled(cached_plan, checks):
                    with self._budget.claim():
                        budget.hold(self.missing_bytes(supervisor, cached_plan), "making the model's constants")
                        # If the worker is replaced, the job below starts again, and gives up if that happens twice.
                        cache = supervisor.cache
                        while supervisor.cache is cache and self._make_batch(supervisor, cached_plan):
                            pass
                        self._pool.serve(lambda each: self.run(each, job, self._setup_s, cached_plan, {}), supervisor)
            except Refusal as refusal:
                if refusal.code != "not_ready":
                    raise
        kind, rest_s = "general" if cached_plan.is_general else "specialised", time.monotonic() - loaded
        _log.debug("Prepared a %s plan: its kernels in %.2f s, and the rest in %.2f s", kind, loaded - began, rest_s)

    def _make_batch(self, supervisor: Supervisor, cached_plan: CachedPlan) -> bool:
        """Makes the next batch of the plan's constants. False if the worker has them all."""
        if (batch := next(cached_plan.setups(supervisor.cache.held), None)) is None:
            return False
        setup = self._setup(*batch)
        # One weight can be far larger than a batch.
        values = {
            each.name: each.values.array()
            for each in setup.plan.crossing
            if each.values and each.nbytes > BATCH_BYTES and self.uploads_ahead
        }
        if values:
            self._pool.serve(Supervisor.listen, supervisor)

        def make(each: Supervisor, job: Job) -> None:
            # Or else the batch is out of date, and the next call finds another.
            needed = {buffer.resident for buffer in job.plan.buffers if buffer.resident}
            if needed <= each.cache.held and each.cache.held.isdisjoint(job.new_residents):
                # So that the next job does not evict the batch.
                each.cache.add_plan(cached_plan)
                self._make_constants(each, job, self._setup_s)

        self._serve_after_uploads(setup, large_inputs(setup.plan, values, self._traits), make, supervisor)
        return True

    def missing_bytes(self, supervisor: Supervisor, cached_plan: CachedPlan) -> int:
        cache = supervisor.cache
        return 0 if cache.can_replay(cached_plan) else footprint.of_constants(cached_plan, cache.held, self._device)

    def run(
        self, supervisor: Supervisor, job: Job, timeout_s: float, cached_plan: CachedPlan, inputs: Inputs
    ) -> "Result":
        """Replays the plan if the worker has it, and otherwise sends it, after its constants."""
        key, build_ms = cached_plan.key, 0.0
        if supervisor.cache.can_replay(cached_plan):
            request: Job | Replay = Replay(
                cached_plan=key,
                checks=job.checks,
                repeat=job.repeat,
                build_only=job.build_only,
                profile=job.profile,
                carried=job.carried,
                uploaded=job.uploaded,
            )
        else:
            request = _as_cached(job, cached_plan)
            for batch in cached_plan.setups(supervisor.cache.held):
                build_ms += self._make_constants(supervisor, self._setup(*batch), max(timeout_s, self._build_s))
            supervisor.cache.add_plan(cached_plan)
        supervisor.evict()
        result = self._execute(supervisor, job, timeout_s, inputs, request)
        supervisor.cache.mark_replayable(cached_plan, job.checks)
        return result.with_earlier_builds(build_ms) if build_ms else result

    def _setup(self, plan: Plan, new_residents: tuple[str, ...]) -> Job:
        """The job that makes a batch of constants. Builders make its kernels for any size, since each runs but once."""
        return Job(plan=plan, checks="bounds", new_residents=new_residents, plain=self._builders.most > 0)

    def _make_constants(self, supervisor: Supervisor, setup: Job, timeout_s: float) -> float:
        """Gives the time that their kernels took to build."""
        try:
            report = self._execute(supervisor, setup, timeout_s, {}, setup).report
        except Refusal:
            # So that the pool's monitor frees the earlier batches.
            supervisor.eviction_due = True
            raise
        if report.findings or report.not_checked:
            supervisor.retire("internal_error")
            cause = report.findings[0].message if report.findings else report.not_checked[0].reason
            raise Refusal.of("internal_error", f"the model's constants could not be prepared: {cause}")
        supervisor.add_constants({key: setup.plan.named[key].nbytes for key in setup.new_residents})
        return report.build_ms

    def _serve_after_uploads(
        self,
        job: Job,
        large: Mapping[str, Array],
        work: Callable[[Supervisor, Job], Returned],
        only: Supervisor | None = None,
    ) -> Returned:
        """`work` gets the job with the slots of those of its `large` inputs that are on its worker's device."""
        if not large:
            return self._pool.serve(lambda each: work(each, job), only)
        uploader = next(iter(self._pool)).uploader
        with contextlib.ExitStack() as stack:
            slots = stack.enter_context(uploader.uploading(large)) if uploader else {}

            def run(supervisor: Supervisor) -> Returned:
                # The worker may have been replaced meanwhile.
                sent = job.model_copy(update={"uploaded": slots}) if supervisor.uploader is uploader else job
                supervisor.listen()
                return work(supervisor, sent)

            return self._pool.serve(run, only)
