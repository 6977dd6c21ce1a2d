"""The web pages: the workbench and Swagger UI. Everything that they load comes from this server."""

import secrets
from importlib.resources import files

from fastapi import FastAPI
from fastapi.responses import HTMLResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope

from app.api import example_model

# Swagger UI sets styles inline and draws its icons from data URLs.
_DOCS_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; frame-ancestors 'none'"
# The nonce is for the one style sheet that CodeMirror makes.
_WORKBENCH_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self' 'nonce-{nonce}'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)


class _Assets(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        # After an upgrade, a browser must not mix the modules that it kept with new ones.
        response.headers["Cache-Control"] = "no-cache"
        # The pages' own files are here too, and must not work without their policies.
        response.headers["Content-Security-Policy"] = "default-src 'none'; frame-ancestors 'none'"
        return response


def install(app: FastAPI) -> None:
    docs, index = (files("app").joinpath(f"web/{name}.html").read_text("utf-8") for name in ("docs", "index"))

    @app.get("/static/example.onnx", include_in_schema=False)
    def example_file() -> Response:
        return Response(example_model.onnx_file(), media_type="application/octet-stream")

    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_offline", "static")]))
    app.mount("/static", _Assets(packages=[("app", "web")]))

    @app.api_route("/docs", methods=["GET", "HEAD"], include_in_schema=False)
    async def swagger_ui() -> HTMLResponse:
        return HTMLResponse(docs, headers={"Content-Security-Policy": _DOCS_POLICY})

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def workbench() -> HTMLResponse:
        nonce = secrets.token_urlsafe(18)
        headers = {"Content-Security-Policy": _WORKBENCH_POLICY.format(nonce=nonce), "Cache-Control": "no-store"}
        return HTMLResponse(index.replace("{nonce}", nonce), headers=headers)
