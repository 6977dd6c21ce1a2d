"""A search's reply as lines of JSON, which tell of its progress while it runs."""

import math
import time
from collections.abc import Awaitable, Callable

import anyio.from_thread
from fastapi.responses import Response
from starlette.types import Receive, Scope, Send

from app.api.body import Body
from app.search.engine import OnProgress
from schemas.errors import Refusal
from schemas.search import NDJSON, Failure, SearchEvent, SearchProgress, SearchReply

_INTERVAL_S = 0.1
# nginx would otherwise hold the lines back until it had a buffer's worth.
_HEADERS = [(b"content-type", NDJSON.encode()), (b"x-accel-buffering", b"no")]


class ProgressResponse(Response):
    """Does the work as it is sent. Nothing is sent before the first line, so an early refusal keeps its status."""

    def __init__(
        self,
        admit: Callable[[Callable[[Body], None]], Awaitable[None]],
        search: Callable[[Body, OnProgress], SearchReply],
    ) -> None:
        """`admit` receives the body, and calls its argument in a thread."""
        super().__init__()
        self._admit, self._search = admit, search
        self._sent_at = -math.inf
        self._unsent: list[Failure] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_line(line: bytes) -> None:
            if not self._has_started:
                await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            await send({"type": "http.response.body", "body": line, "more_body": True})
            self._sent_at = time.monotonic()

        def write(event: SearchEvent) -> None:
            anyio.from_thread.run(send_line, f"{event.model_dump_json(exclude_none=True)}\n".encode())

        def report(progress: SearchProgress) -> None:
            self._unsent = progress.failures or self._unsent
            if time.monotonic() - self._sent_at >= _INTERVAL_S:
                progress.failures, self._unsent = self._unsent, None
                write(SearchEvent(progress=progress))

        def work(body: Body) -> None:
            try:
                write(SearchEvent(reply=self._search(body, report)))
            except Refusal as refusal:
                if not self._has_started:
                    raise
                write(SearchEvent(error=refusal.body()))

        await self._admit(work)
        await send({"type": "http.response.body", "body": b""})

    @property
    def _has_started(self) -> bool:
        return self._sent_at > -math.inf
