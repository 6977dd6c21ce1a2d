"""The peers of `over_http`: FastAPI routes that do nothing, under uvicorn as Fencepost is. It takes a socket."""

import socket
import sys

import uvicorn
from fastapi import FastAPI, Request, Response

app = FastAPI()


@app.post("/empty")
async def empty() -> Response:
    return Response()


@app.post("/echo")
async def echo(request: Request) -> Response:
    return Response(await request.body())


if __name__ == "__main__":
    config = uvicorn.Config(app, log_level="error", access_log=False, ws="none", timeout_keep_alive=600)
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
