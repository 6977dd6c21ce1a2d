"""Gives each operation its summary, examples that run as they stand, a recorded reply, and its errors."""

import json
from collections.abc import Iterator

from app.api import example_model
from app.api.auth import is_open
from app.api.guide import Json
from kernels.registry import OPS

_JSON, _FORM = "application/json", "multipart/form-data"
_ERROR_BODY = {"$ref": "#/components/schemas/ErrorBody"}
_PATH_PARAMETERS = {
    "name": {"example": example_model.NAME, "description": f"The model's name. `{example_model.NAME}` is built in."},
    "version": {"example": str(example_model.VERSION), "description": "The version's number."},
}
_HEADERS = {
    "401": {"WWW-Authenticate": {"description": "`Bearer`", "schema": {"type": "string"}}},
    "503": {"Retry-After": {"description": "In seconds. Absent with `no_device`.", "schema": {"type": "integer"}}},
}


def _statuses(path: str, method: str, operation: Json) -> Iterator[str]:
    """Those with which it can be refused."""
    has_body, names_model = "requestBody" in operation, "{name}" in path
    applies = {
        "400": True,
        "401": not is_open(path),
        "403": True,
        "404": names_model and method != "put",
        "412": method == "put",
        "413": has_body or names_model,
        "422": has_body or names_model,
        "500": True,
        "503": True,
    }
    return (status for status, is_so in applies.items() if is_so)


def error_responses(words: Json, recorded: Json) -> Json:
    """The responses that operations share, by a status, or a status and the tag for which it is worded."""
    return {
        key: {
            "description": about,
            "content": {_JSON: {"schema": _ERROR_BODY, "example": recorded["refusals"][key]}},
            **({"headers": _HEADERS[key]} if key in _HEADERS else {}),
        }
        for key, about in words["errors"].items()
    }


def _tensor_names(example: Json) -> list[str]:
    if "args" in example:
        return [argument["name"] for argument in example["args"] if argument.get("role") == "input"]
    tensors = example.get("tensors", example)
    return [name for name, each in tensors.items() if isinstance(each, dict) and {"data", "fill"} & set(each)]


def _form(example: Json, request: str) -> Json:
    """A form with a file for each of the example's tensors. It runs with none chosen, too."""
    names = _tensor_names(example)
    about = 'A .npy file. It is used by a tensor that has `"file": "{}"` in place of its values.'
    files = {name: {"type": "string", "format": "binary", "description": about.format(name)} for name in names}
    text = {"type": "string", "description": "The JSON body. Every other part is a .npy file.", "example": request}
    return {
        "type": "object",
        "required": ["request"],
        "properties": {"request": text, **files},
        "additionalProperties": {"type": "string", "format": "binary"},
    }


def _summary(operation_id: str, words: Json, fallback: str) -> str:
    verb, _, op = operation_id.partition("_")
    if op in OPS:
        return f"{verb.capitalize()} {op}"
    general = operation_id.removesuffix("_of_version")
    return str(words["summaries"].get(general, fallback)) + ", by version" * (general != operation_id)


def in_order(paths: Json, words: Json) -> Json:
    """As their summaries are listed. The ops keep the order of the registry."""
    places = {name: place for place, name in enumerate(words["summaries"])}

    def place(path: str) -> int:
        return min(places.get(each["operationId"].removesuffix("_of_version"), -1) for each in paths[path].values())

    return {path: paths[path] for path in sorted(paths, key=place)}


def explain(path: str, method: str, operation: Json, words: Json, recorded: Json) -> None:
    name, responses = operation["operationId"], operation["responses"]
    operation["summary"] = _summary(name, words, operation["summary"])
    for parameter in operation.get("parameters", []):
        if parameter["in"] == "path":
            parameter |= _PATH_PARAMETERS[parameter["name"]]
    if _FORM in (content := operation.get("requestBody", {}).get("content", {})) and _JSON in content:
        example = next(iter(content[_JSON]["examples"].values()))["value"]
        content[_FORM] = {"schema": _form(example, json.dumps(example))}
    success = responses["200"]
    success["description"] = words["replies"]["run" if name.startswith("run_") else "other"]
    if name in recorded["replies"]:
        next(iter(success["content"].values()))["example"] = recorded["replies"][name]
    operation["responses"] = {"200": success}
    for status in _statuses(path, method, operation):
        key = next((key for tag in operation["tags"] if (key := f"{status}-{tag}") in words["errors"]), status)
        operation["responses"][status] = {"$ref": f"#/components/responses/{key}"}
