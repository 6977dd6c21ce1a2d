"""The server's handle on one worker process.

Importing the messages takes as long as starting a worker, so they are imported on first use, and the two overlap.
"""

import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, TypeVar

from pydantic import ValidationError

from app import request_context
from app.checker.quirks import DRIVER_ENVIRONMENT
from app.drivers import intel, pocl, system
from app.sandbox import folders
from app.sandbox.child import Child, OutOfMemory
from app.settings import Settings
from schemas.errors import GroupTooLarge, Refusal

if TYPE_CHECKING:
    from app.workers.messages import WorkerRequest, WorkerResponse

Expected = TypeVar("Expected", bound="WorkerResponse")

_log = logging.getLogger("fencepost")
_MAIN = "app.workers.main"
# After these, a driver's context cannot be trusted to work again.
_FATAL = ("kernel_crashed", "internal_error", "no_device")
# The cache of the kernels that every worker builds to learn about its device. A private cache starts as its copy.
PROBES = "probes"
# The cache of `fencepost check`.
_CHECK = "check"
# A worker that grows by this share of its memory limit is replaced: compilers never free all of a dropped build.
_GROWTH_SHARE = 1 / 4
# Launches that the driver already has cannot be withdrawn. They get this long to end once nobody waits for them.
_ABANDONED_RUN_S = 3


class Abandoned(Exception):
    """The worker was ended, since it went on with a run whose caller had hung up."""


