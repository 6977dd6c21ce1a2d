"""The devices that are served, and the choice among them."""

import threading
from collections.abc import Sequence

from app import request_context
from app.drivers import pocl
from app.request_context import RequestContext
from app.settings import Settings
from app.workers.device import Device, SharedResources
from app.workers.discovery import NO_DEVICE, DeviceInfo, discover, first_choice, load_failures, none_answers
from app.workers.messages import NO_INDEX, Prove, Proved
from app.workers.pool import WorkerPool
from app.workers.process import Worker
from app.workers.supervisor import Supervisor
from schemas.errors import Refusal

_NO_DRIVER = DeviceInfo(
    id=NO_INDEX, name="none", type="other", platform="", version="", usable=False, index=NO_INDEX, environment={}
)


class StaticAnalysis:
    """Workers that prove accesses and load no driver, so that `validate` never waits for a device.

    There is one for built-in kernels and one for callers', each started on first use.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._pools: dict[bool, WorkerPool] = {}

    def prove(self, request: Prove) -> Proved:
        for_ops, limit_s = request.plan.is_builtin, self._settings.build_timeout_s
        with self._lock:
            if for_ops not in self._pools:
                self._pools[for_ops] = WorkerPool("analysis", [Supervisor(_NO_DRIVER, self._settings, for_ops)])
        return self._pools[for_ops].serve(lambda supervisor: supervisor.ask(request, Proved, limit_s, limit_s))

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()


class Devices:
    """The devices that a server or a command runs on, and the load balancer over them. Thread-safe."""

    def __init__(self, settings: Settings, prestarted: Sequence[Worker] = ()) -> None:
        """Discovers the devices. Raises a Refusal if none is usable, unless the settings ask for none.

        A short-lived command passes `prestarted`: only its first choice is then tested, and workers start on demand.
        """
        self._lock, self.static_analysis = threading.Lock(), StaticAnalysis(settings)
        # A request counts as load once its device is chosen, since it is planned before it joins the queue.
        self._chosen: dict[RequestContext, Device] = {}
        if choice := first_choice(settings, prestarted):
            self.found = [choice[0]]
            self.served = [Device(choice[0], settings, start=False)]
            self.served[0].adopt(choice[1])
            self.budget = self.served[0].budget
            return
        self.found = discover(settings, may_fetch=True)
        served = [info for info in self.found if info.usable and info.answers_to(settings.device)]
        if not served and settings.device != NO_DEVICE:
            advice = load_failures(settings) or [pocl.INSTALL_ADVICE] * (settings.device in (None, "cpu"))
            raise Refusal.of("no_device", "; ".join([none_answers(self.found, settings.device), *advice]))
        shared = SharedResources(settings, sum(info.type == served[0].type for info in served))
        self.budget = shared.budget
        self.served = [
            Device(info, settings, info.type == served[0].type and not prestarted, shared) for info in served
        ]

    @property
    def defaults(self) -> list[Device]:
        """The devices over which requests that name none are spread."""
        return self._matching(None)

    def _matching(self, selector: str | None) -> list[Device]:
        """The matching devices of the best type."""
        matching = [device for device in self.served if device.info.answers_to(selector)]
        return [device for device in matching if device.info.type == matching[0].info.type]

    def pick(self, selector: str | None) -> Device:
        """Chooses the least busy matching device. A tie goes to the first, whose caches are the warmest."""
        if not self.served:
            raise Refusal.of("no_device", "this server was started with no device, and only validates")
        if not (matching := self._matching(selector)):
            message = none_answers([device.info for device in self.served], selector)
            raise Refusal.of("no_device", message, ("device",))
        if len(self.served) == 1:
            return matching[0]
        context = request_context.current()
        with self._lock:
            self._chosen.pop(context, None)
            device = min(matching, key=self._load)
            if context.request_id:
                self._chosen[context] = device
                context.at_end.append(lambda: self._chosen.pop(context, None))
        return device

    def _load(self, device: Device) -> tuple[bool, bool, int]:
        expected = list(self._chosen.values()).count(device)
        present = sum(pool.queue.taken + pool.queue.waiting for pool in device.pools)
        return not device.ops.works, not device.kernels.works, max(expected, present)

    def require_working(self) -> None:
        """Raises a Refusal unless a request that names no device can run an op."""
        if not any(device.ops.works for device in self.defaults):
            self.pick(None).ops.require_working()

    def workers_for_ops(self) -> frozenset[object]:
        """An opaque token for each default worker for ops, which changes when that worker is replaced."""
        return frozenset(
            supervisor.cache for device in self.defaults for supervisor in device.ops if not supervisor.problem
        )

    def close(self) -> None:
        self.static_analysis.close()
        for device in self.served:
            device.close()
