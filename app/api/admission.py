"""Bounds the requests that are running or waiting, and takes their slow work off the event loop."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import TypeVar

import anyio
import anyio.to_thread
from fastapi import Request
from starlette.types import Message, Receive

from app import tickets
from app.api import bodies, compression
from app.api.bodies import Body
from app.settings import Limits
from app.tickets import Ticket
from schemas.errors import Refusal
from schemas.recycling import Content

Result = TypeVar("Result")

# The current request's connection, from which it is heard that the caller has hung up.
RECEIVE: ContextVar[Receive] = ContextVar("receive")
_SLOWEST_BYTES_PER_S = 2**14


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # A caller who hangs up frees a place, but a thread only once its work comes to a point where it can stop.
        self._threads = anyio.CapacityLimiter(2 * limits.max_requests)
        self._present = 0
        self._places: set[Ticket] = set()
        self._open = True

    @property
    def admitted(self) -> int:
        return len(self._places)

    def close(self) -> None:
        """What was admitted goes on."""
        self._open = False

    def require_open(self) -> None:
        if not self._open:
            raise Refusal.of("not_ready", "the server is shutting down")

    async def run(self, work: Callable[[], Result]) -> Result:
        with self._place() as ticket:
            return await self._in_thread(ticket, work)

    async def with_body(self, request: Request, work: Callable[[Body], Result]) -> Result:
        """For a body of JSON, or a form of JSON and files."""
        with self._place() as ticket:
            body = await bodies.read(self._paced(request, ticket))
            return await self._in_thread(ticket, lambda: work(body))

    async def with_bytes(self, request: Request, work: Callable[[Content], Result]) -> Result:
        """For a body of any type, which may be compressed."""
        coding = request.headers.get("content-encoding", "")
        with self._place() as ticket:
            received = await bodies.receive(self._paced(request, ticket))
            return await self._in_thread(
                ticket, lambda: work(compression.inflate(received.take(), coding, self._limits))
            )

    @contextlib.contextmanager
    def _place(self) -> Iterator[Ticket]:
        self.require_open()
        if self.admitted >= self._limits.max_requests or self._present >= self._threads.total_tokens:
            message = f"{self._limits.max_requests} requests are already running or waiting (FENCEPOST_MAX_REQUESTS)"
            raise Refusal.of("overloaded", message)
        self._places.add(ticket := tickets.current())
        self._present += 1
        try:
            yield ticket
        except asyncio.CancelledError:
            # Which is how some servers say that the caller has gone.
            ticket.hang_up()
            raise
        finally:
            self._places.discard(ticket)
            self._present -= 1

    def _paced(self, request: Request, ticket: Ticket) -> Request:
        """Each byte earns time, up to the whole allowance, so that neither a stall nor a trickle lasts."""
        allowed_s = left_s = self._limits.timeout_s

        async def receive() -> Message:
            nonlocal left_s
            started = time.monotonic()
            try:
                async with asyncio.timeout(left_s):
                    message = await request.receive()
            except TimeoutError:
                pace = f"{allowed_s:g} s (FENCEPOST_TIMEOUT_S) behind {_SLOWEST_BYTES_PER_S:,} bytes a second"
                raise Refusal.of("malformed_request", f"the body stalled: it fell {pace}") from None
            earned_s = len(message.get("body", b"")) / _SLOWEST_BYTES_PER_S
            left_s = min(left_s - (time.monotonic() - started) + earned_s, allowed_s)
            if message["type"] == "http.disconnect":
                ticket.hang_up()
            return message

        return Request(request.scope, receive)

    async def _in_thread(self, ticket: Ticket, work: Callable[[], Result]) -> Result:
        watcher = asyncio.create_task(self._watch(ticket))
        try:
            return await anyio.to_thread.run_sync(work, limiter=self._threads)
        finally:
            watcher.cancel()

    async def _watch(self, ticket: Ticket) -> None:
        receive = RECEIVE.get()
        while (await receive())["type"] != "http.disconnect":
            pass
        self._places.discard(ticket)
        ticket.hang_up()
