"""Hands jobs to a device's workers, and replaces a worker that has died or can no longer be trusted."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from app.device import arena, pocl
from app.device.arena import Arena
from app.device.copying import copy_into
from app.device.discovery import NO_DEVICE, DeviceInfo, discover, first_choice, none_answers
from app.device.process import Worker
from app.device.protocol import Describe, Described, Done, Job, Replay
from app.device.residence import Routine
from app.device.seat import Seat
from app.settings import LONGEST_WAIT_S, Settings
from kernels.plan import DeviceTraits
from schemas.errors import Refusal
from schemas.signature import Signature
from schemas.values import Array

_REPLAYED = ("checks", "repeat", "build_only", "profile")


@dataclass(frozen=True)
class Result:
    report: Done
    arrays: dict[str, Array]


class Device:
    """Callers' kernels have workers of their own, so that they can neither harm nor read an op's."""

    def __init__(self, info: DeviceInfo, settings: Settings, start: bool) -> None:
        assert info.traits is not None
        self.info = info
        self.traits: DeviceTraits = info.traits
        self._build_s = settings.build_timeout_s
        # Each is called when a worker for ops has been replaced, from any thread, and must not block.
        self.on_replaced: list[Callable[[], None]] = []
        self._seats = {
            trusted: [
                Seat(info, settings, trusted, start, self.on_replaced if trusted else ())
                for _ in range(settings.workers)
            ]
            for trusted in (True, False)
        }
        self._gathering = threading.Lock()
        # Last in, first out: the worker that was just used has the warmest caches.
        self._free: dict[bool, queue.LifoQueue[Seat]] = {trusted: queue.LifoQueue() for trusted in self._seats}
        for trusted, seats in self._seats.items():
            for seat in seats:
                self._free[trusted].put(seat)
        self._closed = False

    def adopt(self, worker: Worker) -> None:
        """Gives the next caller's kernel a worker that has this device open and has served no one."""
        self._seats[False][-1].adopt(worker)

    def run(self, job: Job, timeout_s: float) -> Result:
        with self._seat(job.plan.trusted) as seat:
            return (
                self._execute(seat.worker, job, timeout_s)
                if job.plan.trusted
                else self._run_callers(seat, job, timeout_s)
            )

    def perform(self, routine: Routine, job: Job, inputs: Mapping[str, Array], timeout_s: float) -> Result:
        """`job` has the routine's plan, and `inputs` the values of those of its buffers that have none."""
        with self._seat(trusted=True) as seat:
            return self._perform(seat, routine, job, inputs, timeout_s)

    def rehearse(self, routine: Routine, job: Job, timeout_s: float) -> None:
        """In every worker for ops, with a job that only builds."""
        with self._all_seats() as seats:
            for seat in seats:
                self._perform(seat, routine, job, {}, timeout_s)

    def tidy(self) -> None:
        """Frees what only routines that no longer exist have used."""
        with self._all_seats() as seats, contextlib.suppress(Refusal):
            for seat in seats:
                self._tidy(seat)

    def _tidy(self, seat: Seat) -> None:
        worker = seat.worker
        if order := seat.residence.tidy():
            worker.ask(order, Done, self._build_s, self._build_s)

    def _perform(self, seat: Seat, routine: Routine, job: Job, inputs: Mapping[str, Array], timeout_s: float) -> Result:
        worker, build_ms = seat.worker, 0.0
        if seat.residence.knows(routine):
            order: Job | Replay = Replay(routine=routine.key, **{key: getattr(job, key) for key in _REPLAYED})
        else:
            order = job.model_copy(update={"routine": routine.key})
            if (setup := routine.setup(seat.residence.held)).settles:
                report = self._execute(worker, setup, timeout_s).report
                if report.findings or report.not_checked:
                    seat.close()
                    cause = report.findings[0].message if report.findings else report.not_checked[0].reason
                    raise Refusal.of("internal_error", f"the model's constants could not be prepared: {cause}")
                build_ms = report.build_ms
            seat.residence.learn(routine)
        self._tidy(seat)
        result = self._execute(worker, job, timeout_s, inputs, order, seat.arena)
        result.report.build_ms += build_ms
        return result

    @contextlib.contextmanager
    def _all_seats(self) -> Iterator[list[Seat]]:
        with contextlib.ExitStack() as taken:
            # Two callers who each held some would wait for ever.
            with self._gathering:
                seats = [taken.enter_context(self._seat(trusted=True)) for _ in self._seats[True]]
            yield seats

    def describe(self, order: Describe) -> list[Signature]:
        with self._seat(trusted=False) as seat:
            worker = seat.worker
            worker.has_served = True
            return worker.ask(order, Described, self._build_s, self._build_s).kernels

    @contextlib.contextmanager
    def _seat(self, trusted: bool) -> Iterator[Seat]:
        free = self._free[trusted]
        seat = free.get()
        try:
            yield seat
        finally:
            # A replacement loads its driver while this reply is on its way, or else the next job starts one.
            if not self._closed:
                with contextlib.suppress(OSError):
                    _ = seat.worker
            free.put(seat)

    def _builds_s(self, job: Job) -> float:
        """The limit on a build is for each kernel."""
        return min(self._build_s * max(job.plan.kernel_count, 1), LONGEST_WAIT_S)

    def _execute(
        self,
        worker: Worker,
        job: Job,
        timeout_s: float,
        inputs: Mapping[str, Array] | None = None,
        order: Job | Replay | None = None,
        kept: Callable[[int], Arena] | None = None,
    ) -> Result:
        """`order` is what the worker is told in the job's place, and `kept` gives an arena that outlives the job."""
        order, inputs, build_s = order or job, inputs or {}, self._builds_s(job)
        if job.build_only:
            return Result(worker.ask(order, Done, build_s, timeout_s), {})
        size = arena.room(crossing := job.plan.crossing)
        reused = kept(size) if kept and size <= arena.MOST_KEPT_BYTES else None
        with contextlib.nullcontext(reused) if reused else contextlib.closing(Arena.of_size(size)) as shared:
            arrays = shared.views(crossing)
            for buffer in crossing:
                if buffer.values is not None:
                    buffer.values.write(arrays[buffer.name])
                elif buffer.name in inputs:
                    copy_into(arrays[buffer.name], inputs[buffer.name])
                elif reused and buffer.memory is None:
                    arrays[buffer.name].fill(0)
            report = worker.ask(order, Done, build_s, timeout_s, shared.descriptor)
        if reused:
            arrays = {name: inputs[name] if name in inputs else array.copy() for name, array in arrays.items()}
        return Result(report, arrays)

    def _run_callers(self, seat: Seat, job: Job, timeout_s: float) -> Result:
        """A run that is not contained gets a worker that has served no one, and is that worker's last."""
        build = job.model_copy(update={"build_only": True})
        worker = seat.worker
        # A build alone leaves a caller's source and scalars in the worker, even one that is refused.
        has_served, worker.has_served = worker.has_served, True
        built = worker.ask(build, Done, self._builds_s(job), timeout_s)
        if not built.contained and has_served:
            seat.renew()
        contained = False
        try:
            seat.worker.has_served = True
            result = self._execute(seat.worker, job, timeout_s)
            contained = result.report.contained
        except Refusal as refusal:
            if refusal.code == "kernel_timeout" and job.checks != "off":
                advice = "with checks on, a read outside a buffer yields 0, so a search that runs off one may never end"
                raise Refusal([refusal.problems[0].model_copy(update={"message": f"{refusal}; {advice}"})]) from None
            raise
        finally:
            if not contained:
                seat.close()
        result.report.build_ms += built.build_ms
        return result

    def close(self) -> None:
        self._closed = True
        for seats in self._seats.values():
            for seat in seats:
                seat.close()


