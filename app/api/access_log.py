"""The access log: an id and a context for each request, and a log line and metrics when it ends."""

import ipaddress
import logging
import random
import re
import time
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPMethod

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app import logs
from app.api.admission import UNTIL_HANG_UP
from app.api.auth import CALLER, PROBES
from app.api.errors import ERROR_CODE
from app.api.routes.metrics import Metrics
from app.request_context import RequestContext
from app.settings import Settings

HEADER = "X-Request-ID"
_RAW_HEADER = HEADER.lower().encode()
_SANE_ID = re.compile(rb"[\w.:=+/@-]{1,128}")
_METHODS = frozenset(HTTPMethod)
_POLLED = (*PROBES, "/metrics")
_POLLED_METHODS = ("/ServerLive", "/ServerReady", "/Check")
# nginx's status for a client that disconnected.
_HUNG_UP = 499

_log = logging.getLogger("fencepost")


@dataclass
class Exchange:
    """What the log says of a request and its reply. Until there is a reply, its caller counts as having left."""

    method: str
    route: str
    client: str | None = None
    key: str | None = None
    status: int = _HUNG_UP
    code: str | None = "hung_up"


def _route(scope: Scope) -> str:
    """The route's template. The path itself is the caller's text, and is never logged."""
    if template := getattr(scope.get("route"), "path_format", None):
        return str(template)
    return "/static/{path}" if scope["path"].startswith("/static/") else "unmatched"


@lru_cache(maxsize=256)
def _address(client: str) -> str:
    """The client's IP address, without any IPv6 zone. Behind a proxy it comes from a header, and may be any text."""
    try:
        return str(ipaddress.ip_address(client.partition("%")[0]))
    except ValueError:
        return "invalid"


class AccessLog:
    """Gives requests their ids, and records each in the log and the metrics."""

    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._metrics, self._lines, self._secrets = metrics, logs.install(settings), logs.secrets_of(settings)
        self._last_polled: dict[str, int] = {}

    def request_id(self, offered: bytes) -> str:
        if _SANE_ID.fullmatch(offered) and not any(secret in offered.decode() for secret in self._secrets):
            return offered.decode()
        # It is no secret, and a system call would release the GIL.
        return random.randbytes(8).hex()

    def record(self, exchange: Exchange, seconds: float, context: RequestContext) -> None:
        method, route, status = exchange.method, exchange.route, exchange.status
        self._metrics.count(method, route, status, exchange.code, seconds, context)
        if route in _POLLED or route.endswith(_POLLED_METHODS):
            if self._last_polled.get(route, 200) == status:
                return
            self._last_polled[route] = status
        line = {"method": method, "route": route, "status": status, "duration_ms": round(seconds * 1000, 3)}
        known = {
            "client": exchange.client and _address(exchange.client),
            "key": exchange.key,
            "model": context.model,
            "version": context.version,
            "code": exchange.code,
        }
        line |= {name: value for name, value in known.items() if value}
        if context.waited_s:
            line["waited_ms"] = round(context.waited_s * 1000, 3)
        if run := context.run:
            line |= {"verdict": run.verdict, "device": run.device, "kernel_ms": round(run.kernel_ms, 6)}
        self._lines.info("request", **line)


class AccessLogMiddleware:
    """ASGI middleware that records every request. It is outermost, since a 500 needs a request id too."""

    def __init__(self, app: ASGIApp, log: AccessLog, timeout_s: float) -> None:
        self._app, self._log, self._timeout_s = app, log, timeout_s

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started, exchange = (
            time.perf_counter(),
            Exchange(scope["method"] if scope["method"] in _METHODS else "other", ""),
        )
        request_id = self._log.request_id(next((value for name, value in scope["headers"] if name == _RAW_HEADER), b""))

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (_RAW_HEADER, request_id.encode())]
                if not context.hung_up:
                    exchange.status, exchange.code = message["status"], scope.get(ERROR_CODE)
            await send(message)

        async def until_hang_up() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        UNTIL_HANG_UP.set(until_hang_up)
        with RequestContext(request_id, self._timeout_s) as context:
            try:
                await self._app(scope, receive, send_with_id)
            except Exception:
                _log.exception("The request failed")
            finally:
                exchange.route, client, caller = _route(scope), scope.get("client"), scope.get(CALLER)
                exchange.client, exchange.key = client and client[0], caller and caller.label
                self._log.record(exchange, time.perf_counter() - started, context)
