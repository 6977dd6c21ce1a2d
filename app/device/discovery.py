"""Finds the devices that really work. Each is tried in a process of its own, since a driver may crash."""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from functools import cache
from typing import get_args

from pydantic import BaseModel, Field

from app.device import pocl
from app.device.confinement.child import require_confinement
from app.device.confinement.policy import Confinement
from app.device.process import PROBES, Worker
from app.device.protocol import Devices, ListDevices, Listing, SelfTest, Working
from app.device.tuned import TuningFile
from app.settings import Settings
from kernels.common import winners
from kernels.plan import DeviceTraits
from schemas.errors import Refusal
from schemas.reply import DeviceType

NO_DEVICE = "none"
_PATIENCE_S = 120


class DeviceFacts(BaseModel, frozen=True):
    id: int
    name: str
    type: DeviceType
    platform: str
    version: str
    usable: bool
    problem: str | None = Field(None, description="Why it is not usable.")
    traits: DeviceTraits | None = None
    extensions: list[str] = []
    confinement: Confinement | None = Field(None, description="As the worker that tested it found it to be.")
    tuned_products: int = Field(0, description="How many winners of `fencepost tune` are in use.")


class DeviceInfo(DeviceFacts, frozen=True):
    """With how a worker reaches the device."""

    index: int = Field(exclude=True)
    environment: dict[str, str] = Field(exclude=True)

    def answers_to(self, selector: str | None) -> bool:
        if selector is None:
            return True
        wanted = selector.lower()
        if wanted in get_args(DeviceType):
            return wanted == self.type
        return wanted == str(self.id) if wanted.isdecimal() else wanted in self.name.lower()

    def tuning_file(self, settings: Settings) -> TuningFile:
        assert self.traits is not None
        return TuningFile(settings.cache_dir, f"{self.name} on {self.platform}", self.version, self.traits)


def _listings(worker: Worker) -> list[Listing]:
    listings = worker.ask(ListDevices(), Devices, _PATIENCE_S, _PATIENCE_S).listings
    return sorted(listings, key=lambda listing: get_args(DeviceType).index(listing.type))


def _untried(listing: Listing, environment: Mapping[str, str], device_id: int) -> DeviceInfo:
    return DeviceInfo(**listing.model_dump(), id=device_id, environment=dict(environment), usable=False)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("fencepost").warning("%s", message)


def _with_winners(settings: Settings, info: DeviceInfo) -> DeviceInfo:
    assert info.traits is not None
    found, warning = info.tuning_file(settings).read()
    if warning:
        _warn_once(warning)
    return info.model_copy(update={"traits": winners.carrying(info.traits, found), "tuned_products": len(found)})


def _tested(info: DeviceInfo, worker: Worker) -> DeviceInfo:
    try:
        working = worker.ask(SelfTest(index=info.index), Working, _PATIENCE_S, _PATIENCE_S)
    except Refusal as refusal:
        return info.model_copy(update={"problem": f"the test kernel failed: {refusal}"})
    if working.confinement and (shortfall := working.confinement.shortfall):
        _warn_once(shortfall)
    found = {"traits": working.traits, "extensions": working.extensions, "confinement": working.confinement}
    return info.model_copy(update={"usable": True, **found})


def _try(settings: Settings, listing: Listing, environment: Mapping[str, str], device_id: int) -> DeviceInfo:
    with contextlib.closing(Worker(settings, environment, None, trusted=True, cache=PROBES)) as worker:
        info = _tested(_untried(listing, environment, device_id), worker)
    return _with_winners(settings, info) if info.usable else info


def survey(settings: Settings, environment: Mapping[str, str], first_id: int = 0) -> list[DeviceInfo]:
    """The devices that a worker sees in `environment`, GPUs first."""
    with contextlib.closing(Worker(settings, environment, None, trusted=False)) as worker:
        try:
            listings = _listings(worker)
        except Refusal as refusal:
            problem = f"the OpenCL drivers could not be listed: {refusal}"
            unknown = {"name": "unknown", "platform": "unknown", "version": "", "index": 0, "environment": {}}
            return [
                DeviceInfo.model_validate(
                    {**unknown, "id": first_id, "type": "other", "usable": False, "problem": problem}
                )
            ]
    return [_try(settings, listing, environment, device_id) for device_id, listing in enumerate(listings, first_id)]


def discover(settings: Settings, may_fetch: bool) -> list[DeviceInfo]:
    """Every device, usable or not. The fetched PoCL is among them only where nothing else will do."""
    # One that only lists the devices shows the same cause as their problem.
    if may_fetch and settings.confinement == "required":
        require_confinement(settings)
    if settings.device == NO_DEVICE:
        return []
    found = survey(settings, {})
    if settings.device == "gpu" or any(d.usable and d.answers_to(settings.device) for d in found):
        return found
    # An id or a name may mean the PoCL that is already here, but a mistyped one must not start a download.
    any_cpu_will_do = settings.device in (None, "cpu")
    if may_fetch and settings.fetch_pocl and any_cpu_will_do and not pocl.is_fetched(settings.cache_dir):
        pocl.fetch(settings.cache_dir)
    if pocl.is_fetched(settings.cache_dir):
        found += survey(settings, pocl.environment(settings.cache_dir), len(found))
    return found


def first_choice(selector: str | None, scouts: Sequence[Worker]) -> tuple[DeviceInfo, Worker] | None:
    """The device that `discover` would put first, and the scout that tested it; the other scouts are closed.

    None if that device fails or there is none, which leaves the search, and the explanation, to `discover`.
    It has no winners, which neither a caller's kernel nor the search for them would use.
    """
    chosen, first_id = None, 0
    with contextlib.suppress(Refusal):
        for scout in scouts:
            listed = [_untried(each, scout.environment, i) for i, each in enumerate(_listings(scout), first_id)]
            if info := next((info for info in listed if info.answers_to(selector)), None):
                info = _tested(info, scout)
                chosen = (info, scout) if info.usable else None
                break
            first_id += len(listed)
    for scout in scouts:
        if chosen is None or scout is not chosen[1]:
            scout.close()
    return chosen


def none_answers(devices: list[DeviceInfo], selector: str | None) -> str:
    """Says that no device will do, and what there is."""
    listed = "; ".join(f"{d.id}: {d.name} ({d.type}{'' if d.usable else f', {d.problem}'})" for d in devices)
    wanted = "no OpenCL device works" if selector is None else f"no usable device matches {selector!r}"
    return f"{wanted}; the devices are {listed}" if devices else wanted
