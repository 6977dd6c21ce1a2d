"""Runs the application under uvicorn, until a signal ends it."""

import contextlib
import gc
import logging
import math
import os
import signal
import socket
import sys
from collections.abc import Iterator
from types import FrameType

import anyio.to_thread
import uvicorn

from app import collector
from app.api.admission import Admission
from app.api.heads import BoundedHeads
from app.api.turnstile import Turnstile
from app.device.pool import Devices
from app.main import create_app
from app.settings import Settings

_log = logging.getLogger("fencepost")
# The event loop gives up the interpreter at each system call, and then waits this long for each thread that computes.
_SWITCH_INTERVAL_S = 0.0005
# In a turn of the loop, libuv accepts one connection from each descriptor. With one, a probe waits out a whole burst.
_ACCEPTS_PER_TURN = 8


class HttpServer(uvicorn.Server):
    """It goes on listening while it finishes, so that the probes can say so. It takes over signals once it is made."""

    def __init__(self, settings: Settings, devices: Devices) -> None:
        app = create_app(settings, devices)
        # The limit is for the last replies, which a client that does not read would hold up for ever.
        patience_s = math.ceil(settings.timeout_s)
        super().__init__(
            uvicorn.Config(
                Turnstile(app),
                http=BoundedHeads,
                log_config=None,
                access_log=False,
                ws="none",
                forwarded_allow_ips=list(map(str, settings.trusted_proxies)),
                timeout_graceful_shutdown=patience_s,
            )
        )
        self._admission: Admission = app.state.admission
        self._devices = devices
        self._signalled = self._announced = False
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn's own would close the port at once, and exit by the signal."""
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
        # A full collection stops every thread, for longer than a probe may take if it must visit all that was imported.
        gc.freeze()
        collector.be_patient()
        copies = [each.dup() for each in sockets or () for _ in range(_ACCEPTS_PER_TURN - 1)]
        await super().startup(sockets and [*sockets, *copies])

    async def on_tick(self, counter: int) -> bool:
        if self._signalled and not self._announced:
            self._announced = True
            _log.info("Finishing %d requests; a second signal ends the server at once", self._admission.admitted)
        if self._signalled and not self._admission.admitted:
            self._devices.close()
            return True
        return await super().on_tick(counter)
