"""Finds the devices that really work. Each is tried in a process of its own, since a driver may crash."""

import contextlib
import logging
import tempfile
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, Field

from app.drivers import intel, pocl
from app.sandbox import folders
from app.sandbox.child import require_confinement
from app.sandbox.policy import Confinement
from app.settings import Settings
from app.workers.messages import DeviceList, ListDevices, Listing, SelfTest, Working
from app.workers.process import PROBES, Worker
from app.workers.trust import DriverVerifier, Trust
from app.workers.tuned import TuningFile
from kernels.common import winners
from schemas.diagnostics import Checks, NotChecked
from schemas.errors import Refusal
from schemas.plan import DeviceTraits
from schemas.reply import DeviceType

NO_DEVICE = "none"
_TIMEOUT_S = 120


# What `/v1/devices` shows of a device. A docstring would appear in /openapi.json.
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
    trust: Trust | None = Field(None, description="What came of planted faults, if they have been run on it.")


class DeviceInfo(DeviceFacts, frozen=True):
    """A discovered device, with the index and the environment by which a worker opens it."""

    index: int = Field(exclude=True)
    environment: dict[str, str] = Field(exclude=True)

    def answers_to(self, selector: str | None) -> bool:
        if selector is None:
            return True
        wanted = selector.lower()
        if wanted in get_args(DeviceType):
            return wanted == self.type
        if wanted.isdecimal():
            return wanted == str(self.id)
        return wanted in self.name.lower() or wanted in self.platform.lower()

    def verified(self, settings: Settings, afresh: bool = False) -> "DeviceInfo":
        """A copy with `trust` set. Unless `afresh`, planted faults run only once, and only on an untested driver."""
        if not self.usable:
            return self
        verifier = DriverVerifier(settings, self.environment, Listing.model_validate(self, from_attributes=True))
        return self.model_copy(update={"trust": verifier.run() if afresh else verifier.recall_or_run()})

    def tuning_file(self, settings: Settings) -> TuningFile:
        assert self.traits is not None
        return TuningFile(settings.cache_dir, f"{self.name} on {self.platform}", self.version, self.traits)


def _listings(worker: Worker) -> list[Listing]:
    found = worker.ask(ListDevices(), DeviceList, _TIMEOUT_S, _TIMEOUT_S)
    for failure in found.load_failures:
        _warn_once(failure[0].upper() + failure[1:])
    return sorted(found.listings, key=lambda listing: get_args(DeviceType).index(listing.type))


def _untried(listing: Listing, environment: Mapping[str, str], device_id: int) -> DeviceInfo:
    needs_threads = (listing.platform, listing.type) == (pocl.PLATFORM, "cpu")
    environment = {**environment, **({} if needs_threads else pocl.ONE_THREAD)}
    return DeviceInfo(**listing.model_dump(), id=device_id, environment=environment, usable=False)


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("fencepost").warning("%s", message)


def _with_tuning(settings: Settings, info: DeviceInfo) -> DeviceInfo:
    assert info.traits is not None
    found, warning = info.tuning_file(settings).read()
    if warning:
        _warn_once(warning)
    return info.model_copy(update={"traits": winners.carrying(info.traits, found), "tuned_products": len(found)})


def _tested(info: DeviceInfo, worker: Worker) -> DeviceInfo:
    try:
        working = worker.ask(SelfTest(index=info.index), Working, _TIMEOUT_S, _TIMEOUT_S)
    except Refusal as refusal:
        return info.model_copy(update={"problem": f"the test kernel failed: {refusal}"})
    if working.confinement and (shortfall := working.confinement.shortfall):
        _warn_once(shortfall)
    found = {"traits": working.traits, "extensions": working.extensions, "confinement": working.confinement}
    return info.model_copy(update={"usable": True, **found})


def _tested_alone(settings: Settings, info: DeviceInfo) -> DeviceInfo:
    with contextlib.closing(Worker(settings, info.environment, None, for_ops=True, cache=PROBES)) as worker:
        return _tested(info, worker)


def _tested_again(settings: Settings, untried: DeviceInfo, failed: DeviceInfo) -> DeviceInfo:
    """Retests a failed device with an empty driver cache, and drops the real cache only if that helps.

    A device that never works must not cost the others their cache at every start.
    """
    probes = folders.caches(settings.cache_dir) / PROBES
    for setting, folder in (("FENCEPOST_CACHE_DIR", probes), ("TMPDIR", Path(tempfile.gettempdir()))):
        if folders.is_full(folder):
            return failed.model_copy(update={"problem": f"the disk of {folder} ({setting}) is full"})
    with tempfile.TemporaryDirectory() as empty:
        if not _tested_alone(settings.model_copy(update={"cache_dir": Path(empty)}), untried).usable:
            return failed
    logging.getLogger("fencepost").warning("The driver's cache %s is damaged, and is dropped", probes)
    folders.drop(probes)
    return _tested_alone(settings, untried)


def _try(settings: Settings, listing: Listing, environment: Mapping[str, str], device_id: int) -> DeviceInfo:
    untried = _untried(listing, environment, device_id)
    if not (info := _tested_alone(settings, untried)).usable:
        info = _tested_again(settings, untried, info)
    return _with_tuning(settings, info) if info.usable else info


def list_and_test(settings: Settings, environment: Mapping[str, str], first_id: int = 0) -> list[DeviceInfo]:
    """The devices that a worker sees in `environment`, GPUs first."""
    with contextlib.closing(Worker(settings, environment, None, for_ops=False)) as worker:
        try:
            listings = _listings(worker)
        except Refusal as refusal:
            unknown = Listing(index=0, name="unknown", type="other", platform="unknown", version="")
            problem = f"the OpenCL drivers could not be listed: {refusal}"
            return [_untried(unknown, {}, first_id).model_copy(update={"problem": problem})]
    return [_try(settings, listing, environment, device_id) for device_id, listing in enumerate(listings, first_id)]


