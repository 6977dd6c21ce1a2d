"""Gets a plan's kernels into the workers for ops, without holding up the jobs that those serve.

Builders do the work, a kernel each. A worker then loads each result from the disk caches, in steps that are short.
"""

import time
from collections.abc import Iterable, Iterator
from concurrent import futures

from app import request_context
from app.workers.builders import Builders, BuildFailed
from app.workers.cache import KernelKey
from app.workers.messages import Job, RunReport
from app.workers.pool import WorkerPool
from app.workers.supervisor import Supervisor
from schemas.errors import Refusal
from schemas.plan import Buffer, Launch, Plan, buffer_names

_POLL_S = 0.05
# After so many pauses a kernel is loaded in one go, so that a step that is never kept cannot repeat for ever.
_MOST_PAUSES = 8


def _by_kernel(jobs: Iterable[Job]) -> dict[KernelKey, Job]:
    """For each kernel, a job that only builds it. One that is proved needs all its launches, and any other just one."""
    found: dict[KernelKey, tuple[list[Launch], dict[str, Buffer], Job]] = {}
    for job in jobs:
        for launch in job.plan.launches:
            key = KernelKey(launch.program, launch.kernel, launch.read_only, job.checks, job.proves)
            launches, buffers, first = found.setdefault(key, ([], {}, job))
            if first is job and (key.is_proved or not launches):
                launches.append(launch)
                buffers |= {name: job.plan.named[name] for name in buffer_names([launch])}
    return {
        key: Job(
            plan=Plan(buffers=tuple(buffers.values()), launches=tuple(launches)),
            checks=job.checks,
            build_only=True,
            always_proves=job.always_proves,
            plain=job.plain,
        )
        for key, (launches, buffers, job) in found.items()
    }


class KernelLoader:
    """Has one device's builders make kernels, and its workers for ops load them. Thread-safe."""

    def __init__(self, builders: Builders, pool: WorkerPool, build_s: float) -> None:
        self._builders, self._pool, self._build_s = builders, pool, build_s

    def load(self, jobs: Iterable[Job], in_background: bool = False) -> None:
        """Afterwards these jobs need no compiler.

        Where there is no builder, a worker makes a kernel itself. If a builder fails, the kernel is left to the job
        that needs it, which gives the refusal if there is one. In the background, that raises BuildFailed instead.
        """
        working = [each for each in self._pool if not each.problem]
        pending = {
            self._builders.submit(job, in_background): (key, job)
            for key, job in sorted(_by_kernel(jobs).items(), key=lambda item: -len(item[1].plan.launches))
            if key.is_proved or any(key not in each.cache.kernels for each in working)
        }
        try:
            for future in self._as_completed(set(pending)):
                if future.exception() is None:
                    for supervisor in working:
                        self._load(supervisor, *pending[future])
                elif in_background:
                    # The future's own would be in a cycle with this frame, which would keep the plan on the device.
                    raise BuildFailed(str(future.exception()))
        finally:
            for future in pending:
                future.cancel()

    def _as_completed(self, left: set[futures.Future[bool]]) -> Iterator[futures.Future[bool]]:
        """The wait counts towards the request's limit on builds."""
        context = request_context.current()
        while left:
            context.require_caller()
            if context.request_id is not None and context.build_s > self._build_s:
                limit = f"{self._build_s:g} s (FENCEPOST_BUILD_TIMEOUT_S)"
                raise Refusal.of("build_failed", f"building had not finished after {limit}, and was stopped")
            started = time.monotonic()
            done, left = futures.wait(left, _POLL_S, futures.FIRST_COMPLETED)
            context.build_s += time.monotonic() - started
            yield from done

    def _load(self, supervisor: Supervisor, key: KernelKey, job: Job) -> None:
        def step(each: Supervisor, request: Job) -> bool:
            if is_done := not each.ask(request, RunReport, self._build_s, self._build_s).paused:
                each.cache.add_kernel(key)
            return is_done

        try:
            for pauses in range(_MOST_PAUSES + 1):
                request = job.model_copy(update={"may_pause": pauses < _MOST_PAUSES})
                if self._pool.serve(lambda each: step(each, request), only=supervisor):  # noqa: B023
                    return
        except Refusal as refusal:
            # A worker that cannot start is skipped.
            if refusal.code != "not_ready" or not supervisor.problem:
                raise
