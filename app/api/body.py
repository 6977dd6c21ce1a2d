"""Request bodies: receiving them, inflating them, and splitting a multipart form into its JSON and .npy files."""

import asyncio
import io
import zlib
from collections.abc import AsyncGenerator, Iterator
from tempfile import SpooledTemporaryFile
from typing import Any

from fastapi import Request
from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from app import budget, request_context
from app.api import decoding
from app.settings import Limits
from schemas.errors import Refusal, as_validation_result, enforce_limit
from schemas.tensor import Parts

# zlib's `wbits` for each Content-Encoding.
WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "deflate": zlib.MAX_WBITS}
_JSON_PART = "request"
# What HTTPX and browsers call a file that has no name.
_PLACEHOLDERS = ("", "upload", "blob")
_STEP_BYTES = 2**18
# zlib copies its unread input at the end of each gzip member, and a body may have any number of those.
_COMPRESSED_STEP_BYTES = 2**14


class Body:
    """A request's body, received whole. It can be read once, which frees its bytes, and not on the event loop."""

    def __init__(self, content: bytes, headers: Headers) -> None:
        self._unread, self._headers = [content], headers

    @classmethod
    async def receive(cls, request: Request) -> "Body":
        # Unlike `request.body()`, this never has the bytes in memory twice.
        with io.BytesIO() as stream:
            async for chunk in request.stream():
                stream.write(chunk)
            return cls(stream.getvalue(), request.headers)

    def inflate(self, limits: Limits) -> bytes:
        """Its bytes, with any Content-Encoding undone."""
        content, coding = self._unread.pop(), self._headers.get("content-encoding", "").strip().lower()
        if coding in ("", "identity") or not content:
            return content
        if coding not in WINDOW_BITS:
            raise _malformed(f"Content-Encoding {coding} is not supported; use gzip, deflate or none")
        inflated = io.BytesIO()
        try:
            for piece in _decompress(content, coding):
                size = inflated.tell() + len(piece)
                enforce_limit(
                    "max_body_bytes", limits.max_body_bytes, size, "the size in bytes of what has been inflated so far"
                )
                request_context.current().require_caller()
                budget.hold(len(piece), "inflating the body")
                inflated.write(piece)
        except zlib.error as error:
            raise _malformed(f"the body is not valid {coding}: {error}") from None
        return inflated.getvalue()

    def decode(self, limits: Limits) -> tuple[Any, Parts]:
        """Its JSON and its files. Whatever is not multipart is taken for JSON, since `curl -d` calls that a form."""

        def reserve(size: int, copies: int) -> None:
            with as_validation_result():
                enforce_limit(
                    "max_tensor_bytes",
                    limits.max_tensor_bytes,
                    size,
                    "the size in bytes of the tensors read from files so far",
                )
            budget.hold(copies, "converting a file's values")

        if self.is_form:
            with budget.borrow(len(self._unread[0]), "reading the form"):
                files = _by_field(
                    asyncio.run(_Form(self._headers, _chunks(self._unread.pop()), limits, _JSON_PART).read())
                )
        else:
            files = {_JSON_PART: self._unread.pop()}
        if _JSON_PART not in files:
            raise _malformed(f"a multipart request needs a part named {_JSON_PART!r} that holds the JSON")
        return decoding.load(files.pop(_JSON_PART), limits), Parts(files, reserve)

    @property
    def is_form(self) -> bool:
        return self._headers.get("content-type", "").lower().startswith("multipart/form-data")

    def files(self, limits: Limits) -> list[tuple[str, bytes]]:
        """The files in a form, which may have been sent compressed, each with its name."""
        content = self.inflate(limits)
        with budget.borrow(len(content), "reading the form"):
            form = _Form(self._headers, _chunks(content), limits, text_part=None)
            del content
            return [(_file_name(field, name), data) for field, name, data in asyncio.run(form.read())]


def _by_field(parts: list[tuple[str, str, bytes]]) -> dict[str, bytes]:
    files = {}
    for field, _, data in parts:
        if field in files:
            raise _malformed(f"the form has two parts named {field!r}")
        files[field] = data
    return files


def _file_name(field: str, name: str) -> str:
    """A part's file name, unless that is a client's placeholder, or its field is named like a file."""
    return field if name in _PLACEHOLDERS or "." in field or "/" in field else name


def _malformed(message: str) -> Refusal:
    return Refusal.of("malformed_request", message)


def _decompress(content: bytes, coding: str) -> Iterator[bytes]:
    stream, source, pending = zlib.decompressobj(WINDOW_BITS[coding]), io.BytesIO(content), b""
    while (pending := pending or source.read(_COMPRESSED_STEP_BYTES)) or not stream.eof:
        if stream.eof:
            if coding != "gzip":
                raise zlib.error("there are bytes after its end")
            # A gzip member may be followed by zeros, and by further members.
            if not (pending := pending.lstrip(b"\0")):
                continue
            stream = zlib.decompressobj(WINDOW_BITS[coding])
        piece = stream.decompress(pending, _STEP_BYTES)
        if not (pending or piece or stream.eof):
            raise zlib.error("it is cut short")
        pending = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield piece


async def _chunks(content: bytes) -> AsyncGenerator[bytes, None]:
    for start in range(0, len(content), _STEP_BYTES):
        yield content[start : start + _STEP_BYTES]


class _Form(MultiPartParser):
    """Starlette's form parser, made to keep every part as bytes and to refuse a form that is cut short."""

    # Never spool to disk, which a container may not have.
    spool_max_size = 0

    def __init__(
        self, headers: Headers, chunks: AsyncGenerator[bytes, None], limits: Limits, text_part: str | None
    ) -> None:
        super().__init__(headers, chunks, max_files=limits.max_parts)
        self._limits, self._text_part, self._ended = limits, text_part, False

    async def read(self) -> list[tuple[str, str, bytes]]:
        """Each part's field, file name and bytes."""
        try:
            form = await self.parse()
            if not self._ended:
                raise ValueError("it ends before its last boundary")
        except (MultiPartException, ValueError) as error:
            raise _malformed(f"the multipart form cannot be read: {error.__cause__ or error}") from None
        # `read` would copy the bytes. `_file` is the documented way to a spooled file's BytesIO.
        parts = [
            (field, each.filename or "", each.file._file.getvalue())  # type: ignore[union-attr]
            for field, each in form.multi_items()
        ]
        await form.close()
        return parts

    def on_headers_finished(self) -> None:
        enforce_limit("max_parts", self._limits.max_parts, len(self.items) + 1, "the number of parts so far")
        super().on_headers_finished()
        if (part := self._current_part).file is None:
            if (name := part.field_name) != self._text_part:
                ending = ".npy" if self._text_part else ""
                raise _malformed(f"the part {name!r} must be a file: with curl, -F {name}=@FILE{ending}")
            # As a text field, the JSON would be decoded to a string of up to four times its size.
            part.file = UploadFile(SpooledTemporaryFile())  # type: ignore[arg-type]  # noqa: SIM115

    def on_end(self) -> None:
        self._ended = True
