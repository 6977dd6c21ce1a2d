"""The OpenAPI document. Routes read their own bodies, off the event loop, so their schemas are added here."""

import re
from collections.abc import Iterable
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from app.api import guide
from app.api.auth import is_open
from app.api.guide import fields, operations
from schemas.errors import ErrorBody

_REFERENCE = "#/components/schemas/{model}"
_ABOUT_KEYS = "One of `FENCEPOST_API_KEYS`, or an admin key, one of `FENCEPOST_ADMIN_KEYS`, which some routes need."
# This keeps FastAPI from declaring a 422 of its own. `document` declares each route's errors.
ERRORS: dict[int | str, dict[str, Any]] = {"4XX": {"model": ErrorBody}}
_FILE = {"type": "string", "format": "binary"}
_FILES = {
    "type": "object",
    "properties": {"files": {"type": "array", "items": _FILE, "description": "The .onnx file and its external data."}},
}
FILE_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": _FILE}, "multipart/form-data": {"schema": _FILES}},
    }
}


def path_parameters(path: str) -> dict[str, Any]:
    each = {"in": "path", "required": True, "schema": {"type": "string"}}
    return {"parameters": [{"name": name, **each} for name in re.findall(r"{(\w+)}", path)]}


def request_body(
    model: type[BaseModel], examples: dict[str, dict[str, Any]], required: bool = True, or_form: bool = False
) -> dict[str, Any]:
    as_json = {
        "schema": {"$ref": _REFERENCE.format(model=model.__name__)},
        "examples": {name: {"value": example} for name, example in examples.items()},
    }
    # `document` makes the form from the first example.
    as_form: dict[str, Any] = {"multipart/form-data": {}} if or_form else {}
    return {"requestBody": {"required": required, "content": {"application/json": as_json, **as_form}}}


def document(app: FastAPI, bodies: Iterable[type[BaseModel]], needs_key: bool) -> dict[str, Any]:
    words, recorded = guide.words(), guide.recorded()
    schema = get_openapi(
        title=app.title,
        version=app.version,
        description=words["start"] + words["keys"] * needs_key,
        tags=[{"name": name, "description": about} for name, about in words["tags"].items()],
        routes=app.routes,
    )
    _, definitions = models_json_schema([(model, "validation") for model in bodies], ref_template=_REFERENCE)
    fields.explain(definitions["$defs"], words["fields"])
    components = schema["components"]
    components["schemas"] |= definitions["$defs"]
    components["responses"] = operations.error_responses(words, recorded)
    if needs_key:
        components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer", "description": _ABOUT_KEYS}}
    schema["paths"] = operations.in_order(schema["paths"], words)
    for path, methods in schema["paths"].items():
        for method, operation in methods.items():
            operations.explain(path, method, operation, words, recorded)
            if needs_key and not is_open(path):
                operation["security"] = [{"key": []}]
            if "x-admin" in operation:
                operation["description"] = f"{operation.get('description', '')}\n\n{operation['x-admin']}".strip()
    return schema
