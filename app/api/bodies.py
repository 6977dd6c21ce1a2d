"""Reads a request's body: JSON, or a multipart form of JSON and .npy files."""

import io
from collections import deque
from dataclasses import dataclass
from typing import Any

from fastapi import Request
from python_multipart.multipart import MultipartParser, parse_options_header

from app.api import decoding
from app.settings import Limits
from schemas.errors import Refusal, as_verdict
from schemas.tensor import Parts

_JSON_PART = "request"


@dataclass(frozen=True)
class Body:
    chunks: deque[bytes]
    content_type: str

    def decode(self, limits: Limits) -> tuple[Any, Parts]:
        """Its JSON and its files. Slow for a large body, and so not for the event loop. It uses the chunks up."""
        # Whatever is not multipart is taken for JSON, since `curl -d` calls it a form.
        if self.content_type.lower().startswith("multipart/form-data"):
            files = _Form(limits).read(self)
        else:
            files = {_JSON_PART: b"".join(self.chunks)}
            self.chunks.clear()
        if _JSON_PART not in files:
            raise _malformed(f"a multipart request needs a part named {_JSON_PART!r} that holds the JSON")

        def limit(size: int) -> None:
            with as_verdict():
                limits.enforce("max_tensor_bytes", size, "the size in bytes of the tensors read from files so far")

        return decoding.load(files.pop(_JSON_PART), limits), Parts(files, limit)


async def read(request: Request, max_bytes: int) -> Body:
    if (encoding := request.headers.get("content-encoding", "identity")) != "identity":
        raise _malformed(f"Content-Encoding {encoding} is not supported; send the body as it is")
    return Body(deque([chunk async for chunk in request.stream()]), request.headers.get("content-type", ""))


def _malformed(message: str) -> Refusal:
    return Refusal.of("malformed_request", message)


class _Form:
    """Starlette's own reader would parse on the event loop, and spool to a disk that a container may not have."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._parts: dict[str, io.BytesIO] = {}
        self._part = io.BytesIO()
        self._field = self._value = self._disposition = b""
        self._ended = False

    def read(self, body: Body) -> dict[str, bytes]:
        try:
            if not (boundary := parse_options_header(body.content_type)[1].get(b"boundary")):
                raise ValueError("its Content-Type names no boundary")
            parser = MultipartParser(
                boundary,
                {
                    "on_header_field": self._on_field,
                    "on_header_value": self._on_value,
                    "on_header_end": self._on_header,
                    "on_headers_finished": self._on_part,
                    "on_part_data": self._on_data,
                    "on_end": self._on_end,
                },
            )
            while body.chunks:
                parser.write(body.chunks.popleft())
            if not self._ended:
                raise ValueError("it ends before its last boundary")
        except ValueError as error:
            raise _malformed(f"the multipart form cannot be read: {error}") from None
        return {name: part.getvalue() for name, part in self._parts.items()}

    def _on_field(self, data: bytes, start: int, end: int) -> None:
        self._field += data[start:end]

    def _on_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def _on_header(self) -> None:
        if self._field.lower() == b"content-disposition":
            self._disposition = self._value
        self._field = self._value = b""

    def _on_part(self) -> None:
        self._limits.enforce("max_parts", len(self._parts) + 1, "the number of parts so far")
        options, self._disposition = parse_options_header(self._disposition)[1], b""
        if b"name" not in options:
            raise ValueError("a part has no name in its Content-Disposition")
        if (name := options[b"name"].decode()) in self._parts:
            raise _malformed(f"the form has two parts named {name!r}")
        if b"filename" not in options and name != _JSON_PART:
            raise _malformed(f"the part {name!r} must be a file: with curl, -F {name}=@FILE.npy")
        self._part = self._parts[name] = io.BytesIO()

    def _on_data(self, data: bytes, start: int, end: int) -> None:
        self._part.write(memoryview(data)[start:end])

    def _on_end(self) -> None:
        self._ended = True
