"""Workers that read kernels and load no driver, so that `validate` neither touches a device nor waits for one."""

import threading

from app.device.discovery import DeviceInfo
from app.device.lane import Lane
from app.device.protocol import NO_INDEX, Prove, Proved
from app.device.seat import Seat
from app.settings import Settings

_NOWHERE = DeviceInfo(
    id=NO_INDEX, name="none", type="other", platform="", version="", usable=False, index=NO_INDEX, environment={}
)


class Analysts:
    """One for our own kernels and one for callers', each started when it is first asked."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._lock = settings, threading.Lock()
        self._lanes: dict[bool, Lane] = {}

    def prove(self, order: Prove) -> Proved:
        trusted, limit_s = order.plan.trusted, self._settings.build_timeout_s
        with self._lock:
            if trusted not in self._lanes:
                self._lanes[trusted] = Lane("analysis", [Seat(_NOWHERE, self._settings, trusted, ())])
        return self._lanes[trusted].serve(lambda seat: seat.ask(order, Proved, limit_s, limit_s))

    def close(self) -> None:
        for lane in list(self._lanes.values()):
            lane.close()
