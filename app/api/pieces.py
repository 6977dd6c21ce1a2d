"""A reply that is sent from where its parts already are."""

import asyncio
from collections.abc import Mapping, Sequence

from fastapi.responses import Response
from starlette.types import Receive, Scope, Send

from schemas.recycling import Content

# A server copies what its socket does not take at once.
_STEP_BYTES = 2**20


class _InPieces(Response):
    def __init__(self, pieces: Sequence[Content], length: int, headers: Mapping[str, str], media_type: str) -> None:
        super().__init__(headers={**headers, "Content-Length": str(length)}, media_type=media_type)
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # Nothing else that holds this object need keep an arena in use.
        pieces, self._pieces = self._pieces, ()
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for piece in pieces:
            for start in range(0, len(piece), _STEP_BYTES):
                body = bytes(piece[start : start + _STEP_BYTES])
                await send({"type": "http.response.body", "body": body, "more_body": True})
                # Sending waits only for a caller who is slow, and not for one who is quick or gone.
                await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": b""})


def respond(pieces: Sequence[Content], headers: Mapping[str, str], media_type: str) -> Response:
    if (length := sum(map(len, pieces))) <= _STEP_BYTES or len(pieces) == 1:
        return Response(b"".join(pieces), headers=headers, media_type=media_type)
    return _InPieces(pieces, length, headers, media_type)
