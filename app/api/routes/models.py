"""The routes that add, show and delete models."""

from typing import Annotated

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel, Field

from app.api import auth, openapi
from app.api.admission import Admission
from app.api.body import Body
from app.api.example_model import ExampleModel
from app.models.network import Port
from app.service.runs import Service
from app.serving.engine import Engine
from app.serving.manager import Models
from app.serving.registry import Loaded, Version, default_among
from app.serving.repository import plain_name, version_number
from app.serving.upload import Upload
from app.settings import Settings
from schemas.errors import Refusal
from schemas.protocol import State
from schemas.reply import FusedNode
from schemas.values import DType

_PREFIX = "/v1/models"
_FOR_ADMINS = auth.documented("upload or delete models")


class PortEntry(BaseModel):
    name: str
    dtype: DType
    shape: list[int | str] | None = Field(
        None, description="A name or -1 is a dynamic axis. Absent if the rank is unknown."
    )


class ModelEntry(BaseModel):
    name: str
    version: int = Field(description="The one that was named, or else the default. The rest describes it.")
    versions: list[int] = Field(description="All of them.")
    state: State
    reason: str | None = Field(
        None, description="Why it is not ready, or why a change to its files has not taken effect."
    )
    inputs: list[PortEntry] | None = None
    outputs: list[PortEntry] | None = None
    max_batch_size: int | None = Field(None, description="Where requests are batched.")
    not_batched: str | None = Field(None, description="Why they are not, though config.pbtxt asks for it.")
    skipped_settings: list[str] | None = Field(None, description="Those in config.pbtxt that have no effect.")
    nodes: list[FusedNode] | None = Field(None, description="After fusion. Not in the list of models.")


class Deleted(BaseModel):
    name: str
    deleted: list[int]


def _port(port: Port) -> PortEntry:
    shape = None if port.shape is None else [-1 if axis is None else axis for axis in port.shape]
    return PortEntry(name=port.name, dtype=port.dtype, shape=shape)


def _entry(version: Version, among: list[Version]) -> ModelEntry:
    entry = ModelEntry(
        name=version.name,
        version=version.number,
        versions=[each.number for each in among],
        state=version.state,
        reason=version.reason or None,
    )
    if isinstance(version, Loaded):
        ports = version.interface
        entry.inputs, entry.outputs = list(map(_port, ports.inputs)), list(map(_port, ports.outputs))
        entry.max_batch_size = version.batching.max_rows if version.batching else None
        entry.not_batched = version.not_batched
        entry.skipped_settings = list(version.skipped_settings) or None
    return entry


def _tried(example: ExampleModel, name: str, number: int | None, upload: Upload) -> ModelEntry:
    with example.scratch() as (models, _):
        version = models.add(name, number, upload)
        entry = _entry(version, [version])
        models.unload(name)
    reason = "it was validated and built, but not kept, since this is the example's name; upload it under another"
    return entry.model_copy(update={"state": "UNAVAILABLE", "reason": reason})


def _checked(request: Request, version: str | None) -> int | None:
    # From the path itself, since older Starlettes drop a final newline from a parameter.
    plain_name(request.scope["path"].partition(f"{_PREFIX}/")[2])
    # A slip in this key would otherwise delete every version.
    if (keys := [key for key, _ in request.query_params.multi_items()]) not in ([], ["version"]):
        raise Refusal.of("invalid_request", f"the query may have only `version`, once, but it has {keys}")
    return None if version is None else version_number(version)


def router(
    service: Service, models: Models, example: ExampleModel, admission: Admission, settings: Settings
) -> APIRouter:
    routes = APIRouter(prefix=_PREFIX, tags=["models"], responses=openapi.ERRORS)

    @routes.get("", operation_id="list_models", response_model_exclude_none=True)
    async def list_models() -> list[ModelEntry]:
        return await admission.run(lambda: [_entry(default_among(each), each) for each in models.index().values()])

    @routes.put(
        "/{name:path}",
        operation_id="put_model",
        response_model_exclude_none=True,
        openapi_extra=openapi.FILE_BODY | _FOR_ADMINS,
    )
    async def put_model(
        request: Request,
        name: str,
        version: Annotated[str | None, Query(description="By default, the next.")] = None,
        if_none_match: Annotated[
            str | None, Header(description="With `*`, it is refused with 412 if the model, or `version`, exists.")
        ] = None,
    ) -> ModelEntry:
        """Adds a version, from the bytes of an ONNX file, or a form of that file and its external data.

        It is on the disk, and serving, before the reply.

        Under the name `fencepost-example` a file is only tried: it is validated and built, but not kept. With that
        name and no file chosen, /docs sends [the example's own](static/example.onnx).
        """
        auth.require(request.scope, "upload or delete models")
        number = _checked(request, version)
        # No version has an entity tag, so only `*` can match.
        only_new = if_none_match == "*"

        def work(body: Body) -> ModelEntry:
            upload = Upload.of_files(body.files(settings), settings) if body.is_form else Upload(body.inflate(settings))
            if example.answers_to(name):
                return _tried(example, name, number, upload)
            return _entry(models.add(name, number, upload, only_new), list(models.known(name).values()))

        return await admission.with_unread(request, work)

    @routes.get("/{name:path}", operation_id="get_model", response_model_exclude_none=True)
    async def get_model(
        request: Request,
        name: str,
        version: Annotated[str | None, Query(description="By default, the highest.")] = None,
    ) -> ModelEntry:
        def work() -> ModelEntry:
            chosen, among = example.manager(name).describe(name, version)
            entry = _entry(chosen, among)
            entry.nodes = Engine(service).nodes(chosen.model) if isinstance(chosen, Loaded) else None
            return entry

        _checked(request, version)
        return await admission.run(work)

    @routes.delete("/{name:path}", operation_id="delete_model", openapi_extra=_FOR_ADMINS)
    async def delete_model(
        request: Request, name: str, version: Annotated[str | None, Query(description="By default, all.")] = None
    ) -> Deleted:
        """Deletes one version, or else all of them and the config.pbtxt. What is not an ONNX model stays."""
        auth.require(request.scope, "upload or delete models")
        number = _checked(request, version)
        return Deleted(name=name, deleted=await admission.run(lambda: example.manager(name).delete(name, number)))

    return routes
