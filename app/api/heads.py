"""Bounds a request's line and headers, which uvicorn's quick parser collects without end, before any key is seen."""

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from schemas.errors import Refusal

LONGEST_HEAD = 2**16


class BoundedHeads(HttpToolsProtocol):
    """For uvicorn's `http`. A chunked body's trailers count as headers."""

    _pending = 0

    def data_received(self, data: bytes) -> None:
        self._pending += len(data)
        super().data_received(data)
        if self._pending > LONGEST_HEAD and not self.transport.is_closing():
            message = f"the request's line and headers have more than {LONGEST_HEAD:,} bytes"
            body = Refusal.of("limit_exceeded", message).body().model_dump_json(exclude_none=True).encode()
            head = b"HTTP/1.1 413 Content Too Large\r\ncontent-type: application/json\r\nconnection: close\r\n"
            self.transport.write(b"%bcontent-length: %d\r\n\r\n%b" % (head, len(body), body))
            self.transport.close()

    def on_headers_complete(self) -> None:
        self._pending = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._pending = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._pending = 0
        super().on_message_complete()
