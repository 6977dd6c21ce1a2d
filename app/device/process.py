"""The server's handle on one worker process.

The protocol takes as long to import as a worker takes to start, so it is imported only once there is something
to say, and a command can do both at once.
"""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from pydantic import ValidationError

from app.device import pocl
from app.settings import Settings
from schemas.errors import Refusal

if TYPE_CHECKING:
    from app.device.protocol import Answer, Order

Expected = TypeVar("Expected", bound="Answer")

_log = logging.getLogger("fencepost")
_PACKAGE_ROOT = str(Path(__file__).parents[2])
_FIXED_ENVIRONMENT = {
    "PYOPENCL_NO_CACHE": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # PoCL 7's default method can give a whole group its first work-item's branch after a conditional
    # barrier, which would take a check's verdict from the wrong work-item. PoCL 3 ignores this.
    "POCL_WORK_GROUP_METHOD": "cbs",
}
# After these, a driver's context cannot be trusted to work again.
_FATAL = ("kernel_crashed", "internal_error", "no_device")


class Worker:
    """Starting one does not wait for it: it loads its driver while the server does other things."""

    def __init__(
        self, settings: Settings, environment: Mapping[str, str], device_index: int | None, trusted: bool
    ) -> None:
        """A `trusted` one builds only our own kernels, and never a caller's."""
        ours, theirs = socket.socketpair()
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(("FENCEPOST_", "PYOPENCL_"))}
        path = os.pathsep.join(filter(None, [_PACKAGE_ROOT, inherited.get("PYTHONPATH")]))
        with theirs:
            self._process = subprocess.Popen(
                # -P, since the working directory may well have an `app` of its own.
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "app.device.inside.main",
                    str(theirs.fileno()),
                    str(device_index),
                ],
                pass_fds=[theirs.fileno()],
                # It exits when this pipe closes, so it cannot outlive the server.
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=None if _log.isEnabledFor(logging.DEBUG) else subprocess.DEVNULL,
                env={**inherited, **environment, **_FIXED_ENVIRONMENT, "PYTHONPATH": path},
                start_new_session=True,
            )
        self._socket = ours
        self.settings, self.environment, self.trusted = settings, environment, trusted
        self.has_served = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def ask(
        self,
        order: "Order",
        expected: type[Expected],
        build_s: float,
        run_s: float,
        descriptor: int | None = None,
    ) -> Expected:
        """Raises a Refusal. After a crash or a time-out, the worker is dead."""
        from app.device.protocol import ANSWER, Channel, Phase, Refused

        channel = Channel(self._socket)
        left, phase, position = {"build": build_s, "run": run_s}, "build", None
        try:
            channel.send(order, descriptor, timeout=build_s)
            while True:
                started = time.monotonic()
                clock = "run" if phase == "run" else "build"
                answer = ANSWER.validate_json(channel.receive(started + left[clock]))
                left[clock] -= time.monotonic() - started
                if not isinstance(answer, Phase):
                    break
                phase, position = answer.name, answer.position
        except TimeoutError:
            self.close()
            if phase == "run":
                message = f"the kernel had not finished after {run_s:g} s (timeout_s), and was stopped"
                raise _blamed(order, position, Refusal.of("kernel_timeout", message)) from None
            message = f"the build had not finished after {build_s:g} s (FENCEPOST_BUILD_TIMEOUT_S), and was stopped"
            raise Refusal.of("build_failed", message) from None
        except (EOFError, OSError, ValidationError):
            if phase != "build":
                crash = Refusal.of("kernel_crashed", f"the kernel crashed its worker ({self._cause_of_death()})")
                raise _blamed(order, position, crash) from None
            raise Refusal.of("build_failed", f"the compiler crashed its worker ({self._cause_of_death()})") from None
        if isinstance(answer, expected):
            return answer
        refusal = (
            Refusal(answer.problems)
            if isinstance(answer, Refused)
            else Refusal.of("kernel_crashed", "the worker's answer made no sense")
        )
        if refusal.code in _FATAL:
            self.close()
        raise refusal

    def _cause_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.close()
        status = self._process.returncode or 0
        return f"exit status {status}" if status >= 0 else signal.strsignal(-status) or f"signal {-status}"

    def close(self) -> None:
        if self.alive:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        # A process that is stuck in its driver may take a long time to go, and nothing need wait for it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self._socket.close()
        if self._process.stdin:
            self._process.stdin.close()


def _blamed(order: "Order", position: int | None, refusal: Refusal) -> Refusal:
    """On the node whose kernel was running, if that is known."""
    stages = order.plan.stages if order.kind == "job" and position is not None else ()
    blamed = (
        refusal.problems[0].in_node(each.node, each.loc) for each in stages if position in range(each.start, each.stop)
    )
    return Refusal([next(blamed, refusal.problems[0])])


def scouts(settings: Settings) -> list[Worker]:
    """Workers with no device yet: one that sees the system's drivers, and one for the fetched PoCL if it may serve."""
    may_use_fetched = settings.device != "gpu" and pocl.is_fetched(settings.cache_dir)
    environments = [{}, pocl.environment(settings.cache_dir)] if may_use_fetched else [{}]
    return [Worker(settings, environment, None, trusted=False) for environment in environments]
