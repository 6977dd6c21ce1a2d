"""The OpenAPI document. Routes read their own bodies, off the event loop, so their schemas are added here."""

import re
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api.guard import is_open
from schemas.errors import ErrorBody

_REFERENCE = "#/components/schemas/{model}"
ERRORS: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": ErrorBody, "description": "The request was refused."},
    "503": {"model": ErrorBody, "description": "The server is overloaded or not ready, or has no such device."},
}
FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


def path_parameters(path: str) -> dict[str, Any]:
    each = {"in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [{"name": name, **each} for name in re.findall(r"{(\w+)}", path)]}


def _as_json(model: type[BaseModel], examples: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {
        "schema": {"$ref": _REFERENCE.format(model=model.__name__)},
        "examples": {name: {"value": example} for name, example in examples.items()},
    }


def json_body(model: type[BaseModel], examples: dict[str, dict[str, Any]], required: bool = False) -> dict[str, Any]:
    return {"requestBody": {"required": required, "content": {"application/json": _as_json(model, examples)}}}


def request_body(model: type[BaseModel], examples: dict[str, dict[str, Any]]) -> dict[str, Any]:
    as_form = {
        "schema": {
            "type": "object",
            "required": ["request"],
            "properties": {"request": {"type": "string", "description": "The JSON. Other parts are .npy files."}},
            "additionalProperties": {"type": "string", "format": "binary"},
        }
    }
    return {
        "requestBody": {
            "required": True,
            "content": {"application/json": _as_json(model, examples), "multipart/form-data": as_form},
        }
    }


def document(app: FastAPI, bodies: Iterable[type[BaseModel]], needs_key: bool) -> dict[str, Any]:
    schema = get_openapi(title=app.title, version=app.version, description=app.description, routes=app.routes)
    _, definitions = models_json_schema([(model, "validation") for model in bodies], ref_template=_REFERENCE)
    components = schema["components"]
    components["schemas"] |= definitions["$defs"]
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for path, operations in schema["paths"].items():
            for operation in () if is_open(path) else operations.values():
                operation["security"] = [{"key": []}]
    return schema
