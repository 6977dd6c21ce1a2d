"""Admission control: bounds the requests that run or wait, and moves their work off the event loop."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import anyio
import anyio.to_thread
from fastapi import Request
from starlette.types import Message

from app import budget, request_context
from app.api import shared_body
from app.api.body import Body
from app.request_context import RequestContext
from app.settings import Limits
from schemas.base import Content
from schemas.errors import Refusal

Result = TypeVar("Result")

# Returns once the current request's caller has disconnected.
UNTIL_HANG_UP: ContextVar[Callable[[], Awaitable[object]]] = ContextVar("until_hang_up")
_SLOWEST_BYTES_PER_S = 2**14
# Once the server is told to stop, a body that is still arriving has this long.
_LAST_BODY_S = 10


class Admission:
    """Gives each request one of `max_requests` slots, receives its body, and runs its work in a thread."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # A client that disconnects frees its slot at once, but its thread only when the work can be cancelled.
        self._threads = anyio.CapacityLimiter(2 * limits.max_requests)
        self._in_flight = 0
        self._slots: set[RequestContext] = set()
        self._open = True
        self._receiving: set[asyncio.Timeout] = set()
        self._bodies_end_at = math.inf

    @property
    def admitted(self) -> int:
        return len(self._slots)

    def close(self) -> None:
        """Refuses new requests. Those already admitted go on."""
        self._open = False

    def cut_uploads_short(self) -> None:
        """Gives the bodies that are still arriving a last deadline, at shutdown. Call it on the event loop."""
        self._bodies_end_at = asyncio.get_running_loop().time() + _LAST_BODY_S
        for timeout in self._receiving:
            if not timeout.expired():
                timeout.reschedule(min(timeout.when() or math.inf, self._bodies_end_at))

    def require_open(self) -> None:
        if not self._open:
            raise Refusal.of("not_ready", "the server is shutting down")

    async def run(self, work: Callable[[], Result]) -> Result:
        with self._slot() as context:
            return await self._in_thread(context, work)

    async def with_body(self, request: Request, work: Callable[[Body], Result]) -> Result:
        """Runs `work` on a body of JSON, or a form of JSON and files."""
        with self._slot() as context:
            paced = self._paced(request, context)
            if (coding := request.headers.get("content-encoding", "identity")) != "identity":
                message = f"Content-Encoding {coding} is not supported; send the body as it is"
                raise Refusal.of("malformed_request", message)
            body = await Body.receive(paced)
            return await self._in_thread(context, lambda: work(body))

    async def with_bytes(self, request: Request, work: Callable[[Content], Result]) -> Result:
        """Runs `work` on a body of any type, which may have been sent compressed."""
        return await self.with_unread(request, lambda body: work(body.inflate(self._limits)))

    async def with_tensors(self, request: Request, work: Callable[[Content], Result]) -> Result:
        """As `with_bytes`, but a large body goes where a worker can read it, and `work` must not keep it."""
        if (room := shared_body.room_for(request.headers)) is None:
            return await self.with_bytes(request, work)
        with self._slot() as context:
            received = 0
            async for piece in self._paced(shared_body.filling(request, room), context).stream():
                received += len(piece)
            return await self._in_thread(context, lambda: work(room[:received].toreadonly()))

    async def with_unread(self, request: Request, work: Callable[[Body], Result]) -> Result:
        with self._slot() as context:
            body = await Body.receive(self._paced(request, context))
            return await self._in_thread(context, lambda: work(body))

    async def with_message(self, receive: Callable[[], Awaitable[bytes]], work: Callable[[bytes], Result]) -> Result:
        """Runs `work` on a message that is seen only once it has all arrived."""
        with self._slot() as context:
            message = await self.arrival(receive)
            return await self._in_thread(context, lambda: work(message))

    async def arrival(self, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        try:
            return await self._until(asyncio.get_running_loop().time() + self._limits.transfer_timeout_s, receive)
        except TimeoutError:
            raise self._too_slow(stalled=False) from None

    async def _until(self, deadline: float, receive: Callable[[], Awaitable[Result]]) -> Result:
        """Raises TimeoutError at the deadline, or a Refusal if the server's shutdown cuts the wait short."""
        try:
            async with asyncio.timeout_at(min(deadline, self._bodies_end_at)) as timeout:
                self._receiving.add(timeout)
                return await receive()
        except TimeoutError:
            self.require_open()
            raise
        finally:
            self._receiving.discard(timeout)

    @contextlib.contextmanager
    def _slot(self) -> Iterator[RequestContext]:
        self.require_open()
        if self.admitted >= self._limits.max_requests or self._in_flight >= self._threads.total_tokens:
            message = f"{self._limits.max_requests} requests are already running or waiting (FENCEPOST_MAX_REQUESTS)"
            raise Refusal.of("overloaded", message)
        self._slots.add(context := request_context.current())
        self._in_flight += 1
        try:
            yield context
        except asyncio.CancelledError:
            # Which is how some servers say that the caller has gone.
            context.hang_up()
            raise
        finally:
            self._slots.discard(context)
            self._in_flight -= 1

    def _paced(self, request: Request, context: RequestContext) -> Request:
        """Holds the body's bytes in the budget as they come, and refuses one that comes too slowly or for too long."""
        limits, now = self._limits, asyncio.get_running_loop().time
        behind_at, end_at = now() + limits.timeout_s, now() + limits.transfer_timeout_s
        if (length := request.headers.get("content-length", "")).isdecimal():
            budget.require(int(length), "the body")

        async def receive() -> Message:
            nonlocal behind_at
            try:
                message = await self._until(min(behind_at, end_at), request.receive)
            except TimeoutError:
                raise self._too_slow(stalled=behind_at < end_at) from None
            if message["type"] == "http.disconnect":
                context.hang_up()
            size, claim = len(message.get("body", b"")), budget.current()
            left_s = min(behind_at - now() + size / _SLOWEST_BYTES_PER_S, limits.timeout_s)
            if claim and size and not claim.budget.try_take(claim, size):
                await anyio.to_thread.run_sync(budget.hold, size, "the rest of the body", limiter=self._threads)
            behind_at = now() + left_s
            return message

        return Request(request.scope, receive)

    def _too_slow(self, stalled: bool) -> Refusal:
        limits = self._limits
        if stalled:
            pace = f"{limits.timeout_s:g} s (FENCEPOST_TIMEOUT_S) behind {_SLOWEST_BYTES_PER_S:,} bytes a second"
            return Refusal.of("malformed_request", f"the body stalled: it fell {pace}")
        limit = f"{limits.transfer_timeout_s:g} s (FENCEPOST_TRANSFER_TIMEOUT_S)"
        return Refusal.of("malformed_request", f"the body had not all arrived after {limit}")

    async def _in_thread(self, context: RequestContext, work: Callable[[], Result]) -> Result:
        listener = asyncio.create_task(self._await_disconnect(context))
        try:
            return await anyio.to_thread.run_sync(work, limiter=self._threads)
        finally:
            listener.cancel()

    async def _await_disconnect(self, context: RequestContext) -> None:
        await UNTIL_HANG_UP.get()()
        self._slots.discard(context)
        context.hang_up()
