"""Limits on HTTP connections: the size of the headers, deadlines for slow clients, and the number that are open."""

import asyncio
import contextlib
import logging
import resource
import time
import weakref
from functools import partial
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.errors import ErrorResponse
from app.api.shared_body import READ_INTO, DirectReader
from app.settings import Limits
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
LONGEST_HEAD = 2**16
HEAD_S = 10
_MOST_CONNECTIONS = 4096
# Half of them are left for workers, shared memory and files.
_DESCRIPTORS = 2 * _MOST_CONNECTIONS


def _descriptors() -> int:
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _DESCRIPTORS if soft == resource.RLIM_INFINITY else min(soft, _DESCRIPTORS)


def most_connections() -> int:
    return _descriptors() // 2


def raise_descriptor_limit() -> None:
    """Raises the soft limit on open files, as far as the hard limit allows."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _DESCRIPTORS)
    if _descriptors() < wanted:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _read_into(connection: "weakref.ref[Connection]", request_number: int, room: memoryview) -> DirectReader | None:
    """The reference is weak since the connection keeps the scope that has this."""
    return alive.read_into(request_number, room) if (alive := connection()) else None


class Connection(HttpToolsProtocol):
    """Uvicorn's HTTP protocol, with limits that apply before any key is seen.

    Uvicorn itself collects a request's head (its line and headers, or a chunked body's trailers) without end.
    The server must call `enforce_deadlines` often. A body that the application reads is timed by `Admission`.
    """

    def __init__(self, *arguments: Any, limits: Limits, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._limits = limits
        self._in_body = False
        self._head_bytes = self._unsent = self._request_number = 0
        # When the caller last did its part, or it became the caller's turn.
        self._progress_at = self._head_at = time.monotonic()
        self._reply_at: float | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > (most := most_connections()):
            waiting = (each for each in cast("set[Connection]", self.connections) if each.waits_for_caller)
            oldest = min(waiting, key=lambda each: each._progress_at)
            oldest.drop(Refusal.of("overloaded", f"the server has {most:,} connections, and this one was the idlest"))

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > LONGEST_HEAD and not self.transport.is_closing():
            message = f"the request's line and headers have more than {LONGEST_HEAD:,} bytes"
            self._refuse(Refusal.of("limit_exceeded", message))
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._in_body, self._head_at, self._reply_at = True, time.monotonic(), None
        self._request_number += 1
        cast("dict[str, Any]", self.scope)[READ_INTO] = partial(_read_into, weakref.ref(self), self._request_number)
        super().on_headers_complete()

    def read_into(self, request_number: int, room: memoryview) -> DirectReader | None:
        """Has the rest of a request's body read into `room`, which is of just that size, unless any is buffered."""
        if request_number != self._request_number or not self._in_body or self.cycle.body:
            return None
        if self.transport.is_closing():
            return None
        self.transport.set_protocol(reader := DirectReader(self, room))
        self.flow.resume_reading()
        return reader

    def on_direct_read(self, is_last: bool) -> None:
        self._progress_at = time.monotonic()
        self._unset_keepalive_if_required()
        if is_last:
            self.transport.set_protocol(self)
            # The old one still awaits the body.
            self.parser = type(self.parser)(self)
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
            self.on_message_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes, self._progress_at = 0, time.monotonic()
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes, self._in_body, self._progress_at = 0, False, time.monotonic()
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._progress_at = time.monotonic()
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._progress_at = time.monotonic()
        super().pause_writing()

    @property
    def is_sending(self) -> bool:
        return self.transport.get_write_buffer_size() > 0

    @property
    def waits_for_caller(self) -> bool:
        return self.is_sending or self.cycle is None or self.cycle.response_complete

    def enforce_deadlines(self) -> None:
        now, limits = time.monotonic(), self._limits
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        if self._unsent != before:
            self._progress_at = now
        stalled_s = now - self._progress_at
        if self._unsent:
            self._reply_at = self._reply_at or now
            if stalled_s > limits.timeout_s or now - self._reply_at > limits.transfer_timeout_s:
                _log.info("Closed a connection whose reply was not read in time")
                self.drop()
        elif not self.waits_for_caller:
            return
        elif self._in_body:
            # The rest of a refused body is read and discarded, since most clients read no reply before they have sent.
            if stalled_s > limits.timeout_s or now - self._head_at > limits.transfer_timeout_s:
                self.drop()
        elif stalled_s > (allowed_s := min(HEAD_S, limits.transfer_timeout_s)):
            self.drop(Refusal.of("malformed_request", f"the request's line and headers took over {allowed_s:g} s"))

    def drop(self, refusal: Refusal | None = None) -> None:
        """Closes it at once. The refusal is sent only to a caller who is in the middle of a head."""
        if refusal and self._head_bytes and not (self._in_body or self.is_sending or self.transport.is_closing()):
            self._refuse(refusal)
        if self.is_sending:
            self.transport.abort()
        else:
            self.transport.close()
        self.connections.discard(self)

    def _refuse(self, refusal: Refusal) -> None:
        """Answers a request that has not reached the application."""
        response = ErrorResponse(refusal)
        headers = b"".join(b"%b: %b\r\n" % each for each in response.raw_headers)
        self.transport.write(
            b"%b%bconnection: close\r\n\r\n%b" % (STATUS_LINE[response.status_code], headers, bytes(response.body))
        )
