"""What not every caller may do. The guard settles it for each request, and routes ask."""

from typing import Any, Literal, get_args

from starlette.types import Scope

from app.settings import Settings
from schemas.errors import Refusal

Right = Literal["send kernels", "upload or delete models", "load or unload models"]

_SWITCHES: dict[Right, str] = {"send kernels": "allow_kernels", "upload or delete models": "allow_uploads"}
_DENIALS = "fencepost.denials"


def settle(scope: Scope, settings: Settings, is_admin: bool) -> None:
    denials = (
        {} if is_admin else {each: f"only a key among FENCEPOST_ADMIN_KEYS may {each}" for each in get_args(Right)}
    )
    for right, switch in _SWITCHES.items():
        if not getattr(settings, switch):
            denials[right] = f"no one may {right} here, since {switch} is off (FENCEPOST_{switch.upper()})"
    scope[_DENIALS] = denials


def require(scope: Scope, right: Right) -> None:
    if denial := scope[_DENIALS].get(right):
        raise Refusal.of("forbidden", denial)


def needed(right: Right, when: str = "") -> dict[str, Any]:
    """For a route's part of the OpenAPI document."""
    switch = f" `FENCEPOST_{_SWITCHES[right].upper()}=false` forbids it." if right in _SWITCHES else ""
    return {"x-admin": f"Needs an admin key{when and ' '}{when}, where the server has any.{switch}"}
