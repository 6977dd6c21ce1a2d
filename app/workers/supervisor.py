"""Supervision of one worker process: starting it, and replacing it after a failure."""

import contextlib
import enum
import logging
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from app import request_context
from app.budget import Budget
from app.settings import Settings
from app.workers.cache import WorkerCache
from app.workers.discovery import DeviceInfo
from app.workers.messages import Forget, Listen, RunReport, WorkerRequest
from app.workers.process import Abandoned, Expected, Worker
from app.workers.shared_memory import SharedMemory, anonymous_file
from app.workers.uploads import Uploader
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
_PING = Forget(cached_plans=[], residents=[])
# A new worker warms its compilers up only while no request waits, so an idle one is not pinged at once.
_PING_AFTER_S = 2
# A kernel that is about to end is cheaper to wait for than a new worker.
_ABANDONED_S = 0.5


class State(enum.Enum):
    """Where a supervisor is in its cycle: STOPPED, STARTING, READY, and STOPPED again when the worker is retired."""

    STOPPED = enum.auto()
    # The process exists, and has not answered a ping yet.
    STARTING = enum.auto()
    READY = enum.auto()
    # No process, since at least two in a row failed to start. It goes to STARTING after a pause.
    BACKING_OFF = enum.auto()
    # Final, and reached from any state.
    CLOSED = enum.auto()


class Killed(Exception):
    """The worker was killed from outside during a request. The job may be retried."""


class CacheDropped(Exception):
    """The driver failed, and its disk cache was dropped as the likely cause. The job should be retried."""


class _Backoff:
    """A pause that doubles with each failure."""

    def __init__(self, first_s: float, longest_s: float) -> None:
        self._first_s, self._longest_s = first_s, longest_s
        self.pause_s = self._until = 0.0

    @property
    def is_waiting(self) -> bool:
        return time.monotonic() < self._until

    def fail(self) -> None:
        self.pause_s = min(2 * self.pause_s or self._first_s, self._longest_s)
        self._until = time.monotonic() + self.pause_s


@contextlib.contextmanager
def _ended_if_abandoned(worker: Worker) -> Iterator[None]:
    context, timer = request_context.current(), threading.Timer(_ABANDONED_S, worker.close)
    context.require_caller()
    try:
        with context.on_hang_up(timer.start):
            yield
    finally:
        timer.cancel()
        if timer.is_alive():
            timer.join()


