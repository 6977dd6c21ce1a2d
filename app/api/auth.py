"""Authentication and authorisation: API keys, the Host and Origin checks, and what each key may do."""

import hashlib
import hmac
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.api.errors import ErrorResponse
from app.settings import Settings, is_loopback
from app.workers.devices import Devices
from schemas.errors import Refusal, enforce_limit

PROBES = ("/v2/health/live", "/v2/health/ready")
CALLER = "fencepost.caller"
_OPEN_PATHS = ("/", "/docs", "/openapi.json", *PROBES)
_OPEN_PREFIX = "/static/"
_KERNELS_PREFIX = "/v1/kernels/"

Permission = Literal["send kernels", "upload or delete models", "load or unload models"]
# The settings that take a permission away from every key.
_SWITCHES: dict[Permission, str] = {"send kernels": "allow_kernels", "upload or delete models": "allow_uploads"}
_ADMINS_ONLY = {each: f"only a key among FENCEPOST_ADMIN_KEYS may {each}" for each in get_args(Permission)}


def is_open(path: str) -> bool:
    return path in _OPEN_PATHS or path.startswith(_OPEN_PREFIX)


@dataclass(frozen=True)
class Caller:
    """Whoever has been let in: their key's label, if they needed one, and each permission that they lack, with why."""

    label: str
    denials: Mapping[Permission, str]

    def require(self, permission: Permission) -> None:
        if denial := self.denials.get(permission):
            raise Refusal.of("forbidden", denial)


def require(scope: Scope, permission: Permission) -> None:
    """Raises `forbidden` unless the request's key has the permission."""
    scope[CALLER].require(permission)


def documented(permission: Permission, when: str = "") -> dict[str, Any]:
    """The OpenAPI extension for a route that needs the permission."""
    switch = f" `FENCEPOST_{_SWITCHES[permission].upper()}=false` forbids it." if permission in _SWITCHES else ""
    return {"x-admin": f"Needs an admin key{when and ' '}{when}, where the server has any.{switch}"}


def denied_to_all(settings: Settings, devices: Devices) -> dict[Permission, str]:
    """The permissions that no key has on this server, each with the reason."""
    allowed = {"send kernels": settings.allow_kernels, "upload or delete models": settings.allow_uploads}
    denials = {
        permission: f"no one may {permission} here, since {switch} is off (FENCEPOST_{switch.upper()})"
        for permission, switch in _SWITCHES.items()
        if not allowed[permission]
    }
    if is_loopback(settings.host) or "confinement" in settings.model_fields_set or "send kernels" in denials:
        return denials
    reports = (device.info.confinement for device in devices.served)
    if gaps := next((report.gaps for report in reports if report and report.missing), None):
        denials["send kernels"] = (
            f"no one may send kernels here, since the server listens beyond loopback and {gaps}; "
            "to accept that a kernel could take over the server, set FENCEPOST_CONFINEMENT=available"
        )
        logging.getLogger("fencepost").warning("%s", denials["send kernels"])
    return denials


def _digests(settings: Settings) -> dict[str, bytes]:
    """Each key's hash, by the label that the log gives it, such as `api:2`. Admin keys come first."""
    return {
        f"{kind}:{place}": hashlib.sha256(key.get_secret_value().encode()).digest()
        for kind, keys in (("admin", settings.admin_keys), ("api", settings.api_keys))
        for place, key in enumerate(keys, start=1)
    }


def _labels_of(key: bytes, digests: dict[str, bytes]) -> list[str]:
    """The labels that match a key. It compares every hash, in constant time, so that timing reveals nothing."""
    digest = hashlib.sha256(key).digest()
    return [label for label, known in digests.items() if hmac.compare_digest(digest, known)]


class Keys:
    """The server's keys. `denied` has the permissions that none of them gives."""

    def __init__(self, settings: Settings, denied: Mapping[Permission, str]) -> None:
        self._digests, self._denied = _digests(settings), denied
        self._denied_to_others = {**_ADMINS_ONLY, **denied} if settings.admin_keys else denied

    def identify(self, authorization: str) -> Caller:
        """The caller who sent this header. Refuses whoever has no valid key at all."""
        if not self._digests:
            return Caller("", self._denied)
        scheme, _, token = authorization.partition(" ")
        key = token.strip().encode("latin-1", errors="replace")
        if scheme.lower() != "bearer" or not (labels := _labels_of(key, self._digests)):
            raise Refusal.of("unauthorized", "this server needs a valid key, sent as `Authorization: Bearer KEY`")
        return Caller(labels[0], self._denied if labels[0].startswith("admin:") else self._denied_to_others)


def _hostname(authority: str) -> str:
    try:
        return "" if set(authority) & set("@/?#") else urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


class AuthMiddleware:
    """ASGI middleware that checks a request's origin and key before its body is read, and then bounds the body."""

    def __init__(self, app: ASGIApp, settings: Settings, keys: Keys) -> None:
        self._app, self._settings, self._keys = app, settings, keys
        self._origins = set(settings.allowed_origins)
        self._hosts = {_hostname(origin.partition("://")[2]) for origin in self._origins} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers, received = Headers(scope=scope), 0
        try:
            self._check_site(headers, scope["scheme"])
            preflight = scope["method"] == "OPTIONS" and {"origin", "access-control-request-method"} <= set(headers)
            path = scope["path"].removeprefix(scope.get("root_path", "").rstrip("/"))
            if not is_open(path) and not preflight:
                scope[CALLER] = self._keys.identify(headers.get("authorization", ""))
                if path.startswith(_KERNELS_PREFIX):
                    require(scope, "send kernels")
            if (length := headers.get("content-length", "")).isdecimal():
                self._check_size(int(length))
        except Refusal as refusal:
            response = ErrorResponse(refusal)
            if headers.get("origin", "").lower() in self._origins:
                # Without these a browser hides the refusal from a page that is allowed to see it.
                response.headers.update({"Access-Control-Allow-Origin": headers["origin"], "Vary": "Origin"})
            await response(scope, receive, send)
            return

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        await self._app(scope, receive_within_limit, send)

    def _check_size(self, size: int) -> None:
        enforce_limit("max_body_bytes", self._settings.max_body_bytes, size, "the body's size in bytes")

    def _check_site(self, headers: Headers, scheme: str) -> None:
        """Refuses a foreign Origin, against cross-site requests, and a foreign Host, against DNS rebinding."""
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        name = _hostname(host)
        if is_loopback(self._settings.host) and not is_loopback(name) and name not in self._hosts:
            advice = "add its origin, as in https://HOST, to FENCEPOST_ALLOWED_ORIGINS"
            message = f"the Host {host!r} is not this machine; if it is a proxy's, {advice}"
            raise Refusal.of("forbidden", message)
        if origin is not None and origin.lower() not in (f"{scheme}://{host}", *self._origins):
            raise Refusal.of("forbidden", f"the Origin {origin!r} is not among FENCEPOST_ALLOWED_ORIGINS")
