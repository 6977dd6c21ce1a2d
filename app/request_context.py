"""The request context, which follows one request from thread to thread in a context variable."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from schemas.errors import Refusal

_CURRENT: ContextVar["RequestContext | None"] = ContextVar("request_context", default=None)


@dataclass(frozen=True)
class Run:
    """A summary of a request's run, for the access log and the metrics."""

    device: int
    verdict: str
    kernel_ms: float
    finding_kinds: tuple[str, ...]


class RequestContext:
    """One request's id, the time that it has used, and its cancellation when the client disconnects."""

    def __init__(self, request_id: str | None = None, patience_s: float | None = None) -> None:
        self.request_id = request_id
        # The longest that it may wait for memory and workers, in all. None is no limit.
        self.patience_s = patience_s
        self.waited_s: float | None = None
        # The time that its builds have taken, which share one limit.
        self.build_s = 0.0
        self.run: Run | None = None
        # The model that it is about, for the access log.
        self.model: str | None = None
        self.version: int | None = None
        self.hung_up = False
        self.at_end: list[Callable[[], object]] = []
        self._listeners: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def __enter__(self) -> "RequestContext":
        """Makes it the current one."""
        self._token = _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _CURRENT.reset(self._token)
        while self.at_end:
            self.at_end.pop()()

    def hang_up(self) -> None:
        with self._lock:
            self.hung_up = True
            while self._listeners:
                self._listeners.pop()()

    @contextlib.contextmanager
    def on_hang_up(self, listener: Callable[[], None]) -> Iterator[None]:
        """Calls `listener` if the client disconnects during the block: once, from any thread. It must not block."""
        with self._lock:
            if self.hung_up:
                listener()
            else:
                self._listeners.append(listener)
        try:
            yield
        finally:
            with self._lock:
                if not self.hung_up:
                    self._listeners.remove(listener)

    def require_caller(self) -> None:
        if self.hung_up:
            raise Refusal.of("not_ready", "the caller has hung up")

    def add_wait(self, seconds: float) -> None:
        self.waited_s = (self.waited_s or 0) + seconds


def current() -> RequestContext:
    """The current context. Outside a request, a new one that has no deadline and is never cancelled."""
    return _CURRENT.get() or RequestContext()


def patient() -> RequestContext:
    """A context with the current request's id that cannot be cancelled, for work that must not be left half done."""
    return RequestContext(current().request_id)
