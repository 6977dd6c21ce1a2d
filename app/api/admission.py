"""Bounds the requests that are running or waiting, and takes their slow work off the event loop."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TypeVar

import anyio
import anyio.to_thread
from fastapi import Request

from app.api import bodies, compression
from app.api.bodies import Body
from app.settings import Limits
from schemas.errors import Refusal

Result = TypeVar("Result")


class Admission:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._threads = anyio.CapacityLimiter(limits.max_requests)
        self._admitted = 0

    async def run(self, work: Callable[[], Result]) -> Result:
        with self._place():
            return await anyio.to_thread.run_sync(work, limiter=self._threads)

    async def with_body(self, request: Request, work: Callable[[Body], Result]) -> Result:
        """For a body of JSON, or a form of JSON and files."""
        with self._place():
            body = await bodies.read(request, self._limits.max_body_bytes)
            return await anyio.to_thread.run_sync(work, body, limiter=self._threads)

    async def with_bytes(self, request: Request, work: Callable[[bytes], Result]) -> Result:
        """For a body of any type, which may be compressed."""
        coding = request.headers.get("content-encoding", "")
        with self._place():
            chunks = [chunk async for chunk in request.stream()]

            def gather() -> bytes:
                body = b"".join(chunks)
                chunks.clear()
                return compression.inflate(body, coding, self._limits)

            return await anyio.to_thread.run_sync(lambda: work(gather()), limiter=self._threads)

    @contextlib.contextmanager
    def _place(self) -> Iterator[None]:
        if self._admitted >= self._limits.max_requests:
            message = f"{self._limits.max_requests} requests are already running or waiting (FENCEPOST_MAX_REQUESTS)"
            raise Refusal.of("overloaded", message)
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1
