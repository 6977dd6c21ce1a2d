"""A worker's side of a job: compiles its plan or recalls it, and checks its launches."""

import contextlib
import gc
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from app.checker.launch.backend import Observer, Printed
from app.checker.launch.check import RunSettings, check_launches
from app.checker.launch.compiled import BuildPolicy
from app.checker.launch.disk_cache import DiskCache
from app.checker.launch.programs import Paused, ProgramCache
from app.checker.launch.run import Executable
from app.runtime import images, printing
from app.runtime.backend import OpenCLBackend
from app.runtime.buffers import PlanBuffers
from app.runtime.slots import InputSlots
from app.workers.messages import Forget, Job, Phase, Replay, RunReport
from schemas.diagnostics import Checks
from schemas.errors import Refusal
from schemas.values import Array

_PAUSE_AFTER_S = 0.004


@dataclass
class ServerObserver(Observer):
    """Tells the server which of its clocks to run, and ends a request that the server has cancelled.

    Both sides count requests. The server writes the number of one that nobody waits for to the worker's standard input,
    so a cancellation that comes too late cannot end the next one.
    """

    send: Callable[[Phase], None]
    current: int = 0
    # Any thread may set it.
    cancelled: int = -1

    def phase(self, name: Literal["build", "launch", "run"], position: int | None = None) -> None:
        self.send(Phase(name=name, position=position))

    def checkpoint(self) -> None:
        if self.cancelled == self.current:
            raise Refusal.of("not_ready", "the caller has hung up")

    @contextlib.contextmanager
    def capture_printf(self) -> Iterator[Printed]:
        with printing.capture() as printed:
            yield printed


class Runner:
    """Runs jobs on one device, and keeps their builds, buffers and cached plans from one to the next."""

    def __init__(self, backend: OpenCLBackend, observer: Observer, disk_cache: Path | None = None) -> None:
        self.backend, self._observer = backend, observer
        self.programs = ProgramCache(backend, DiskCache(disk_cache) if disk_cache else None)
        self.slots: InputSlots | None = None
        # By key: the first job of each cached plan, and the plan as compiled for each level that it has run at.
        self.cached_plans: dict[str, tuple[Job, dict[Checks, PlanBuffers]]] = {}
        # A caller's kernel comes twice: to be built, and then to run.
        self._built: tuple[Job, dict[Checks, PlanBuffers]] | None = None

    def recall(self, request: Replay) -> Job:
        return self.cached_plans[request.cached_plan][0].model_copy(update={**vars(request), "kind": "job"})

    def forget(self, request: Forget) -> RunReport:
        if request.cached_plans:
            gc.unfreeze()
        for key in request.cached_plans:
            self.cached_plans.pop(key, None)
        for key in request.residents:
            self.backend.residents.pop(key).release()
        residents = self.backend.residents
        self.backend.pool.give_back([residents.pop(key) for key in request.carried if key in residents])
        return RunReport(contained=True)

    def _compiled_for(self, job: Job) -> dict[Checks, PlanBuffers]:
        if job.cached_plan is not None:
            return self.cached_plans.setdefault(job.cached_plan, (job, {}))[1]
        built, self._built = self._built, None
        if job.build_only:
            self._built = built = job.model_copy(update={"build_only": False}), {}
        return built[1] if built and (job.build_only or built[0] == job) else {}

    def _compile(self, job: Job) -> Executable:
        for buffer in job.plan.buffers:
            if buffer.image is not None:
                images.require_support(self.backend.queue, buffer)
        proofs = BuildPolicy.PROVE_ALL if job.always_proves else BuildPolicy.PROVE_LARGE
        return Executable(
            self.programs, job.plan, job.checks, BuildPolicy.PLAIN if job.plain else proofs, self._observer
        )

    def load(self, job: Job) -> RunReport:
        """Builds a job's kernels, or as much of them as a short turn allows."""
        self.programs.spent_s, self.programs.allowed_s = 0, _PAUSE_AFTER_S
        try:
            self._compile(job)
        except Paused:
            return RunReport(contained=True, paused=True)
        finally:
            self.programs.allowed_s = math.inf
            # A full collection of the kernels' trees would take several turns. `forget` hands them back.
            gc.freeze()
        return RunReport(contained=True)

    def run(self, job: Job, arrays: Mapping[str, Array], replayed: bool = False) -> RunReport:
        """`arrays` has the shared memory's views of the buffers that cross."""
        self.programs.spent_s, compiled = 0, self._compiled_for(job)
        if is_new := job.checks not in compiled:
            if replayed:
                self._observer.phase("build")
            # Constants stay on the device after the job, so they cannot alias its shared memory.
            compiled[job.checks] = PlanBuffers(self.backend, self._compile(job), may_use_host=not job.new_residents)
        executable = (memory := compiled[job.checks]).executable
        built = {"sites": executable.sites, "is_plain": executable.is_plain}
        if job.build_only or not (executable.launches or job.new_residents or job.carried):
            return RunReport(contained=executable.contained, build_ms=self.programs.spent_s * 1000, **built)
        if is_new or not replayed:
            self._observer.phase("run")
        buffers = self.slots.buffers if self.slots else {}
        with memory.opened(arrays, job.carried, {name: buffers[slot] for name, slot in job.uploaded.items()}):
            settings = RunSettings(job.repeat, times_each=job.profile or not job.spares_events)
            report = check_launches(executable, memory, settings, self._observer)
            memory.download()
            for name in job.new_residents if not report.findings else ():
                memory.make_resident(name)
        return RunReport(
            contained=report.contained,
            launch=report.sizes,
            findings=list(report.findings),
            not_checked=list(report.not_checked),
            buffers=list(report.coverage),
            unreached=report.unreached,
            printed=report.printed.text,
            dropped_bytes=report.printed.dropped_bytes,
            kernel_ms=report.kernel_ms,
            device_ms=report.device_ms,
            build_ms=self.programs.spent_s * 1000,
            launch_ms=list(report.launch_ms) if job.profile else [],
            **built,
        )