class Worker:
    """One sandboxed worker process. Creating it does not block: it loads its driver in the background."""

    def __init__(
        self,
        settings: Settings,
        environment: Mapping[str, str],
        device_index: int | None,
        for_ops: bool,
        cache: str | None = None,
    ) -> None:
        """A worker `for_ops` builds only built-in kernels. `cache` names a driver cache in place of the default."""
        # A worker that can write a cache can alter what others load from it, and read what they were sent.
        cache = cache or ("ops" if for_ops else "unconfined" if settings.confinement == "off" else None)
        persistent = folders.persistent(settings.cache_dir, cache) if cache else None
        self._child = Child(
            settings,
            _MAIN,
            [
                str(device_index),
                *([str(persistent / folders.DISK_CACHE)] if persistent and cache in ("ops", _CHECK) else []),
            ],
            drivers={**environment, "PYOPENCL_NO_CACHE": "1", **DRIVER_ENVIRONMENT},
            cache=persistent,
            seed=folders.caches(settings.cache_dir) / PROBES,
        )
        self._most_bytes = self._least_held_bytes = settings.max_worker_bytes
        self.environment = environment
        # Whether a caller's source or data has been in its memory.
        self.has_served = False
        self._request_number = 0
        # Where the builds that it loads come from, and whether it adds its own to them.
        self.cache, self.shares_builds = (
            persistent or folders.caches(settings.cache_dir) / PROBES,
            persistent is not None,
        )
        # By the setting that names each, the folders that it builds in.
        self._disks = ({"FENCEPOST_CACHE_DIR": persistent} if persistent else {}) | {
            "TMPDIR": self._child.scratch.parent
        }
        # What went wrong in its last request, if that was the driver's doing.
        self.failure: Literal["build", "crash", "killed"] | None = None
        # It may then remember a lesser build in place of that one.
        self.has_failed_a_build = False

    @property
    def alive(self) -> bool:
        return self._child.alive

    def has_grown(self) -> bool:
        """Whether it has grown too much. Its first job does not count, or a large one would never stay cached."""
        held = self._child.held_bytes
        self._least_held_bytes = min(self._least_held_bytes, held)
        return held - self._least_held_bytes > self._most_bytes * _GROWTH_SHARE

    def ask(
        self,
        request: "WorkerRequest",
        expected: type[Expected],
        build_s: float,
        run_s: float,
        descriptor: int | None = None,
    ) -> Expected:
        """Sends a request and awaits the response. Raises a Refusal or Abandoned. A crash or time-out ends the worker.

        `build_s` limits all the builds of the current HTTP request together, including earlier ones.
        """
        from app.sandbox.channel import Channel
        from app.workers.messages import RESPONSE, Phase, Refused, RunReport

        context = request_context.current()
        counts = context.request_id is not None and request.kind != "forget"
        left, position = {"build": build_s - context.build_s * counts, "run": run_s}, None
        phase = "run" if request.kind == "replay" and not request.build_only else "build"
        self._request_number, self.failure, give_up_at = self._request_number + 1, None, None

        def cancel_if_hung_up() -> None:
            nonlocal give_up_at
            if context.hung_up and give_up_at is None:
                self._child.tell(str(self._request_number))
                give_up_at = time.monotonic() + _ABANDONED_RUN_S
            if give_up_at and phase == "run" and time.monotonic() > max(give_up_at, started + _ABANDONED_RUN_S / 3):
                self.close()
                raise Abandoned

        def watch() -> None:
            self._child.watch(self._most_bytes)
            cancel_if_hung_up()

        channel, started = Channel(self._child.socket, watch), time.monotonic()
        try:
            channel.send(request, descriptor, timeout=build_s)
            while True:
                started = time.monotonic()
                cancel_if_hung_up()
                clock = "run" if phase == "run" else "build"
                response = RESPONSE.validate_json(channel.receive(started + left[clock]))
                left[clock] -= (spent_s := time.monotonic() - started)
                context.build_s += spent_s * (counts and clock == "build")
                if not isinstance(response, Phase):
                    break
                phase, position = response.name, response.position
        except TimeoutError:
            self.close()
            if phase == "run":
                message = f"the kernel had not finished after {run_s:g} s (timeout_s), and was stopped"
                raise _blamed(request, position, Refusal.of("kernel_timeout", message)) from None
            message = f"building had not finished after {build_s:g} s (FENCEPOST_BUILD_TIMEOUT_S), and was stopped"
            raise Refusal.of("build_failed", message) from None
        except OutOfMemory:
            self.close()
            limit = f"the limit max_worker_bytes of {self._most_bytes:,} (FENCEPOST_MAX_WORKER_BYTES)"
            message = f"the {'build' if phase == 'build' else 'run'} took more of the host's memory than {limit}"
            raise _blamed(request, position, Refusal.of("limit_exceeded", f"{message}, and was stopped")) from None
        except (EOFError, OSError, ValidationError):
            cause = self._child.cause_of_death()
            self.failure = "killed" if self._child.was_killed else "crash"
            if phase != "build":
                crash = Refusal.of("kernel_crashed", f"the kernel crashed its worker ({cause})")
                raise _blamed(request, position, crash) from None
            raise Refusal.of("build_failed", f"the compiler crashed its worker ({cause})") from None
        if isinstance(response, RunReport | Refused) and response.build_failed:
            self.failure, self.has_failed_a_build = "build", True
        if isinstance(response, expected):
            return response
        if not isinstance(response, Refused):
            self.close()
            raise Refusal.of("kernel_crashed", "the worker's answer made no sense")
        if response.problems[0].code == "kernel_crashed":
            self.failure = "crash"
        if response.problems[0].code in _FATAL:
            self.close()
        raise (
            GroupTooLarge(response.problems, response.most_items) if response.most_items else Refusal(response.problems)
        )

    def full_disk(self) -> Refusal | None:
        """The refusal to give if a disk that it builds on is full."""
        for setting, folder in self._disks.items():
            if folders.is_full(folder):
                _log.error("The disk of %s is full, so kernels cannot be built", folder)
                message = f"the server's disk is full, so kernels cannot be built: that of {setting}"
                return Refusal.of("not_ready", message)
        return None

    def drop_driver_cache(self) -> None:
        """Deletes the builds that its driver loads. Close it first."""
        _log.warning("A build or a kernel failed, so the driver's cache %s is dropped", self.cache)
        folders.drop(self.cache)

    def close(self) -> None:
        self._child.close()


def _blamed(request: "WorkerRequest", position: int | None, refusal: Refusal) -> Refusal:
    """Attributes a refusal to the node whose kernel was running, if that is known."""
    stages = request.plan.stages if request.kind == "job" and position is not None else ()
    blamed = (
        refusal.problems[0].in_node(each.node, each.loc) for each in stages if position in range(each.start, each.stop)
    )
    return Refusal([next(blamed, refusal.problems[0])])


def prestart_workers(settings: Settings) -> list[Worker]:
    """Starts workers before a device is chosen: one for the system's drivers, and one for each fetched candidate."""
    may_use_fetched = settings.device != "gpu" and pocl.is_fetched(settings.cache_dir)
    environments: list[dict[str, str]] = [{}] * (not may_use_fetched or system.may_have_drivers())
    environments += [pocl.environment(settings.cache_dir)] if may_use_fetched else []
    if intel.is_chosen(settings.device, settings.cache_dir):
        environments.append(intel.environment(settings.cache_dir))
    # A command has one caller, who will check the same kernels again, so its builds may last, apart from any server's.
    cache = _CHECK if settings.confinement == "available" else None
    workers = [Worker(settings, environment, None, for_ops=False, cache=cache) for environment in environments]
    for worker in workers:
        # So that a run that is not contained goes to another, which cannot reach that cache.
        worker.has_served = cache is not None
    return workers
