"""Reads a request's body: JSON, or a multipart form of JSON and .npy files."""

import codecs
from dataclasses import dataclass, field

import orjson
from fastapi import Request

from schemas.base import Model, parse
from schemas.errors import Refusal

_JSON_PART = "request"


@dataclass(frozen=True)
class Body:
    json: bytes
    files: dict[str, bytes] = field(default_factory=dict)

    def parse(self, model: type[Model]) -> Model:
        """Slow for a large body, and so not for the event loop."""
        if not self.json.strip():
            raise Refusal.of("malformed_request", "the body is empty; it must be a JSON object")
        try:
            decoded = orjson.loads(self.json.removeprefix(codecs.BOM_UTF8))
        except orjson.JSONDecodeError as error:
            bare = error.doc[error.pos : error.pos + 9].lstrip("-").startswith(("NaN", "Infinity"))
            advice = '; write "NaN", "Infinity" and "-Infinity" in quotes' if bare else ""
            raise Refusal.of("malformed_request", f"the body is not valid JSON: {error}{advice}") from None
        return parse(model, decoded, self.files)


async def read(request: Request, max_bytes: int) -> Body:
    """Whatever is not multipart is taken for JSON, since `curl -d` calls it a form."""
    if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
        raise Refusal.of("malformed_request", f"Content-Encoding {encoding} is not supported; send the body as it is")
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return Body(await request.body())
    try:
        parts = await _parts(request, max_bytes)
    except ValueError as error:  # The parser's own errors, and those of whatever charset the form names.
        raise Refusal.of("malformed_request", f"the multipart form cannot be read: {error}") from None
    if _JSON_PART not in parts:
        raise Refusal.of(
            "malformed_request", f"a multipart request needs a part named {_JSON_PART!r} that holds the JSON"
        )
    return Body(parts.pop(_JSON_PART), parts)


async def _parts(request: Request, max_bytes: int) -> dict[str, bytes]:
    parts: dict[str, bytes] = {}
    async with request.form(max_part_size=max_bytes) as form:
        for name, part in form.multi_items():
            name.encode()  # Refuses a lone surrogate, which no reply could quote.
            if name in parts:
                raise Refusal.of("malformed_request", f"the form has two parts named {name!r}")
            if isinstance(part, str) and name != _JSON_PART:
                raise Refusal.of(
                    "malformed_request", f"the part {name!r} must be a file: with curl, -F {name}=@FILE.npy"
                )
            parts[name] = part.encode() if isinstance(part, str) else await part.read()
    return parts
