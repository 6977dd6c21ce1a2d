"""Puts the application together."""

import contextlib
from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse

from app.api import catalogue, errors, management, openapi, pages, probes, protocol, recording, runs
from app.api.admission import Admission
from app.api.guard import Guard
from app.api.metrics import Metrics
from app.api.readiness import Readiness
from app.device.pool import Devices
from app.service.runs import Service
from app.service.serving import Models
from app.settings import Settings

_OP_PLANS = 256


def create_app(settings: Settings, devices: Devices) -> FastAPI:
    """`app.state.require_ready()` raises a Refusal while the server should not be sent work."""
    service = Service(devices, settings, _OP_PLANS)
    models, admission = Models(service, settings), Admission(settings)
    readiness, metrics = Readiness(devices, models, admission), Metrics(devices, admission)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with models.running():
            yield

    app = FastAPI(
        title="Fencepost",
        version=version("fencepost"),
        description="Runs OpenCL kernels on a real device and says exactly what they did wrong with memory.",
        openapi_url=None,
        lifespan=lifespan,
    )
    app.state.require_ready, app.state.admission = readiness.require, admission
    app.include_router(probes.router(readiness))
    app.include_router(runs.RunRoutes(service, admission).router)
    app.include_router(management.router(service, models, admission))
    app.include_router(protocol.router(service, models, admission))
    app.include_router(catalogue.router(service))
    app.include_router(metrics.router())
    pages.install(app)
    errors.install(app)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=[recording.HEADER, "Retry-After"],
    )
    app.add_middleware(Guard, settings=settings)
    bodies = [*runs.BODIES, *protocol.BODIES]
    app.openapi = cache(lambda: openapi.document(app, bodies, settings.needs_key))  # type: ignore[method-assign]

    # Not FastAPI's own route, which would make the document on the event loop, and hold up the probes.
    @app.get("/openapi.json", include_in_schema=False)
    def document() -> JSONResponse:
        return JSONResponse(app.openapi())

    build = app.build_middleware_stack
    app.build_middleware_stack = lambda: recording.Recorder(build(), settings, metrics)  # type: ignore[method-assign]
    return app