class Devices:
    def __init__(self, settings: Settings, scouts: Sequence[Worker] = ()) -> None:
        """Raises a Refusal where no device will do, unless the settings ask for none.

        `scouts` are for a command that soon ends: only its first choice is tested, and no worker starts unneeded.
        """
        if choice := first_choice(settings.device, scouts):
            self.found = [choice[0]]
            self.served = [Device(choice[0], settings, start=False)]
            self.served[0].adopt(choice[1])
            return
        self.found = discover(settings, may_fetch=True)
        served = [info for info in self.found if info.usable and info.answers_to(settings.device)]
        if not served and settings.device != NO_DEVICE:
            advice = f"; {pocl.INSTALL_ADVICE}" if settings.device in (None, "cpu") else ""
            raise Refusal.of("no_device", none_answers(self.found, settings.device) + advice)
        self.served = [Device(info, settings, start=info is served[0] and not scouts) for info in served]

    def pick(self, selector: str | None) -> Device:
        for device in self.served:
            if device.info.answers_to(selector):
                return device
        if not self.served:
            raise Refusal.of("no_device", "this server was started with no device, and only validates")
        raise Refusal.of("no_device", none_answers([device.info for device in self.served], selector), ("device",))

    def close(self) -> None:
        for device in self.served:
            device.close()