class Supervisor:
    """Supervises one worker process. Not thread-safe: take it from its pool first.

    `close` and `needs_maintenance` are safe from any thread.
    """

    def __init__(
        self,
        device: DeviceInfo,
        settings: Settings,
        for_ops: bool,
        on_replaced: Sequence[Callable[[], None]] = (),
        budget: Budget | None = None,
    ) -> None:
        self._device, self._settings, self._for_ops = device, settings, for_ops
        self._on_replaced, self._budget = on_replaced, budget
        self._name = f"worker for {'ops' if for_ops else 'kernels'} on device {device.id}"
        self._worker: Worker | None = None
        self._suspended: Worker | None = None
        self._memory: SharedMemory | None = None
        self._lock = threading.RLock()
        self._started_at = 0.0
        self._start_backoff, self._drop_backoff = _Backoff(0.25, 15), _Backoff(60, 3600)
        self._start_failed = self._job_dropped_cache = False
        # The current worker's, once `listen` has been called. Any thread may use it.
        self.uploader: Uploader | None = None
        self.state = State.STOPPED
        self.cache = WorkerCache()
        # How many workers have ended, by cause.
        self.restarts = Counter[str]()
        # Why no worker starts, from the first BACKING_OFF until the next READY.
        self.problem: str | None = None
        self.eviction_due = False
        # True while a kernel runs that may crash by its own fault.
        self.expects_failure = False

    def _enter(self, state: State, worker: Worker | None) -> None:
        with self._lock:
            self._worker, self.problem = worker, None if state is State.READY else self.problem
            if self.state is not State.CLOSED:
                self.state = state

    @property
    def worker(self) -> Worker:
        """The current worker. If there is none, this starts one without waiting for it."""
        if worker := self._worker:
            return worker
        with self._lock:
            self._require_open()
            worker = Worker(self._settings, self._device.environment, self._device.index, self._for_ops)
            self._started_at = time.monotonic()
            self._enter(State.STARTING, worker)
        for listener in self._on_replaced if self.restarts else ():
            listener()
        return worker

    def adopt(self, worker: Worker) -> None:
        """Takes over a worker that is known to work."""
        self._enter(State.READY, worker)

    @contextlib.contextmanager
    def disposable_worker(self) -> Iterator[None]:
        """Swaps in a new worker for the block. The usual one then returns, with its compilers still loaded."""
        self._suspended = self._worker
        self._enter(State.STOPPED, None)
        try:
            self.ensure_ready()
            yield
        finally:
            self.retire("unchecked")
            with self._lock:
                self._enter(State.READY, self._suspended)
                self._suspended = None

    def prestart(self) -> None:
        """Starts a worker in the background if there is none. If that fails, `ensure_ready` will say why."""
        if self.state is State.STOPPED:
            with contextlib.suppress(OSError, Refusal):
                _ = self.worker

    def ensure_ready(self) -> None:
        """Reaches READY or raises a Refusal, so that a failure to start is never blamed on a job."""
        if self.state is State.READY and not self.worker.alive:
            self.retire("died_idle")
        if self._worker and self._worker.has_failed_a_build and not self._drop_backoff.is_waiting:
            self.retire("build_failed")
        while self.state is not State.READY:
            self._require_open()
            if self.state is State.BACKING_OFF and self._start_backoff.is_waiting:
                raise self.refusal()
            try:
                self.worker.ask(_PING, RunReport, self._settings.build_timeout_s, self._settings.build_timeout_s)
            except (Refusal, OSError) as error:
                self._require_open()
                self._fail_start(str(error))
            else:
                if self.worker.failure and not self._start_failed:
                    # If it fails again with an empty cache, the first job will say why.
                    self._fail_start("its first kernel failed")
                    continue
                if self.problem:
                    _log.info("The %s works again", self._name)
                self._start_failed, self._start_backoff.pause_s = False, 0
                self._enter(State.READY, self._worker)

    def _fail_start(self, cause: str) -> None:
        """The first failure is retried at once, and later ones after a pause."""
        worker = self._worker
        self.retire("start_failed")
        if worker and worker.failure in ("build", "crash"):
            if refusal := worker.full_disk():
                cause = str(refusal)
            elif not self._start_failed:
                worker.drop_driver_cache()
        if self._start_failed:
            self._start_backoff.fail()
            self.problem, pause_s = cause, self._start_backoff.pause_s
            self._enter(State.BACKING_OFF, None)
            _log.warning("The %s cannot start, and is tried again in %g s: %s", self._name, pause_s, cause)
        self._start_failed = True

    def refusal(self) -> Refusal:
        return Refusal.of("not_ready", f"the {self._name} cannot start, and will be tried again: {self.problem}")

    def _require_open(self) -> None:
        if self.state is State.CLOSED:
            raise Refusal.of("not_ready", "the server is shutting down")

    @property
    def needs_maintenance(self) -> bool:
        if self.state is State.BACKING_OFF:
            return not self._start_backoff.is_waiting
        if (worker := self._worker) is None:
            return bool(self.restarts or self._started_at)
        ping_due = self.state is State.STARTING and time.monotonic() > self._started_at + _PING_AFTER_S
        return ping_due or self.eviction_due or not worker.alive

    def maintain(self) -> None:
        """Between jobs: replaces a dead worker, pings a new one, or evicts."""
        with contextlib.suppress(Refusal, Killed, CacheDropped):
            if self.state is State.READY and not self.worker.alive:
                self.retire("died_idle")
            elif self.needs_maintenance:
                self.ensure_ready()
                self.evict()

    def evict(self) -> None:
        """Has the worker free the plans that no longer exist, and the constants that only they used."""
        self.eviction_due = False
        if request := self.cache.evict():
            self._charge_budget()
            self.ask(request, RunReport, self._settings.build_timeout_s, self._settings.build_timeout_s)

    def add_constants(self, sizes: Mapping[str, int]) -> None:
        self.cache.add_constants(sizes)
        self._charge_budget()

    def _charge_budget(self) -> None:
        if self._budget and self._device.type == "cpu":
            self._budget.keep(self, self.cache.nbytes)

    def ask(
        self,
        request: WorkerRequest,
        expected: type[Expected],
        build_s: float,
        run_s: float,
        descriptor: int | None = None,
    ) -> Expected:
        """`Worker.ask`, which also retires a worker that failed. Raises a Refusal, Killed or CacheDropped."""
        worker = self.worker
        try:
            with contextlib.nullcontext() if self._for_ops else _ended_if_abandoned(worker):
                response = worker.ask(request, expected, build_s, run_s, descriptor)
        except Abandoned:
            self.retire("hung_up")
            raise Refusal.of("not_ready", "the caller has hung up") from None
        except Refusal as refusal:
            # A worker that is stuck in its driver outlives being killed.
            if worker.alive and refusal.code not in ("kernel_timeout", "kernel_crashed"):
                self._recover(worker)
                raise
            self._require_open()
            if request_context.current().hung_up and not self._for_ops:
                self.retire("hung_up")
                raise
            if worker.failure != "killed":
                self._recover(worker)
                self.retire(refusal.code)
                raise
        else:
            self._recover(worker)
            return response
        self.retire("killed")
        raise Killed

    def _recover(self, worker: Worker) -> None:
        """If the driver has just failed, raises for a full disk, or drops its cache and raises CacheDropped.

        The cache is dropped at most once for a job. If that did not help, it is left alone for a while.
        """
        failure, worker.failure = worker.failure, None
        if failure not in ("build", "crash"):
            return
        if refusal := worker.full_disk():
            self.retire("disk_full")
            raise refusal
        may_drop = not (self._job_dropped_cache or self._drop_backoff.is_waiting)
        if may_drop and worker.shares_builds and not self.expects_failure:
            self.retire("cache_dropped")
            worker.drop_driver_cache()
            self._job_dropped_cache = True
            raise CacheDropped
        if failure == "build" or not self.expects_failure:
            self._job_dropped_cache = False
            if not self._drop_backoff.is_waiting:
                self._drop_backoff.fail()

    def end_job(self) -> None:
        """Call it before giving the supervisor back. A replacement then starts while the reply is on its way."""
        if self._job_dropped_cache:
            self._job_dropped_cache, self._drop_backoff.pause_s = False, 0
        self.prestart()

    def retire_if_grown(self) -> None:
        """Retires a worker that earlier jobs have filled, unless models explain its size."""
        if self._worker and not self.cache.has_model and self._worker.has_grown():
            self.retire("grown")

    def retire(self, cause: str) -> None:
        """Ends the worker, if there is one. `cause` is a label of the metric of restarts."""
        worker, self.cache = self._worker, WorkerCache()
        self._enter(State.STOPPED, None)
        self._drop_memory()
        self._charge_budget()
        if worker:
            worker.close()
        self._close_uploader()
        if worker or cause == "start_failed":
            # A new counter, since the metrics read it from another thread.
            self.restarts = self.restarts + Counter([cause])
            _log.log(logging.DEBUG if cause == "unchecked" else logging.INFO, "The %s ended: %s", self._name, cause)

    def reusable_memory(self, size: int) -> SharedMemory:
        """Shared memory that no one is still reading. It holds whatever the last job left in it."""
        if self._memory is None or self._memory.size < size or self._memory.is_viewed:
            self._drop_memory()
            self._memory = SharedMemory(anonymous_file(1 << (size - 1).bit_length()))
        return self._memory

    def _drop_memory(self) -> None:
        with self._lock:
            dropped, self._memory = self._memory, None
        if dropped:
            dropped.close()

    def listen(self) -> None:
        """Opens the worker's socket for uploads, if that is not open."""
        if self.uploader is None and self._budget:
            (ours, theirs), limit_s = socket.socketpair(), self._settings.build_timeout_s
            with theirs, contextlib.ExitStack() as on_failure:
                on_failure.enter_context(ours)
                self.ask(Listen(), RunReport, limit_s, limit_s, theirs.fileno())
                on_failure.pop_all()
            self.uploader = Uploader(ours, self._budget.capacity)

    def _close_uploader(self) -> None:
        """Close the worker first, which ends any upload that is under way."""
        with self._lock:
            uploader, self.uploader = self.uploader, None
        if uploader:
            uploader.close()

    def close(self) -> None:
        with self._lock:
            self.state, workers = State.CLOSED, (self._worker, self._suspended)
        for worker in filter(None, workers):
            worker.close()
        self._close_uploader()
        self._drop_memory()
