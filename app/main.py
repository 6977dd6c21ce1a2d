"""Puts the application together."""

import contextlib
from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from app.api import catalogue, errors, management, openapi, pages, protocol, runs
from app.api.admission import Admission
from app.api.guard import Guard
from app.device.pool import Devices
from app.service.runs import Service
from app.service.serving import Models
from app.settings import Settings


def create_app(settings: Settings, devices: Devices) -> FastAPI:
    service = Service(devices, settings)
    models, admission = Models(service, settings), Admission(settings)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with models.running():
            yield

    app = FastAPI(
        title="Fencepost",
        version=version("fencepost"),
        description="Runs OpenCL kernels on a real device and says exactly what they did wrong with memory.",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.include_router(runs.RunRoutes(service, admission).router)
    app.include_router(management.router(service, models, admission))
    app.include_router(protocol.router(service, models, admission))
    app.include_router(catalogue.router(service))
    pages.install(app)
    errors.install(app)
    origins = [origin.lower().rstrip("/") for origin in settings.allowed_origins]
    app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(Guard, settings=settings)
    bodies = [*runs.BODIES, *protocol.BODIES]
    app.openapi = cache(lambda: openapi.document(app, bodies, settings.needs_key))  # type: ignore[method-assign]
    return app
