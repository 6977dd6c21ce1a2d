"""Sends requests to a server."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from functools import partial

import httpx
import orjson
from pydantic import ValidationError

from app.cli.check.request_file import SEARCH_ROUTE, Body
from app.cli.check.runner import OnProgress
from app.settings import is_loopback
from schemas.errors import ErrorBody, Refusal
from schemas.search import NDJSON, SearchEvent

_CONNECT_S = 10
# Beyond a request's own `timeout_s`, for builds and for waiting in the server's queue.
_PATIENCE_S = 900
_WAITS_WHEN_OVERLOADED_S = (1, 2, 4, 8, 15)


def _lines(response: httpx.Response) -> Iterator[bytes]:
    """httpx's own `iter_lines` also breaks at U+2028, which a source in a JSON string may hold."""
    pending = bytearray()
    for chunk in response.iter_bytes():
        first, *rest = chunk.split(b"\n")
        pending += first
        for piece in rest:
            yield bytes(pending)
            pending = bytearray(piece)


class Remote:
    """The client that calls a server over HTTP. It retries while the server is overloaded."""

    def __init__(self, address: str, key: str | None) -> None:
        """Raises a Refusal for an address or a key that cannot be used."""
        try:
            url = httpx.URL(address if "://" in address else f"http://{address}")
            if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
                raise httpx.InvalidURL("it must look like http://host:8000")
        except (httpx.InvalidURL, ValueError) as error:
            raise Refusal.of("invalid_request", f"--server is not a URL: {error}") from None
        if key and not (key.strip().isascii() and key.strip().isprintable()):
            raise Refusal.of("invalid_request", "the API key has a character that no HTTP header can hold")
        self._shown = str(url.copy_with(userinfo=b""))
        headers = {"Authorization": f"Bearer {key.strip()}"} if key and key.strip() else {}
        # A proxy from the environment would take "this machine" to mean its own.
        self._client = httpx.Client(base_url=url, headers=headers, trust_env=not is_loopback(url.host))
        self._unreachable: Refusal | None = None

    def run(self, route: str, body: Body, parts: Mapping[str, bytes]) -> bytes:
        with self._posting(route, body, parts) as response:
            return response.read()

    def search(self, body: Body, parts: Mapping[str, bytes], on_progress: OnProgress) -> bytes:
        with self._posting(SEARCH_ROUTE, body, parts, NDJSON) as response:
            for line in _lines(response):
                try:
                    event = SearchEvent.model_validate_json(line)
                except ValidationError:
                    raise Refusal.of("no_server", f"{self._shown} answered, but not as Fencepost does") from None
                if event.progress:
                    on_progress(event.progress)
                elif event.error:
                    raise Refusal(event.error.errors)
                elif event.reply:
                    return orjson.dumps(orjson.loads(line)["reply"])
        raise Refusal.of("no_server", f"{self._shown} ended the search with no result")

    def describe(self, body: Body) -> bytes:
        return self.run("kernels/signature", body, {})

    def close(self) -> None:
        self._client.close()

    @contextlib.contextmanager
    def _posting(
        self, route: str, body: Body, parts: Mapping[str, bytes], accept: str = "application/json"
    ) -> Iterator[httpx.Response]:
        """A response that is a success, whose body is still to be read."""
        if self._unreachable:
            raise self._unreachable
        try:
            for wait in (*_WAITS_WHEN_OVERLOADED_S, None):
                with self._stream(route, body, parts, accept) as response:
                    if response.status_code == 200:
                        yield response
                        return
                    refusal = self._refusal(response)
                if refusal.code != "overloaded" or wait is None:
                    raise refusal
                time.sleep(wait)
        except (httpx.ConnectError, httpx.ConnectTimeout, UnicodeError) as error:
            self._unreachable = Refusal.of("no_server", f"cannot reach {self._shown}: {error}")
            raise self._unreachable from None
        except httpx.HTTPError as error:
            raise Refusal.of("no_server", f"{self._shown} gave no answer: {error or type(error).__name__}") from None

    def _stream(
        self, route: str, body: Body, parts: Mapping[str, bytes], accept: str
    ) -> contextlib.AbstractContextManager[httpx.Response]:
        asked = body.get("timeout_s")
        run_s = min(max(asked, 0), 2_000_000) if isinstance(asked, int | float) else 0
        timeout = httpx.Timeout(_PATIENCE_S + run_s, connect=_CONNECT_S)
        post = partial(self._client.stream, "POST", f"v1/{route}", timeout=timeout)
        if parts:
            return post(files={"request": orjson.dumps(body), **parts}, headers={"Accept": accept})
        return post(content=orjson.dumps(body), headers={"Accept": accept, "Content-Type": "application/json"})

    def _refusal(self, response: httpx.Response) -> Refusal:
        try:
            problems = ErrorBody.model_validate_json(response.read()).errors
        except ValidationError:
            problems = []
        if problems:
            return Refusal(problems)
        moved = f", to {response.headers['location']}" if response.has_redirect_location else ""
        message = (
            f"{self._shown} answered {response.status_code} {response.reason_phrase}{moved}, and not as Fencepost does"
        )
        return Refusal.of("no_server", message)
