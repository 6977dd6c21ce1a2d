"""The routes of the Open Inference Protocol, as KServe and Triton serve it, with Triton's model repository."""

import time
from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response

from app.api import auth, decoding, example_model, inference, openapi, responses
from app.api.admission import Admission
from app.api.protocol import InferenceProtocol
from app.settings import Limits
from schemas.base import Content, Model, Strict, parse
from schemas.protocol import (
    IndexEntry,
    IndexRequest,
    InferenceRequest,
    InferenceResponse,
    LoadRequest,
    ModelConfig,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
    UnloadRequest,
)
from schemas.serving_statistics import StatisticsReply

BODIES: list[type[Strict]] = [InferenceRequest, IndexRequest, LoadRequest, UnloadRequest]


def router(protocol: InferenceProtocol, admission: Admission) -> APIRouter:
    routes = APIRouter(prefix="/v2", tags=["inference protocol"], responses=openapi.ERRORS)
    limits = protocol.limits

    @routes.get("", operation_id="server_metadata")
    async def server_metadata() -> ServerMetadata:
        return protocol.about

    @routes.get("/models/stats", operation_id="statistics", response_model=StatisticsReply)
    def statistics() -> Response:
        """Those of every version that serves. If a model is named `stats`, the reply has its metadata too."""
        metadata = protocol.metadata("stats", None).model_dump() if protocol.models.served("stats") else {}
        return JSONResponse(protocol.statistics(None, None).model_dump() | metadata)

    def route(
        method: str, suffix: str, body: dict[str, Any] | None = None, **options: Any
    ) -> Callable[[Callable[..., Any]], None]:
        """Adds a route with and without a version, so its endpoint cannot declare the path's parameters."""

        def add(endpoint: Callable[..., Any]) -> None:
            for path, variant in (("/models/{name}", ""), ("/models/{name}/versions/{version}", "_of_version")):
                routes.add_api_route(
                    path + suffix,
                    endpoint,
                    methods=[method],
                    operation_id=endpoint.__name__ + variant,
                    response_model_exclude_none=True,
                    openapi_extra=openapi.path_parameters(path) | (body or {}),
                    **options,
                )

        return add

    def named(request: Request) -> tuple[str, str | None]:
        return request.path_params["name"], request.path_params.get("version")

    @route("GET", "")
    def model_metadata(request: Request) -> ModelMetadata:
        return protocol.metadata(*named(request))

    @route("GET", "/ready")
    def model_ready(request: Request) -> ModelReady:
        return protocol.ready(*named(request))

    @route("GET", "/config")
    def model_config(request: Request) -> ModelConfig:
        """The settings that are in force, which need not be all that config.pbtxt has."""
        return protocol.config(*named(request))

    @route("GET", "/stats")
    def model_statistics(request: Request) -> StatisticsReply:
        """The counts and times of its inferences on this server, since each version was loaded."""
        return protocol.statistics(*named(request))

    @route(
        "POST",
        "/infer",
        description=InferenceRequest.__doc__,
        responses={200: {"model": InferenceResponse, "content": {"application/octet-stream": {}}}},
        body=openapi.request_body(InferenceRequest, {f"one row for {example_model.NAME}": example_model.REQUEST}),
    )
    async def infer(request: Request) -> Response:
        started = time.perf_counter()

        def work(body: Content) -> Response:
            coding = responses.accepted_coding(request.headers.get("accept-encoding", ""))
            return protocol.infer(
                *named(request),
                lambda version: inference.read(body, request.headers.get(inference.JSON_LENGTH), version, limits),
                lambda asked, version, answer: inference.write(asked, version, answer, limits, coding, started),
            )

        return await admission.with_tensors(request, work)

    _add_repository(routes, protocol, admission, limits)
    return routes


def _add_repository(routes: APIRouter, protocol: InferenceProtocol, admission: Admission, limits: Limits) -> None:
    """Adds Triton's model repository extension: index, load and unload."""

    def route(path: str, name: str, body: type[Strict], **more: Any) -> Callable[[Callable[..., Any]], Any]:
        extra = openapi.request_body(body, {"plain": {}}, required=False) | more
        return routes.post(f"/repository{path}", operation_id=name, description=body.__doc__, openapi_extra=extra)

    @route("/index", "repository_index", IndexRequest)
    async def index(request: Request) -> list[IndexEntry]:
        def work(body: Content) -> list[IndexEntry]:
            return protocol.index(_optional(body, IndexRequest, limits).ready)

        return await admission.with_bytes(request, work)

    @route("/models/{name}/load", "load_model", LoadRequest, **auth.documented("load or unload models"))
    async def load(request: Request, name: str) -> ModelReady:
        def work(body: Content) -> None:
            protocol.load(name, _optional(body, LoadRequest, limits).parameters or {}, request.scope[auth.CALLER])

        auth.require(request.scope, "load or unload models")
        await admission.with_bytes(request, work)
        return ModelReady(name=name, ready=True)

    @route("/models/{name}/unload", "unload_model", UnloadRequest, **auth.documented("load or unload models"))
    async def unload(request: Request, name: str) -> ModelReady:
        def work(body: Content) -> None:
            _optional(body, UnloadRequest, limits)
            protocol.unload(name)

        auth.require(request.scope, "load or unload models")
        await admission.with_bytes(request, work)
        return ModelReady(name=name, ready=False)


def _optional(body: Content, model: type[Model], limits: Limits) -> Model:
    return parse(model, {} if decoding.is_blank(body) else decoding.load(body, limits))
