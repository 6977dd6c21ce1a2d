"""Chooses between the two plans of a shape, and makes the better one in the background.

The general plan runs at once, with every check, on kernels that serve any shape. The specialised one has the tilings
that suit the shape, and no check that a proof removes. Both are checked, so the choice changes only speed and rounding.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from app.models.planning import Planned
from app.request_context import RequestContext
from app.workers.builders import BuildFailed
from app.workers.device import Device
from schemas.cached_plan import CachedPlan
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
# A shape that drops out is queued again when it is next asked for.
_MOST_WAITING = 16
RETRY_S = 30


@dataclass(eq=False)
class _Task:
    owner: object
    device: Device
    general: CachedPlan
    plan: Callable[[], Planned]
    context: RequestContext = field(default_factory=RequestContext)


class Specialiser:
    """Makes specialised plans, one at a time and the latest first, on a thread that ends when there are none."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting = deque[_Task](maxlen=_MOST_WAITING)
        self._current: _Task | None = None
        self._has_thread = False
        self._retry_at = WeakKeyDictionary[CachedPlan, float]()

    def request(self, owner: object, device: Device, general: CachedPlan, plan: Callable[[], Planned]) -> None:
        """Queues the plan that is to take the place of `general`. `plan` makes it, or raises a Refusal."""
        with self._lock:
            known = (each for each in (*self._waiting, self._current) if each)
            if any(each.general is general and each.device is device for each in known):
                return
            if time.monotonic() < self._retry_at.get(general, 0):
                return
            self._waiting.append(_Task(owner, device, general, plan))
            if not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._serve, name="specialiser", daemon=True).start()

    def cancel(self, owner: object) -> None:
        with self._lock:
            self._waiting = deque((each for each in self._waiting if each.owner is not owner), _MOST_WAITING)
            if self._current and self._current.owner is owner:
                self._current.context.hang_up()

    def _serve(self) -> None:
        while device := self._make_next():
            # A model that was released meanwhile has only now lost its last plan.
            device.evict()

    def _make_next(self) -> Device | None:
        with self._lock:
            self._current = task = self._waiting.pop() if self._waiting else None
            if task is None:
                self._has_thread = False
                return None
        try:
            with task.context:
                task.device.plans.prepare(task.plan().cached_plan, "bounds", in_background=True)
        except Exception as error:
            self._retry_at[task.general] = time.monotonic() + RETRY_S
            if not isinstance(error, Refusal | BuildFailed):
                _log.exception("Specialising a model's plan failed")
            elif not (isinstance(error, Refusal) and error.code == "not_ready"):
                _log.warning("A model stays on its general kernels for one shape, and is slower: %s", str(error))
        with self._lock:
            self._current = None
        return task.device


SPECIALISER = Specialiser()
