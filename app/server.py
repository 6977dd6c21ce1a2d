"""The HTTP server: uvicorn, with deadlines for connections and a graceful shutdown, and gRPC beside it."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import socket
import sys
import time
from collections.abc import Iterator
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any, cast

import anyio.to_thread
import uvicorn

from app.api.connections import Connection, raise_descriptor_limit
from app.api.front import Front
from app.main import create_app
from app.settings import Settings
from app.workers.devices import Devices

if TYPE_CHECKING:
    from app.api.rpc.server import GrpcServer

_log = logging.getLogger("fencepost")
# The event loop releases the GIL at each system call, and then waits this long for each thread that computes.
_SWITCH_INTERVAL_S = 0.0005
# In a turn of the loop, libuv accepts one connection from each descriptor. With one, a probe waits out a whole burst.
_ACCEPTS_PER_TURN = 8
# Uvicorn ticks ten times a second.
_TICKS_BETWEEN_DEADLINES = 5
# For the refusals of requests that are given up.
_LAST_REPLY_S = 1


async def _listen_for_grpc(front: Front, port: int) -> "GrpcServer":
    # gRPC reads these as it is imported. It would log in a form of its own, and no worker is forked without an exec.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
    from app.api.rpc.server import GrpcServer

    # gRPC would listen on all of a name's addresses, where HTTP takes the first for IPv4.
    host = front.settings.host
    return GrpcServer(front, host if ":" in host else socket.gethostbyname(host), port)


class HttpServer(uvicorn.Server):
    """A uvicorn server that keeps answering probes while it drains.

    Constructing it takes over SIGTERM and SIGINT, and binds any port for gRPC, or else raises a Refusal.
    """

    def __init__(self, settings: Settings, devices: Devices) -> None:
        app = create_app(settings, devices)
        raise_descriptor_limit()
        protocol: Any = partial(Connection, limits=settings)
        super().__init__(
            uvicorn.Config(
                app,
                http=protocol,
                log_config=None,
                access_log=False,
                ws="none",
                forwarded_allow_ips=list(map(str, settings.trusted_proxies)),
                # By then, all that can be left is a thread whose caller has gone.
                timeout_graceful_shutdown=_LAST_REPLY_S,
            )
        )
        front: Front = app.state.front
        self._admission = front.admission
        self._runner = asyncio.Runner(loop_factory=self.config.get_loop_factory())
        port = settings.grpc_port
        self._grpc = None if port is None else self._runner.run(_listen_for_grpc(front, port))
        self.grpc_port = self._grpc.port if self._grpc else None
        self._settings, self._devices = settings, devices
        self._signalled = False
        self._stop_at: float | None = None
        self._drop_at: float | None = None
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        """Serves, on the event loop to which gRPC is already tied."""
        with self._runner:
            self._runner.run(self.serve(sockets))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Does nothing. Uvicorn's handlers would close the port at once, and exit by the signal."""
        yield

    def _on_signal(self, number: int, _: FrameType | None) -> None:
        if self._signalled:
            # Workers end by themselves when the server is gone.
            os._exit(128 + number)
        self._signalled = True
        self._admission.close()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        sys.setswitchinterval(_SWITCH_INTERVAL_S)
        # The first use imports its back end, which would hold up the event loop.
        await anyio.to_thread.run_sync(int)
        # A full collection stops every thread, and need not visit all that was imported.
        gc.freeze()
        copies = [each.dup() for each in sockets or () for _ in range(_ACCEPTS_PER_TURN - 1)]
        await super().startup(sockets and [*sockets, *copies])
        if self._grpc:
            await self._grpc.start()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._grpc:
            await self._grpc.stop((self._drop_at or 0) - time.monotonic())
        await super().shutdown(sockets)

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_BETWEEN_DEADLINES == 0:
            for connection in self._connections():
                connection.enforce_deadlines()
        return (self._signalled and self._has_finished()) or await super().on_tick(counter)

    def _connections(self) -> list[Connection]:
        return cast("list[Connection]", list(self.server_state.connections))

    def _has_finished(self) -> bool:
        """Advances the shutdown, which waits first for the admitted requests and then for the last replies."""
        now, settings = time.monotonic(), self._settings
        if self._stop_at is None:
            self._stop_at = now + settings.stop_timeout_s
            self._admission.cut_uploads_short()
            _log.info("Finishing %d requests; a second signal ends the server at once", self._admission.admitted)
        if self._admission.admitted and now < self._stop_at:
            return False
        if self._drop_at is None:
            if left := self._admission.admitted:
                _log.warning("Gave up %d requests after %g s (FENCEPOST_STOP_TIMEOUT_S)", left, settings.stop_timeout_s)
            self._devices.close()
            self._drop_at = max(min(now + settings.timeout_s, self._stop_at), now + _LAST_REPLY_S)
        busy = [each for each in self._connections() if each.is_sending or not each.waits_for_caller]
        if busy and now < self._drop_at:
            return False
        for connection in busy:
            connection.drop()
        return True
