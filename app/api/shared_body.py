"""Receives a large inference's body into shared memory, from which a worker uploads its tensors.

Through uvicorn's parser and ASGI a body is copied five times, all on the event loop. So after its first piece the
socket is taken from the parser, and read straight into place.
"""

import asyncio
from collections.abc import Callable
from typing import Protocol

from fastapi import Request
from starlette.datastructures import Headers
from starlette.types import Message

from app import budget
from app.workers.input_memory import INPUT_MEMORY, LEAST_BYTES

# In a request's scope, where the server allows it: a function that has the rest of the body read into a buffer.
READ_INTO = "fencepost.read_into"
# With any of these, the body's bytes are not simply the next so many on the socket, or are not yet the tensors'.
_OBSTACLES = ("content-encoding", "transfer-encoding", "upgrade")


def room_for(headers: Headers) -> memoryview | None:
    """None unless the body is large, has a length, and is sent as it is."""
    length, claim = headers.get("content-length", ""), budget.current()
    if not (claim and length.isdecimal()) or any(name in headers for name in _OBSTACLES):
        return None
    room = INPUT_MEMORY.take(int(length), claim.budget.capacity) if int(length) >= LEAST_BYTES else None
    return None if room is None else room.data


class _Owner(Protocol):
    """The connection whose socket is borrowed."""

    def on_direct_read(self, is_last: bool) -> None: ...
    def connection_lost(self, exc: Exception | None) -> None: ...
    def pause_writing(self) -> None: ...
    def resume_writing(self) -> None: ...


class DirectReader(asyncio.BufferedProtocol):
    """Stands in for a connection's protocol until a buffer is full, even if the request has been refused by then."""

    def __init__(self, owner: _Owner, room: memoryview) -> None:
        self._owner, self._room = owner, room
        self._filled = self._given = 0
        self._is_lost, self._changed = False, asyncio.Event()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._room[self._filled :]

    def buffer_updated(self, nbytes: int) -> None:
        self._filled += nbytes
        self._changed.set()
        self._owner.on_direct_read(is_last=self._filled == len(self._room))

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_lost = True
        self._changed.set()
        self._owner.connection_lost(exc)

    def pause_writing(self) -> None:
        self._owner.pause_writing()

    def resume_writing(self) -> None:
        self._owner.resume_writing()

    async def receive(self) -> Message:
        await self._changed.wait()
        self._changed.clear()
        if self._is_lost:
            return {"type": "http.disconnect"}
        piece, self._given = self._room[self._given : self._filled], self._filled
        return {"type": "http.request", "body": piece, "more_body": self._filled < len(self._room)}


def filling(request: Request, room: memoryview) -> Request:
    """The same request, whose body lands in `room` as it is streamed."""
    filled, reader = 0, None
    read_into: Callable[[memoryview], DirectReader | None] | None = request.scope.get(READ_INTO)

    async def receive() -> Message:
        nonlocal filled, reader
        if reader:
            return await reader.receive()
        piece = (message := await request.receive()).get("body", b"")
        room[filled : (filled := filled + len(piece))] = piece
        if read_into and message.get("more_body") and filled < len(room):
            reader = read_into(room[filled:])
        return message

    return Request(request.scope, receive)
