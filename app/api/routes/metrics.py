"""Prometheus metrics. A label holds no caller's text but a served model's name, so their number is bounded."""

import itertools
from collections.abc import Callable, Iterator

from fastapi import APIRouter
from fastapi.responses import Response
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from app import logs
from app.api import openapi
from app.api.admission import Admission
from app.request_context import RequestContext
from app.serving.manager import Models
from app.serving.statistics import SECONDS
from app.settings import Settings
from app.workers.devices import Devices


class _State(Collector):
    """The gauges, which are read from the workers and the budget at each scrape."""

    def __init__(self, devices: Devices, admission: Admission) -> None:
        self._devices, self._admission = devices, admission

    def collect(self) -> Iterator[Metric]:
        labels = ["device", "lane"]
        depth = GaugeMetricFamily("fencepost_queue_depth", "Jobs that wait for a worker.", labels=labels)
        busy = GaugeMetricFamily("fencepost_workers_busy", "Workers that have a job.", labels=labels)
        down = GaugeMetricFamily("fencepost_workers_down", "Workers that cannot start.", labels=labels)
        restarts = CounterMetricFamily("fencepost_worker_restarts", "Workers that ended.", labels=[*labels, "cause"])
        for device in self._devices.served:
            for pool in device.pools:
                where = [str(device.info.id), pool.name]
                depth.add_metric(where, pool.queue.waiting)
                busy.add_metric(where, pool.queue.taken)
                down.add_metric(where, sum(bool(supervisor.problem) for supervisor in pool))
                for cause, count in pool.restarts().items():
                    restarts.add_metric([*where, cause], count)
        yield from (depth, busy, down, restarts)
        yield GaugeMetricFamily("fencepost_requests_admitted", "Requests that hold a place.", self._admission.admitted)
        budget = self._devices.budget
        yield GaugeMetricFamily("fencepost_memory_budget_bytes", "What requests and models may hold.", budget.capacity)
        held = GaugeMetricFamily("fencepost_memory_held_bytes", "What they hold of it.", labels=["by"])
        held.add_metric(["requests"], budget.held)
        held.add_metric(["models"], budget.kept)
        yield held
        yield GaugeMetricFamily("fencepost_memory_waiters", "Requests that wait for memory.", budget.waiting)


class _Versions(Collector):
    """The statistics of the versions that serve. A version's series go when it does."""

    def __init__(self, models: Models, redact: Callable[[str], str]) -> None:
        self._models, self._redact = models, redact

    def collect(self) -> Iterator[Metric]:
        def counter(name: str, about: str, *more: str) -> CounterMetricFamily:
            return CounterMetricFamily(f"fencepost_model_{name}", about, labels=["model", "version", *more])

        requests = counter("requests", "Inference requests that have ended.", "outcome")
        rows, runs = (
            counter("rows", "The rows of those that succeeded."),
            counter("runs", "The runs that answered them."),
        )
        waits, device = counter("queue_seconds", "Their waits."), counter("device_seconds", "Those runs' time.")
        durations = HistogramMetricFamily(
            "fencepost_model_request_duration_seconds", "From decoding to encoding.", labels=["model", "version"]
        )
        bounds = [*(str(float(each)) for each in SECONDS), "+Inf"]
        for version in self._models.loaded():
            # Its name holds a key. Redacted, two such names could be the same.
            if self._redact(version.name) != version.name:
                continue
            statistics, labels = version.statistics, [version.name, str(version.number)]
            totals = statistics.report(version.name, version.number)
            times = totals.inference_stats
            for outcome, count in statistics.outcomes().items():
                requests.add_metric([*labels, outcome], count)
            rows.add_metric(labels, totals.inference_count)
            runs.add_metric(labels, totals.execution_count)
            waits.add_metric(labels, times.queue.ns / 1e9)
            device.add_metric(labels, sum(each.compute_infer.ns for each in totals.batch_stats) / 1e9)
            buckets = list(zip(bounds, itertools.accumulate(statistics.buckets()), strict=True))
            durations.add_metric(labels, buckets, (times.success.ns + times.fail.ns) / 1e9)
        yield from (requests, rows, runs, waits, device, durations)


class Metrics:
    """The server's Prometheus registry, and the route that exposes it."""

    def __init__(self, devices: Devices, admission: Admission, models: Models, settings: Settings) -> None:
        self._registry = registry = CollectorRegistry()
        registry.register(_State(devices, admission))
        registry.register(_Versions(models, logs.redactor(settings)))
        ProcessCollector(registry=registry)

        def counter(name: str, about: str, *labels: str) -> Counter:
            return Counter(f"fencepost_{name}", about, labels, registry=registry)

        def seconds(name: str, about: str, *labels: str) -> Histogram:
            return Histogram(f"fencepost_{name}_seconds", about, labels, registry=registry, buckets=SECONDS)

        self._requests = counter("requests", "Requests that have ended.", "method", "route", "status")
        self._durations = seconds("request_duration", "From a request's headers to its reply.", "route")
        self._refusals = counter("refusals", "Requests that ended in an error.", "code")
        self._waits = seconds("queue_wait", "A request's wait for a worker.")
        self._kernels = seconds("kernel", "A run's time on its device.", "device")
        self._runs = counter("runs", "Runs that reached a verdict.", "verdict")
        self._findings = counter("findings", "Findings of every severity.", "kind")

    def count(
        self, method: str, route: str, status: int, code: str | None, seconds: float, context: RequestContext
    ) -> None:
        self._requests.labels(method, route, status).inc()
        self._durations.labels(route).observe(seconds)
        if code:
            self._refusals.labels(code).inc()
        if context.waited_s is not None:
            self._waits.observe(context.waited_s)
        if run := context.run:
            self._kernels.labels(run.device).observe(run.kernel_ms / 1000)
            self._runs.labels(run.verdict).inc()
            for kind in run.finding_kinds:
                self._findings.labels(kind).inc()

    def router(self) -> APIRouter:
        routes = APIRouter(tags=["server"], responses=openapi.ERRORS)
        as_text = {"content": {"text/plain": {"schema": {"type": "string"}}}}

        @routes.get("/metrics", operation_id="metrics", response_class=Response, responses={200: as_text})
        def metrics() -> Response:
            """In Prometheus's text format."""
            return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

        return routes
