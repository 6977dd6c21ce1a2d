"""Serves one gRPC call: its key, slot, memory, deadlines and line in the log, as HTTP's middleware does.

To gRPC every method is a stream both ways, which is the same on the wire. So a caller's key is checked, and its slot
taken, before its message is read; and its memory is held until its reply has been sent.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from urllib.parse import unquote

import anyio.to_thread
import grpc

from app import budget, request_context
from app.api import access_log, errors
from app.api.access_log import Exchange
from app.api.admission import UNTIL_HANG_UP
from app.api.auth import Caller
from app.api.front import Front
from app.api.rpc import methods
from app.api.rpc.methods import Method, Probe, StreamRefusal
from app.request_context import RequestContext
from schemas.errors import Refusal

_log = logging.getLogger("fencepost")
# By the HTTP status of the same refusal. Any other is INVALID_ARGUMENT.
_STATUSES = {
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    404: grpc.StatusCode.NOT_FOUND,
    405: grpc.StatusCode.UNIMPLEMENTED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    500: grpc.StatusCode.INTERNAL,
    503: grpc.StatusCode.UNAVAILABLE,
}
_CODE_KEY = "fencepost-code"
# Clients take 8 KiB of trailers, in which each byte of a message that is not plain ASCII takes three.
_LONGEST_DETAILS = 2400
_UNSERVED = ("not_found", "not_ready", "no_device")
# Ours, and gRPC's.
_SENT_COPIES = 2


def _details(refusal: Refusal) -> str:
    text = f"{refusal.code}: {'; '.join(each.message for each in refusal.problems)}".encode(errors="replace")
    return text[:_LONGEST_DETAILS].decode(errors="ignore") + " ..." * (len(text) > _LONGEST_DETAILS)


def _host(peer: str) -> str:
    """The address in a peer such as `ipv4:127.0.0.1:5000`."""
    return unquote(peer).partition(":")[2].rpartition(":")[0].strip("[]")


@dataclass
class _Request:
    """One request of a call. Its refusal, if any, has been recorded, but not yet sent."""

    exchange: Exchange
    refusal: Refusal | None = None

    def succeed(self) -> None:
        self.exchange.status, self.exchange.code = 200, None

    def refuse(self, refusal: Refusal) -> None:
        self.refusal, self.exchange.status, self.exchange.code = refusal, errors.status_of(refusal.code), refusal.code


class Call:
    """One call of a method. It outlives its handler, which gRPC cancels when the caller hangs up."""

    def __init__(self, front: Front, route: str, context: Any, stopping: asyncio.Event) -> None:
        self._front, self._route, self._context, self._stopping = front, route, context, stopping
        self._settings, self._client = front.settings, _host(context.peer())
        self._metadata = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        self._request_id = self._next_id()
        self._caller: Caller | None = None
        self.hung_up = asyncio.Event()

    def _next_id(self) -> str:
        return self._front.log.request_id(self._metadata.get(access_log.HEADER.lower(), "").encode())

    async def serve(self, method: Method | Probe | None) -> None:
        UNTIL_HANG_UP.set(self.hung_up.wait)
        if isinstance(method, Method) and method.streams:
            refusal = await self._stream(method)
        else:
            refusal = await self._single(method)
        trailers = [(access_log.HEADER.lower(), self._request_id)]
        if refusal:
            self._context.set_code(_STATUSES.get(errors.status_of(refusal.code), grpc.StatusCode.INVALID_ARGUMENT))
            self._context.set_details(_details(refusal))
            trailers.append((_CODE_KEY, refusal.code))
        self._context.set_trailing_metadata(trailers)

    @contextlib.asynccontextmanager
    async def _request(self) -> AsyncIterator[_Request]:
        """The context and the claim of one request. It turns any failure into the request's refusal."""
        request, started = _Request(Exchange("gRPC", self._route, self._client)), time.perf_counter()
        with RequestContext(self._request_id, self._settings.timeout_s) as context, self._front.budget.claim():
            try:
                yield request
            except Exception as error:
                if not isinstance(error, Refusal | MemoryError) and not self.hung_up.is_set():
                    _log.exception("The request failed")
                if not self.hung_up.is_set():
                    request.refuse(errors.as_refusal(error))
            finally:
                request.exchange.key = self._caller.label if self._caller else None
                self._front.log.record(request.exchange, time.perf_counter() - started, context)

    def _identify(self) -> Caller:
        self._caller = self._front.keys.identify(self._metadata.get("authorization", ""))
        return self._caller

    async def _single(self, method: Method | Probe | None) -> Refusal | None:
        async with self._request() as request:
            if isinstance(method, Probe):
                await self._answer(request, partial(self._probe, method), method.no)
                return None
            caller = self._identify()
            if method is None:
                raise Refusal.of("method_not_allowed", "this server has no such method; see its extensions")
            if method.permission:
                caller.require(method.permission)
            await self._answer(request, partial(self._run, method, caller, self._receive), method.unserved)
            return None
        return request.refusal

    async def _answer(self, request: _Request, work: Callable[[], Awaitable[bytes]], no: bytes | None = None) -> None:
        """Sends what `work` gives, or else `no` where that stands for the lack of something that serves."""
        try:
            reply = await work()
        except Refusal as refusal:
            if no is None or refusal.code not in _UNSERVED:
                raise
            await self._send(no)
            request.refuse(refusal)
        else:
            await self._send(reply)
            request.succeed()

    async def _probe(self, probe: Probe) -> bytes:
        probe.check()
        return probe.yes

    async def _run(self, method: Method, caller: Caller, receive: Callable[[], Awaitable[bytes]]) -> bytes:
        if method.needs_slot:
            return await self._front.admission.with_message(receive, lambda message: method.answer(message, caller))
        return await anyio.to_thread.run_sync(method.answer, await self._front.admission.arrival(receive), caller)

    async def _receive(self) -> bytes:
        if (message := await self._context.read()) is grpc.aio.EOF:
            cause = "the call has no whole message: it ended early, or is above the largest that gRPC takes here"
            raise Refusal.of("malformed_request", cause)
        return bytes(message)

    async def _send(self, reply: bytes) -> None:
        if claim := budget.current():
            claim.budget.resize(claim, min(claim.held, _SENT_COPIES * len(reply)))
        request_context.current().require_caller()
        try:
            # It has no deadline, since gRPC would keep the bytes all the same. Pings find a caller that is gone.
            await self._context.write(reply)
        except (grpc.aio.BaseError, grpc.aio.InternalError):
            self.hung_up.set()
            raise

    async def _stream(self, method: Method) -> Refusal | None:
        """Answers requests one after another. Between them it holds no slot, and ends if the server stops."""
        try:
            caller = self._identify()
            while (message := await self._next_message()) is not None:
                await self._in_stream(method, caller, message)
                self._request_id = self._next_id()
        except Refusal as refusal:
            async with self._request() as request:
                request.refuse(refusal)
            return refusal
        return None

    async def _in_stream(self, method: Method, caller: Caller, message: bytes) -> None:
        async with self._request() as request:
            work = partial(self._front.admission.run, partial(method.answer, message, caller))
            await self._answer(request, work)
        if refusal := request.refusal:
            own_id = refusal.request_id if isinstance(refusal, StreamRefusal) else ""
            await self._context.write(methods.stream_error(_details(refusal), own_id))

    async def _next_message(self) -> bytes | None:
        reading, stopping = asyncio.ensure_future(self._context.read()), asyncio.ensure_future(self._stopping.wait())
        done, pending = await asyncio.wait([reading, stopping], return_when=asyncio.FIRST_COMPLETED)
        for each in pending:
            each.cancel()
        if reading not in done:
            raise Refusal.of("not_ready", "the server is shutting down")
        return None if reading.result() is grpc.aio.EOF else bytes(reading.result())
