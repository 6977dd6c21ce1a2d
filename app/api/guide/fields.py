"""Orders and describes the fields of requests' schemas."""

from collections.abc import Iterator

from app.api.guide import Json
from schemas.options import OpOptions

_LEADING = ("name", "op", "role")
_OPTIONS = (*OpOptions.model_fields, "verify")


def _rank(key: str, required: list[str]) -> int:
    """What identifies an object, what it must have, the rest of its own fields, and then the options of every run."""
    if key in _LEADING and (key in required or key == "role"):
        return 0
    return 1 if key in required else 3 if key in _OPTIONS else 4 if key == "op" else 2


def _referred(field: Json) -> Iterator[str]:
    for choice in field.get("anyOf", [field]):
        if "$ref" in choice:
            yield choice["$ref"].rpartition("/")[2]


def explain(schemas: dict[str, Json], words: Json) -> None:
    """`words` fills in what the models leave undescribed. A request and its node share an entry, such as `Gemm`."""
    for name, schema in schemas.items():
        stem = name.removesuffix("Request").removesuffix("Node").removeprefix("Named")
        own = words["any"] | words.get(stem, {})
        if "about" in own:
            schema.setdefault("description", own["about"])
        fields, required = schema.get("properties", {}), schema.get("required", [])
        for key, field in fields.items():
            # Pydantic's titles only spell the key again, as in "Transpose A".
            field.pop("title", None)
            if key in own:
                field.setdefault("description", own[key])
        if fields:
            schema["properties"] = {key: fields[key] for key in sorted(fields, key=lambda key: _rank(key, required))}
    # Beside a reference, a description replaces that of the schema which is referred to.
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            hidden = (schemas[name].get("description") for name in _referred(field))
            if "description" in field:
                field["description"] = "\n\n".join([field["description"], *filter(None, hidden)])
