"""Exception handlers, which turn every failure into the one error body and its HTTP status."""

import re

from fastapi import FastAPI, Request
from fastapi.responses import Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from kernels.registry import OPS
from schemas.base import suggestion
from schemas.errors import Code, Refusal

ERROR_CODE = "fencepost.error_code"
_OP_PATH = re.compile(r"/v1/ops/([^/]+)(?:/validate)?")
_STATUSES: dict[Code, int] = {
    "malformed_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "already_exists": 412,
    "limit_exceeded": 413,
    "internal_error": 500,
    "overloaded": 503,
    "not_ready": 503,
    "no_device": 503,
}
_HEADERS: dict[Code, dict[str, str]] = {
    "unauthorized": {"WWW-Authenticate": "Bearer"},
    "overloaded": {"Retry-After": "1"},
    "not_ready": {"Retry-After": "1"},
}


def status_of(code: Code) -> int:
    return _STATUSES.get(code, 422)


class ErrorResponse(Response):
    """A refusal as an HTTP response. Sending it leaves its code in the ASGI scope, for the access log."""

    def __init__(self, refusal: Refusal) -> None:
        self._code = code = refusal.code
        body = refusal.body().model_dump_json(exclude_none=True)
        super().__init__(body, status_of(code), _HEADERS.get(code), "application/json")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope[ERROR_CODE] = self._code
        await super().__call__(scope, receive, send)


def _not_found(path: str) -> str:
    if (op := _OP_PATH.fullmatch(path)) and op[1] not in OPS:
        return f"there is no op named {op[1]!r}; {suggestion(op[1], OPS)}"
    return f"there is no route {path}; /docs lists them"


def as_refusal(error: Exception, path: str = "") -> Refusal:
    match error:
        case Refusal():
            return error
        case ClientDisconnect():
            return Refusal.of("malformed_request", "the connection closed before the body ended")
        case MemoryError():
            return Refusal.of("limit_exceeded", "the server ran out of memory; lower FENCEPOST_MAX_MEMORY_BYTES")
        case HTTPException(status_code=404):
            return Refusal.of("not_found", _not_found(path))
        case HTTPException():
            return Refusal.of("malformed_request", error.detail)
    return Refusal.of("internal_error", "the server failed; its log has the cause")


async def _handle(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if not isinstance(error, HTTPException) or error.status_code != 405:
        return ErrorResponse(as_refusal(error, path))
    # Starlette names the methods of only the first route with this path.
    allowed = "GET, PUT, DELETE" if path.startswith("/v1/models/") else (error.headers or {}).get("Allow", "GET")
    response = ErrorResponse(Refusal.of("method_not_allowed", f"{path} takes {allowed}, not {request.method}"))
    response.headers["Allow"] = allowed
    return response


def install(app: FastAPI) -> None:
    for kind in (Refusal, HTTPException, ClientDisconnect, MemoryError, Exception):
        app.add_exception_handler(kind, _handle)
