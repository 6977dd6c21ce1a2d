"""Builders: processes that instrument, prove and compile built-in kernels side by side, and run none.

A builder is a worker for ops that is only ever sent `build_only` jobs. Its results reach the workers that serve through
the disk caches that they share, so one that fails or is killed loses nothing but time.
"""

import itertools
import logging
import os
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass, field
from heapq import heappop, heappush

from app.budget import WORKER_BYTES, Budget, Claim
from app.settings import Settings
from app.workers.discovery import DeviceInfo
from app.workers.messages import Forget, Job, RunReport
from app.workers.process import Worker
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
_MOST = 12
# For the server, and the worker that serves.
_SPARE_CORES = 2
# A builder's context takes a few hundred MiB of the device's memory.
_DEVICE_BYTES_FOR_EACH = 2**32
_IDLE_S, _POLL_S = 60, 0.2


class BuildFailed(Exception):
    """A builder refused a job, or ended during it."""


def count(device: DeviceInfo, settings: Settings) -> int:
    """A CPU has none by default: they would take its cores, and PoCL leaves most of a build to the first launch."""
    if settings.builders is not None:
        return settings.builders
    if device.type == "cpu" or device.traits is None:
        return 0
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(min(cores - _SPARE_CORES, device.traits.global_memory_bytes // _DEVICE_BYTES_FOR_EACH, _MOST), 1)


@dataclass(order=True)
class _Task:
    in_background: bool
    number: int
    job: Job = field(compare=False)
    future: Future[bool] = field(compare=False, default_factory=Future)


class Builders:
    """One device's builders, which start when there is work and end when they have been idle. Thread-safe."""

    def __init__(self, device: DeviceInfo, settings: Settings, budget: Budget) -> None:
        self._device, self._settings, self._budget = device, settings, budget
        self.most = count(device, settings)
        self._changed = threading.Condition()
        self._tasks: list[_Task] = []
        self._numbers = itertools.count()
        self._workers: set[Worker] = set()
        self._busy = 0
        self._closed = False
        self.running = 0

    def submit(self, job: Job, in_background: bool) -> Future[bool]:
        """The result is False if no builder could be had, and BuildFailed if one failed."""
        with self._changed:
            heappush(self._tasks, task := _Task(in_background, next(self._numbers), job))
            self.start(self._busy + len(self._tasks))
            self._changed.notify()
        return task.future

    def start(self, wanted: int) -> None:
        """Starts builders until there are so many, as far as their limit and the memory budget allow."""
        with self._changed:
            while self.running < min(wanted, self.most) and not (self._closed or self._budget.waiting):
                if not self._budget.try_take(claim := Claim(self._budget), WORKER_BYTES):
                    break
                self.running += 1
                threading.Thread(target=self._serve, args=[claim], name="builder", daemon=True).start()
            self._give_up_if_none()

    def _give_up_if_none(self) -> None:
        while self._tasks and not self.running:
            if (future := heappop(self._tasks).future).set_running_or_notify_cancel():
                future.set_result(False)

    def _serve(self, claim: Claim) -> None:
        worker, has_started, began = None, False, time.monotonic()
        try:
            worker = Worker(self._settings, self._device.environment, self._device.index, for_ops=True)
            with self._changed:
                self._workers.add(worker)
            self._ask(worker, Forget(cached_plans=[], residents=[]))
            has_started = True
            _log.debug("A builder started in %.2f s", time.monotonic() - began)
            while (task := self._next(worker)) and self._build(worker, task):
                pass
        except (Refusal, OSError) as error:
            _log.log(logging.DEBUG if self._closed else logging.WARNING, "A builder could not start: %s", error)
        finally:
            if worker:
                worker.close()
            self._budget.resize(claim, 0)
            with self._changed:
                self._workers -= {worker}
                self.running -= 1
                self.start((self._busy + len(self._tasks)) * has_started)

    def _ask(self, worker: Worker, request: Job | Forget) -> RunReport:
        return worker.ask(request, RunReport, self._settings.build_timeout_s, self._settings.build_timeout_s)

    def _next(self, worker: Worker) -> _Task | None:
        """None once this builder should end. A request that waits for memory gets that of the idle ones."""
        idle_until = time.monotonic() + _IDLE_S
        with self._changed:
            while worker.alive and not self._closed:
                while self._tasks:
                    if (task := heappop(self._tasks)).future.set_running_or_notify_cancel():
                        self._busy += 1
                        return task
                if self._budget.waiting or time.monotonic() > idle_until:
                    break
                self._changed.wait(_POLL_S)
        return None

    def _build(self, worker: Worker, task: _Task) -> bool:
        """Says whether the builder can go on."""
        try:
            began, launches = time.monotonic(), task.job.plan.launches
            if (report := self._ask(worker, task.job)).build_failed:
                raise Refusal.of("build_failed", "the driver failed a build")
            times = report.build_ms / 1000, time.monotonic() - began
            _log.debug("A builder made %s in %.2f s, or %.2f s with its proofs", launches[0].kernel, *times)
        except Refusal as refusal:
            task.future.set_exception(BuildFailed(str(refusal)))
            return False
        finally:
            with self._changed:
                self._busy -= 1
        task.future.set_result(True)
        return not worker.has_grown()

    def close(self) -> None:
        with self._changed:
            self._closed, workers = True, list(self._workers)
            self._changed.notify_all()
        for worker in workers:
            worker.close()
