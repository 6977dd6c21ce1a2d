"""A worker's main loop: `python -m app.workers.main SOCKET POLICY DEVICE_INDEX [DISK_CACHE]`."""

import contextlib
import os
import select
import socket
import sys
import threading
import traceback
from pathlib import Path

from app.checker import compile, signature
from app.checker.launch import verdicts
from app.checker.launch.backend import LaunchError
from app.runtime import device
from app.runtime.slots import InputSlots
from app.sandbox import entry, folders
from app.sandbox.channel import Channel
from app.sandbox.policy import Confinement, Policy
from app.workers import load_failures
from app.workers.messages import (
    NO_INDEX,
    REQUEST,
    Describe,
    Described,
    DeviceList,
    Forget,
    Job,
    Listen,
    Listing,
    Prove,
    Proved,
    Refused,
    Replay,
    RunReport,
    SelfTest,
    WorkerRequest,
    WorkerResponse,
    Working,
)
from app.workers.receiver import Receiver
from app.workers.runner import Runner, ServerObserver
from app.workers.shared_memory import MOST_KEPT_BYTES, SharedMemory
from schemas.build_options import Options, read_options
from schemas.errors import GroupTooLarge, Refusal
from schemas.proofs import SiteCounts
from schemas.values import Array

# A job that is already on its way may need no build, and should not wait behind a warm-up.
_IDLE_S = 0.2
_FIRST_TRIM_S, _TRIM_EVERY_S = 3, 300
# All that a pipe holds, so that no number is cut in two.
_READ_BYTES = 2**16


class _Mappings:
    """Maps each job's shared memory. That of a cached plan stays mapped, since the server will send it again."""

    def __init__(self) -> None:
        self._kept: SharedMemory | None = None

    def views(self, job: Job, descriptor: int) -> dict[str, Array]:
        if self._kept and self._kept.is_behind(descriptor):
            return self._kept.views(job.plan.crossing)
        mapped = SharedMemory(os.dup(descriptor))
        views = mapped.views(job.plan.crossing)
        spare: SharedMemory | None = mapped
        if job.cached_plan is not None and mapped.size <= MOST_KEPT_BYTES:
            self._kept, spare = mapped, self._kept
        if spare:
            spare.close()
        return views


