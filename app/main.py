"""Puts the application together."""

from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware

from app.api import catalogue, errors, openapi, pages, runs
from app.api.guard import Guard
from app.device.pool import Devices
from app.service.runs import Service
from app.settings import Settings


def create_app(settings: Settings, devices: Devices) -> FastAPI:
    app = FastAPI(
        title="Fencepost",
        version=version("fencepost"),
        description="Runs OpenCL kernels on a real device and says exactly what they did wrong with memory.",
        docs_url=None,
        redoc_url=None,
    )
    service = Service(devices, settings)
    app.include_router(runs.RunRoutes(service).router)
    app.include_router(catalogue.router(service))
    pages.install(app)
    errors.install(app)
    origins = [origin.lower().rstrip("/") for origin in settings.allowed_origins]
    app.add_middleware(CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"])
    app.add_middleware(Guard, settings=settings)
    app.openapi = cache(lambda: openapi.document(app, runs.BODIES, settings.needs_key))  # type: ignore[method-assign]
    return app
