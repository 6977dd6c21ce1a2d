"""The memory budget, which all requests and models share, in the server and its workers.

Code that is about to allocate in proportion to a request calls `hold` first. What it holds goes to the current
request's `Claim`, and is given back when the reply has been sent. What outlives a request is declared with
`Budget.keep`.
"""

import contextlib
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from app import request_context
from app.settings import Limits
from schemas.errors import Loc, Refusal

# What the processes take before any request, with their compilers loaded.
_SERVER_BYTES, WORKER_BYTES = 2**28, 3 * 2**27
# The rest is for caches, builds, and what the C library does not give back.
_SHARE, _LEAST_SHARE = 2 / 3, 1 / 8
# Large requests leave this much of the budget free, for those that each hold at most the second share of it.
_RESERVED_SHARE, _SMALL_SHARE = 1 / 16, 1 / 128
# Nothing wakes a waiter when its caller hangs up, or a model is freed.
_POLL_S = 0.1
_SETTING = "FENCEPOST_MAX_MEMORY_BYTES"

_CURRENT: ContextVar["Claim | None"] = ContextVar("claim", default=None)


@dataclass(eq=False)
class Claim:
    """The bytes that one request holds of a budget."""

    budget: "Budget"
    held: int = 0
    # A thread may outlive a request that was cancelled, and nothing would give back what it then took.
    ended: bool = False


class Budget:
    """A thread-safe counting semaphore of bytes: a request waits here for the memory that it needs.

    A request that fits goes ahead of earlier ones that do not, so that a large one holds up no one.
    """

    def __init__(self, limits: Limits, workers: int) -> None:
        self._total = total = limits.max_memory_bytes
        self.capacity = int(max(total * _SHARE - _SERVER_BYTES - workers * WORKER_BYTES, total * _LEAST_SHARE))
        # A request that waits has one of the server's slots, and those that fit need some too.
        self._most_waiting = max(limits.max_requests // 2, 1)
        self._changed = threading.Condition()
        self._kept = WeakKeyDictionary[object, int]()
        # The bytes that each waits for, in order of arrival.
        self._waiting: dict[Claim, int] = {}
        self.held = 0

    @property
    def kept(self) -> int:
        with self._changed:
            return sum(self._kept.values())

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def keep(self, owner: object, nbytes: int) -> None:
        """Counts so many bytes for `owner`, in place of any before, until it is freed. `hold` them first."""
        with self._changed:
            if nbytes:
                self._kept[owner] = nbytes
            else:
                self._kept.pop(owner, None)

    @contextlib.contextmanager
    def claim(self) -> Iterator[Claim]:
        """Opens a claim, whose bytes are given back at the end of the block. A nested one adds to the outer."""
        claim = (outer := _CURRENT.get()) or Claim(self)
        before, token = claim.held, _CURRENT.set(claim)
        try:
            yield claim
        finally:
            _CURRENT.reset(token)
            with claim.budget._changed:
                claim.budget.resize(claim, min(before, claim.held))
                claim.ended |= outer is None

    def resize(self, claim: Claim, nbytes: int) -> None:
        """Sets what a claim holds. It never waits or refuses, so it is for memory that is already in use."""
        with self._changed:
            if not claim.ended:
                self.held, claim.held = self.held + nbytes - claim.held, nbytes
            if self._waiting:
                self._changed.notify_all()

    def require(self, nbytes: int, what: str, loc: Loc = ()) -> None:
        """Raises `limit_exceeded` if one request could not hold so much even alone."""
        with self._changed:
            if nbytes > (room := self._room(nbytes)):
                models = f", beside the {kept:,} that models hold" if (kept := self.kept) else ""
                message = (
                    f"{what} would bring the request's memory to {nbytes:,} bytes, but the limit max_memory_bytes of "
                    f"{self._total:,} ({_SETTING}) leaves it {max(room, 0):,}{models}"
                )
                raise Refusal.of("limit_exceeded", message, loc)

    def try_take(self, claim: Claim, nbytes: int) -> bool:
        """Adds to a claim if the bytes fit now. Never waits."""
        with self._changed:
            if fits := self._fits(claim, nbytes):
                self.resize(claim, claim.held + nbytes)
            return fits

    def take(self, claim: Claim, nbytes: int, what: str, loc: Loc = ()) -> None:
        """Adds to a claim, waiting as long as the request may. Raises `limit_exceeded` or `overloaded`."""
        if not nbytes or self.try_take(claim, nbytes):
            return
        context, started = request_context.current(), time.monotonic()
        with self._changed:
            self.require(claim.held + nbytes, what, loc)
            if self.waiting >= self._most_waiting and context.patience_s is not None:
                raise self._overloaded(nbytes, what, f"{self.waiting} requests are already waiting for theirs")
            self._waiting[claim] = nbytes
            try:
                while self._next() is not claim:
                    context.require_caller()
                    self.require(claim.held + nbytes, what, loc)
                    if self._deadlock_victim() is claim:
                        raise self._overloaded(nbytes, what, "earlier requests are waiting for what this one holds")
                    waited_s = (context.waited_s or 0) + time.monotonic() - started
                    if context.patience_s is not None and waited_s >= context.patience_s:
                        cause = f"they did not come free in {context.patience_s:g} s (FENCEPOST_TIMEOUT_S)"
                        raise self._overloaded(nbytes, what, cause)
                    self._changed.wait(_POLL_S)
                self.resize(claim, claim.held + nbytes)
            finally:
                del self._waiting[claim]
                context.add_wait(time.monotonic() - started)

    def _room(self, nbytes: int) -> int:
        """What all requests together may hold, as seen by one that would hold so many bytes."""
        reserved = 0 if nbytes <= self.capacity * _SMALL_SHARE else int(self.capacity * _RESERVED_SHARE)
        return self.capacity - reserved - self.kept

    def _fits(self, claim: Claim, nbytes: int) -> bool:
        return self.held + nbytes <= self._room(claim.held + nbytes)

    def _next(self) -> Claim | None:
        return next((claim for claim, nbytes in self._waiting.items() if self._fits(claim, nbytes)), None)

    def _deadlock_victim(self) -> Claim | None:
        """The claim to refuse, the newest, if the waiters are deadlocked on the memory that they already hold."""
        stuck = sum(claim.held for claim in self._waiting)
        if any(stuck + nbytes <= self._room(claim.held + nbytes) for claim, nbytes in self._waiting.items()):
            return None
        return next((claim for claim in reversed(self._waiting) if claim.held), None)

    def _overloaded(self, nbytes: int, what: str, cause: str) -> Refusal:
        return Refusal.of("overloaded", f"{what} needs {nbytes:,} bytes of memory ({_SETTING}), and {cause}")


def current() -> Claim | None:
    return _CURRENT.get()


def hold(nbytes: int, what: str, loc: Loc = ()) -> None:
    """Adds to the current claim, if there is one. It may wait, so never call it on the event loop or with a worker.

    `what` is the subject of a refusal's sentence, such as "the inflated body".
    """
    if claim := _CURRENT.get():
        claim.budget.take(claim, nbytes, what, loc)


@contextlib.contextmanager
def borrow(nbytes: int, what: str) -> Iterator[None]:
    """Like `hold`, but only for the length of the block."""
    with claim.budget.claim() if (claim := _CURRENT.get()) else contextlib.nullcontext():
        hold(nbytes, what)
        yield


def require(nbytes: int, what: str, loc: Loc = ()) -> None:
    """Raises `limit_exceeded` if the current claim could never grow by so much."""
    if claim := _CURRENT.get():
        claim.budget.require(claim.held + nbytes, what, loc)
