"""Runs requests in this process, with one worker for each device that they name."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from app.cli.check.request_file import GRAPH_ROUTE, OP_ROUTES, Body
from app.cli.check.runner import OnProgress
from app.graph.request import GraphRequest
from app.service import replies
from app.service.runs import Service
from app.service.workload import Outcome
from app.settings import Settings
from app.workers import process
from app.workers.devices import Devices
from kernels.registry import OPS
from schemas.base import parse
from schemas.errors import Refusal
from schemas.kernel import KernelRequest
from schemas.options import RunOptions
from schemas.search import SearchRequest
from schemas.signature import SignatureRequest


def answer(service_for: Callable[[str | None], Service], route: str, body: Body, parts: Mapping[str, bytes]) -> bytes:
    """The JSON with which a server answers a run. `service_for` is given the request's `device`."""
    op = OPS.get(route.removeprefix(OP_ROUTES))
    request: RunOptions = parse(
        op.request if op else GraphRequest if route == GRAPH_ROUTE else KernelRequest, body, parts
    )
    service, started = service_for(request.device), time.perf_counter()
    run: Callable[..., Outcome] = (
        partial(service.run_op, op) if op else service.run_graph if route == GRAPH_ROUTE else service.run_kernel
    )
    return replies.as_json(run(request, request.returns == "data"), request.returns, started)


class Local:
    """The client that calls the service in this process."""

    def __init__(self, settings: Settings, prestarted: Sequence[process.Worker]) -> None:
        """`prestarted` are the workers that probe for devices. The command starts them early, to save time."""
        self._settings = settings
        self._prestarted = {settings.device: prestarted}
        # A search that failed is not made again for each file.
        self._services: dict[str | None, Service | Refusal] = {}

    def _service(self, selector: str | None) -> Service:
        """The service for a device. As on a server, a device in the settings narrows the choice."""
        selector = self._settings.device or (selector.lower() if selector else None)
        if selector not in self._services:
            settings = self._settings.model_copy(update={"device": selector})
            try:
                devices = Devices(settings, self._prestarted.pop(selector, ()) or process.prestart_workers(settings))
                self._services[selector] = Service(devices, settings)
            except Refusal as refusal:
                self._services[selector] = refusal
        if isinstance(service := self._services[selector], Refusal):
            raise service
        return service

    def run(self, route: str, body: Body, parts: Mapping[str, bytes]) -> bytes:
        return answer(self._service, route, body, parts)

    def search(self, body: Body, parts: Mapping[str, bytes], on_progress: OnProgress) -> bytes:
        request = parse(SearchRequest, body, parts)
        return self._service(request.device).search(request, on_progress).model_dump_json(exclude_none=True).encode()

    def describe(self, body: Body) -> bytes:
        request = parse(SignatureRequest, body)
        return self._service(request.device).describe(request).model_dump_json().encode()

    def close(self) -> None:
        for prestarted in self._prestarted.values():
            for worker in prestarted:
                worker.close()
        for service in self._services.values():
            if isinstance(service, Service):
                service.devices.close()
