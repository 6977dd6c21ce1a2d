"""The server's record of the plans and constants that one worker has cached."""

import weakref
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import FIFOCache

from app.workers.messages import Forget
from schemas.cached_plan import CachedPlan
from schemas.diagnostics import Checks
from schemas.plan import Program

# As many as a worker keeps.
_MOST_KERNELS = 256


class KernelKey(NamedTuple):
    """What decides a built-in kernel's build, but for the proofs of a launch."""

    program: Program
    name: str | None
    read_only: frozenset[str]
    checks: Checks
    is_proved: bool


class WorkerCache:
    """What one worker has cached. An entry is evicted once its `CachedPlan` has been garbage-collected."""

    def __init__(self) -> None:
        # By its key, each plan that has been sent, with the keys of its constants.
        self._sent: dict[str, tuple[weakref.ref[CachedPlan], frozenset[str]]] = {}
        # By its key, the levels of checks at which each plan is compiled.
        self._replayable: dict[str, frozenset[Checks]] = {}
        # Those that were loaded ahead of their jobs. One that the worker has dropped since, it loads again by itself.
        self.kernels = FIFOCache[KernelKey, None](_MOST_KERNELS)
        self._of_models: set[str] = set()
        # Any thread may append to it.
        self._collected: list[str] = []
        self._dropped: list[str] = []
        self._may_have_orphans = False
        self._sizes: dict[str, int] = {}
        # The keys of the constants that are on the device.
        self.held: frozenset[str] = frozenset()

    @property
    def has_model(self) -> bool:
        return bool(self._of_models)

    @property
    def nbytes(self) -> int:
        return sum(self._sizes.values())

    def can_replay(self, cached_plan: CachedPlan) -> bool:
        return cached_plan.key in self._replayable

    def is_compiled(self, cached_plan: CachedPlan, checks: Checks) -> bool:
        return checks in self._replayable.get(cached_plan.key, ())

    def add_kernel(self, key: KernelKey) -> None:
        if not key.is_proved:
            self.kernels[key] = None

    def add_constants(self, sizes: Mapping[str, int]) -> None:
        """Records uploaded constants. The next `evict` drops those that no added plan uses."""
        self.held, self._may_have_orphans = self.held.union(sizes), True
        self._sizes |= sizes

    def add_plan(self, cached_plan: CachedPlan) -> None:
        """Records a plan that is about to be sent, which pins its constants."""
        key, collected = cached_plan.key, self._collected
        self._sent[key] = weakref.ref(cached_plan, lambda _: collected.append(key)), cached_plan.residents
        if cached_plan.of_model:
            self._of_models.add(key)

    def mark_replayable(self, cached_plan: CachedPlan, checks: Checks) -> None:
        self._replayable[cached_plan.key] = self._replayable.get(cached_plan.key, frozenset()) | {checks}

    def drop_carried(self, key: str) -> None:
        """Has the next `evict` free a request's tensor. Safe from any thread."""
        self._dropped.append(key)

    def evict(self) -> Forget | None:
        """Drops the entries that nothing can ask for any more, and returns the message that tells the worker."""
        dead = [self._collected.pop() for _ in range(len(self._collected))]
        carried = [self._dropped.pop() for _ in range(len(self._dropped))]
        if not (dead or self._may_have_orphans):
            return Forget(cached_plans=[], residents=[], carried=carried) if carried else None
        self._may_have_orphans = False
        for key in dead:
            del self._sent[key]
            self._replayable.pop(key, None)
        self._of_models.difference_update(dead)
        # A plan that is being prepared pins constants that have not been made yet.
        pinned = frozenset[str]().union(*(constants for _, constants in self._sent.values()))
        before, self.held = self.held, self.held & pinned
        self._sizes = {key: size for key, size in self._sizes.items() if key in self.held}
        residents = sorted(before - self.held)
        return Forget(cached_plans=dead, residents=residents, carried=carried) if dead or residents or carried else None
