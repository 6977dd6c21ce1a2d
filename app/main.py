"""The application factory, which wires the service, the routes and the middleware together."""

import contextlib
import logging
from collections.abc import AsyncIterator
from functools import cache
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse, Response

from app.api import access_log, auth, errors, openapi
from app.api.front import Front
from app.api.responses import BudgetMiddleware
from app.api.routes import catalogue, health, kserve, models, pages, run
from app.service.runs import Service
from app.settings import SHORTEST_KEY, Settings
from app.workers.devices import Devices

_OP_PLANS = 256


def create_app(settings: Settings, devices: Devices) -> FastAPI:
    """Builds the app. `app.state.require_ready()` raises a Refusal while the server should not be sent work."""
    if short := settings.short_keys:
        logging.getLogger("fencepost").warning(
            "Keys shorter than %d characters can be guessed: %s. Make one with `openssl rand -hex 24`",
            SHORTEST_KEY,
            ", ".join(short),
        )
    service = Service(devices, settings, _OP_PLANS)
    front = Front(settings, service)
    admission = front.admission

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with front.models.running(), contextlib.closing(front.example):
            yield

    app = FastAPI(
        title="Fencepost",
        version=version("fencepost"),
        openapi_url=None,
        lifespan=lifespan,
    )
    app.state.require_ready, app.state.front = front.readiness.require, front
    app.include_router(health.router(front.readiness))
    app.include_router(run.router(service, admission))
    app.include_router(models.router(service, front.models, front.example, admission, settings))
    app.include_router(kserve.router(front.protocol, admission))
    app.include_router(catalogue.router(service))
    app.include_router(front.metrics.router())
    pages.install(app)
    errors.install(app)
    app.add_middleware(
        CORSMiddleware,
        allow_origins=settings.allowed_origins,
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=[access_log.HEADER, "Retry-After"],
    )
    app.add_middleware(auth.AuthMiddleware, settings=settings, keys=front.keys)
    bodies = [*run.BODIES, *kserve.BODIES]
    app.openapi = cache(lambda: openapi.document(app, bodies, settings.needs_key))  # type: ignore[method-assign]

    # One copy, however many callers leave it unread.
    rendered = cache(lambda: JSONResponse(app.openapi()).body)

    # Not FastAPI's own route, which would make the document on the event loop, and hold up the probes.
    @app.get("/openapi.json", include_in_schema=False)
    def document() -> Response:
        return Response(rendered(), media_type="application/json")

    build = app.build_middleware_stack

    def stack() -> access_log.AccessLogMiddleware:
        return access_log.AccessLogMiddleware(BudgetMiddleware(build(), devices.budget), front.log, settings.timeout_s)

    app.build_middleware_stack = stack  # type: ignore[method-assign]
    return app
