"""The gRPC server, which shares the HTTP server's event loop."""

import asyncio
import contextlib
from functools import partial
from typing import Any

import grpc

from app.api import connections
from app.api.front import Front
from app.api.rpc import methods
from app.api.rpc.calls import Call
from app.api.rpc.methods import Method, Probe
from schemas.errors import Refusal

_LARGEST_MESSAGE = 2**31 - 1
_IDLE_MS, _PING_MS = 60_000, 60_000
# Clients may be set to ping often, and gRPC hangs up on those that do.
_SHORTEST_PING_MS = 1000


class GrpcServer(grpc.GenericRpcHandler):  # type: ignore[misc]
    """Listens from its construction, which needs a running event loop, and answers once it is started."""

    def __init__(self, front: Front, host: str, port: int) -> None:
        self._front, self._methods = front, methods.table(front.protocol, front.readiness)
        self._stopping, self._calls = asyncio.Event(), set[asyncio.Task[None]]()
        most_connections = connections.most_connections() // 2
        options = {
            # Or else a second server would share the port, and get half of the calls.
            "grpc.so_reuseport": 0,
            # A message counts in the budget only once it is whole, and parsing takes three times its size.
            "grpc.max_receive_message_length": min(
                front.settings.max_body_bytes, front.budget.capacity // 3, _LARGEST_MESSAGE
            ),
            "grpc.max_allowed_incoming_connections": most_connections,
            "grpc.server_handshake_timeout_ms": connections.HEAD_S * 1000,
            "grpc.max_connection_idle_ms": _IDLE_MS,
            "grpc.keepalive_time_ms": _PING_MS,
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.min_ping_interval_without_data_ms": _SHORTEST_PING_MS,
        }
        self._server = grpc.aio.server(handlers=[self], options=list(options.items()))
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            self.port: int = self._server.add_insecure_port(address)
        except RuntimeError:
            message = f"cannot listen on {address} for gRPC, as it may be in use; choose another with --grpc-port"
            raise Refusal.of("not_ready", message) from None

    def service(self, details: Any) -> Any:
        """The handler of a call, as gRPC asks for it."""
        method = self._methods.get(details.method)
        route = details.method if method else "unmatched"
        return grpc.stream_stream_rpc_method_handler(partial(self._handle, route, method))

    async def _handle(self, route: str, method: Method | Probe | None, _: object, context: Any) -> None:
        call = Call(self._front, route, context, self._stopping)
        self._calls.add(task := asyncio.create_task(call.serve(method)))
        task.add_done_callback(self._forget)
        try:
            await asyncio.shield(task)
        except asyncio.CancelledError:
            call.hung_up.set()
            raise

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._calls.discard(task)
        # One that fails after its caller has gone has no one to tell.
        with contextlib.suppress(asyncio.CancelledError):
            task.exception()

    async def start(self) -> None:
        await self._server.start()

    async def stop(self, grace_s: float) -> None:
        """Ends the streams, and gives callers so long to read their last replies."""
        self._stopping.set()
        await self._server.stop(max(grace_s, 0))