def _as_refusal(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    traceback.print_exception(error)
    if isinstance(error, device.DeviceMemoryError | MemoryError):
        message = "the device ran out of memory, or its worker did (max_worker_bytes, FENCEPOST_MAX_WORKER_BYTES)"
        return Refusal.of("limit_exceeded", f"{message}: {error}")
    if isinstance(error, device.DriverError | LaunchError):
        return Refusal.of("kernel_crashed", f"the driver reported a failure: {error}")
    return Refusal.of("internal_error", f"a worker failed: {error!r}")


class _Handler:
    """Answers the server's requests, one at a time."""

    def __init__(self, channel: Channel, observer: ServerObserver, confinement: Confinement) -> None:
        self._channel, self._observer, self._confinement = channel, observer, confinement
        self._broken, self._mappings = confinement.refusal(), _Mappings()
        self._runner: Runner | None = None
        self._probe_failed = False
        self._disk_cache: Path | None = None

    def open(self, index: int | None, disk_cache: Path | None, host_bytes: int) -> None:
        """It comes before any request, so that a damaged cache is not blamed on a caller's job."""
        self._disk_cache = disk_cache
        if index is None:
            # The drivers load now, while the command that will ask for them is still starting.
            with contextlib.suppress(device.DriverError):
                device.listings()
        elif index != NO_INDEX:
            try:
                self._runner = Runner(device.open_device(index, host_bytes), self._observer, disk_cache)
            except (device.DriverError, IndexError) as error:
                self._broken = Refusal.of("no_device", f"the device could not be opened: {error}")
        if self._runner and not self._broken:
            try:
                self._runner.programs.compiler.dialect(Options())
                if not self._channel.has_message(_IDLE_S):
                    device.warm_up(self._runner.backend)
            except (Refusal, LaunchError, device.DriverError):
                self._probe_failed = True

    def answer_next(self) -> None:
        body, descriptor = self._channel.receive_with_descriptor()
        self._observer.current += 1
        failed_builds = self._runner.backend.failed_builds if self._runner else 0
        try:
            if self._broken:
                raise self._broken
            response = self._respond(REQUEST.validate_json(body, context=[]), descriptor)
        except Exception as error:
            most_items = error.most_items if isinstance(error, GroupTooLarge) else None
            response = Refused(problems=_as_refusal(error).problems, most_items=most_items)
        if self._runner and isinstance(response, RunReport | Refused):
            if self._probe_failed or self._runner.backend.failed_builds > failed_builds:
                response = response.model_copy(update={"build_failed": True})
            self._probe_failed = False
        if descriptor is not None:
            os.close(descriptor)
        self._channel.send(response)

    def _respond(self, request: WorkerRequest, descriptor: int | None) -> WorkerResponse:
        if isinstance(request, SelfTest):
            return self._self_test(request.index)
        if isinstance(request, Prove):
            return self._prove(request)
        if (runner := self._runner) is None:
            if isinstance(request, Forget):
                return RunReport(contained=True)
            listings = [Listing.model_validate(each) for each in device.listings()]
            return DeviceList(listings=listings, load_failures=list(load_failures.explained()))
        if isinstance(request, Describe):
            dialect = runner.programs.compiler.dialect(read_options(request.program.options))
            return Described(kernels=signature.describe(request.program, request.kernel, dialect))
        if isinstance(request, Forget):
            return runner.forget(request)
        if isinstance(request, Listen):
            assert descriptor is not None
            runner.slots = InputSlots(runner.backend)
            Receiver(descriptor, runner.slots)
            return RunReport(contained=True)
        job = runner.recall(request) if isinstance(request, Replay) else request
        assert isinstance(job, Job)
        if job.may_pause:
            return runner.load(job)
        arrays = {} if descriptor is None else self._mappings.views(job, descriptor)
        return runner.run(job, arrays, isinstance(request, Replay))

    def _self_test(self, index: int) -> Working:
        self._runner = Runner(backend := device.open_device(index), self._observer, self._disk_cache)
        traits = device.self_test(backend)
        # This leaves its probe in the cache, for the workers to come.
        self._runner.programs.compiler.dialect(Options())
        return Working(traits=traits, extensions=list(backend.device.extensions), confinement=self._confinement)

    def _prove(self, request: Prove) -> Proved:
        dialect = self._runner.programs.compiler.dialect if self._runner else verdicts.typical_dialect
        # The server's traits are for planning ops, and may understate the size of a caller's group.
        traits = self._runner.backend.device.traits if self._runner else request.device
        if request.only_settles:
            return Proved(is_settled=verdicts.is_settled(request.plan, traits, dialect))
        response, counts = Proved(), []
        for sites, found, not_checked in verdicts.prove(request.plan, traits, dialect):
            self._observer.checkpoint()
            counts.append(sites)
            response.verdicts += found
            response.not_checked += not_checked
        response.sites = SiteCounts.of(counts)
        return response


def main() -> None:
    confinement = entry.confine(policy := Policy.model_validate_json(sys.argv[2]))
    sys.setrecursionlimit(compile.RECURSION_LIMIT)
    threading.stack_size(entry.STACK_BYTES)
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    observer = ServerObserver(channel.send)

    def serve() -> None:
        try:
            handler, index = _Handler(channel, observer, confinement), sys.argv[3]
            handler.open(
                None if index == "None" else int(index), next(map(Path, sys.argv[4:]), None), policy.memory_bytes
            )
            while True:
                handler.answer_next()
        finally:
            os._exit(1)

    threading.Thread(target=serve, daemon=True).start()
    pause_s = _FIRST_TRIM_S
    # This ends when the server is gone, even in the middle of a kernel that never does.
    while True:
        if not select.select([sys.stdin], [], [], pause_s)[0]:
            folders.trim(Path(os.environ["POCL_CACHE_DIR"]))
            pause_s = _TRIM_EVERY_S
        elif numbers := os.read(sys.stdin.fileno(), _READ_BYTES).split():
            observer.cancelled = int(numbers[-1])
        else:
            os._exit(0)


if __name__ == "__main__":
    main()