def _environments(settings: Settings) -> list[dict[str, str]]:
    """The workers' environments: for the system's drivers, then for each fetched one, in the order of device ids."""
    fetched = (driver for driver in (pocl, intel) if driver.is_fetched(settings.cache_dir))
    return [{}, *(driver.environment(settings.cache_dir) for driver in fetched)]


def _count(worker: Worker) -> int:
    """How many ids `list_and_test` would give out."""
    try:
        return len(_listings(worker))
    except Refusal:
        return 1


def _intel_alone(settings: Settings) -> list[DeviceInfo]:
    *others, environment = _environments(settings)
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(contextlib.closing(Worker(settings, each, None, False))) for each in others]
        first_id = sum(map(_count, workers))
    return list_and_test(settings, environment, first_id)


def every_device(settings: Settings) -> list[DeviceInfo]:
    """The devices of the system's drivers and of the fetched ones, usable or not."""
    found: list[DeviceInfo] = []
    for environment in _environments(settings):
        found += list_and_test(settings, environment, len(found))
    return found


def distrust(settings: Settings, checks: Checks, name: str, platform: str, version: str) -> list[NotChecked]:
    """What a device that another process has opened cannot be trusted for. Its names are a `Listing`'s."""
    listing = Listing(index=0, name=name, type="other", platform=platform, version=version)
    trust, is_enough = DriverVerifier(settings, {}, listing).recall()
    if not is_enough:
        alike = (each for each in every_device(settings) if (each.name, each.version) == (name, version))
        if (trust := next((each.verified(settings).trust for each in alike if each.usable), None)) is None:
            return [NotChecked(reason=f"the driver of {name} is untested, and planted faults could not be run on it")]
    return trust.notes(checks) if trust else []


def discover(settings: Settings, may_fetch: bool) -> list[DeviceInfo]:
    """The devices, usable or not, with the trust in those that the settings choose."""
    found = _search(settings, may_fetch)
    return [info.verified(settings) if info.answers_to(settings.device) else info for info in found]


def _search(settings: Settings, may_fetch: bool) -> list[DeviceInfo]:
    """Tests the system's devices, and then those of each fetched driver until one matches the settings."""
    # A command that only lists the devices shows the same cause as their problem.
    if may_fetch and settings.confinement == "required":
        require_confinement(settings)
    if settings.device == NO_DEVICE:
        return []
    if intel.is_chosen(settings.device, settings.cache_dir):
        return _intel_alone(settings)
    found = list_and_test(settings, {})

    def has_match() -> bool:
        return settings.device == "gpu" or any(d.usable and d.answers_to(settings.device) for d in found)

    # An id or a name may mean the PoCL that is already here, but a mistyped one must not start a download.
    wants_pocl = may_fetch and settings.fetch_pocl and settings.device in (None, "cpu") and not has_match()
    if wants_pocl and not pocl.is_fetched(settings.cache_dir):
        pocl.fetch(settings.cache_dir)
    for environment in _environments(settings)[1:]:
        if not has_match():
            found += list_and_test(settings, environment, len(found))
    return found


def first_choice(settings: Settings, prestarted: Sequence[Worker]) -> tuple[DeviceInfo, Worker] | None:
    """The device that `discover` would put first, and the worker that tested it; the other workers are closed.

    None if that device fails or there is none, which leaves the search, and the explanation, to `discover`.
    Its tuning file is not read, since neither a caller's kernel nor the tuner would use it.
    """
    chosen, first_id = None, 0
    candidates = [worker for worker in prestarted if intel.is_seen_in(worker.environment)] or prestarted
    with contextlib.suppress(Refusal):
        for worker in prestarted:
            listed = [_untried(each, worker.environment, i) for i, each in enumerate(_listings(worker), first_id)]
            if worker in candidates and (
                info := next((info for info in listed if info.answers_to(settings.device)), None)
            ):
                info = _tested(info, worker)
                chosen = (info, worker) if info.usable else None
                if not info.usable and worker.shares_builds:
                    # Nothing else would mend it, since `discover` tests with another cache.
                    worker.close()
                    folders.drop(worker.cache)
                break
            first_id += len(listed)
    for worker in prestarted:
        if chosen is None or worker is not chosen[1]:
            worker.close()
    return chosen and (chosen[0].verified(settings), chosen[1])


def load_failures(settings: Settings) -> list[str]:
    """A sentence for each of the system's drivers that is installed but does not load."""
    with contextlib.closing(Worker(settings, {}, None, for_ops=False)) as worker, contextlib.suppress(Refusal):
        return worker.ask(ListDevices(), DeviceList, _TIMEOUT_S, _TIMEOUT_S).load_failures
    return []


def none_answers(devices: list[DeviceInfo], selector: str | None) -> str:
    """The message for a selector that matches no usable device."""
    listed = "; ".join(f"{d.id}: {d.name} ({d.type}{'' if d.usable else f', {d.problem}'})" for d in devices)
    wanted = "no OpenCL device works" if selector is None else f"no usable device matches {selector!r}"
    unfetched = selector == intel.NAME and not any(intel.is_seen_in(d.environment) for d in devices)
    advice = f"; {intel.FETCH_ADVICE}, which a server serves only with --device intel" if unfetched else ""
    return (f"{wanted}; the devices are {listed}" if devices else wanted) + advice
