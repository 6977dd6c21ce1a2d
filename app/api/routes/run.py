"""The routes that run or validate an op, a kernel or a graph."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response
from pydantic import BaseModel

from app import budget
from app.api import auth, openapi, responses
from app.api.admission import Admission
from app.api.body import Body
from app.api.progress import ProgressResponse
from app.graph.request import EXAMPLE, GraphRequest
from app.search.engine import OnProgress
from app.service import replies
from app.service.limits import limit_nodes
from app.service.runs import Service
from app.service.search import first_body
from app.service.workload import Outcome
from app.settings import Limits
from kernels.caller import EXAMPLES
from kernels.registry import OPS
from schemas.base import Model, Strict, parse
from schemas.errors import Refusal, UnusableTensor, as_validation_result
from schemas.kernel import KernelOutline, KernelRequest, KernelSource
from schemas.options import RunOptions
from schemas.reply import Reply, Validation
from schemas.search import NDJSON, SearchReply, SearchRequest
from schemas.signature import SignatureRequest, Signatures

NPZ = "application/x-npz"
BODIES: list[type[Strict]] = [
    KernelRequest,
    KernelOutline,
    SignatureRequest,
    SearchRequest,
    GraphRequest,
    *(op.request for op in OPS.values()),
]
_VALIDATES = "The same body, with values optional. Touches no device."
# A node's plan, forward and backward, in the server and the worker.
_NODE_BYTES = 2**17
_SEARCH = {
    "source": EXAMPLES["one past the end"]["source"],
    "vary": {"n": {"min": 1, "max": 64}},
    "global_size": ["round_up(n, 8)"],
    "local_size": [8],
    "args": [
        {"name": "x", "role": "input", "shape": ["n"], "fill": {"kind": "random"}},
        {"name": "y", "role": "output", "shape": ["n"]},
        {"name": "n", "value": "n"},
    ],
}

_Examples = dict[str, dict[str, Any]]
# Its last argument is when the request came.
_Work = Callable[[Request, Body, float], Response]


def router(service: Service, admission: Admission) -> APIRouter:
    """The `/v1` routes for ops, kernels and graphs: one to run each, and one to validate it."""
    routes, limits = APIRouter(prefix="/v1"), service.limits

    def add(
        path: str, name: str, work: _Work, success: dict[str, Any], about: str | None, body: dict[str, Any]
    ) -> None:
        async def answer(request: Request) -> Response:
            started = time.perf_counter()
            return await admission.with_body(request, lambda received: work(request, received, started))

        routes.post(
            path,
            name=name,
            operation_id=name,
            tags=[path.split("/")[1]],
            description=about,
            responses={200: success, **openapi.ERRORS},
            openapi_extra=body,
        )(answer)

    def add_run(path: str, name: str, model: type[Strict], examples: _Examples, run: Callable[..., Outcome]) -> None:
        def work(request: Request, body: Body, started: float) -> Response:
            parsed = _parse(request, body, model, limits)
            assert isinstance(parsed, RunOptions)
            if NPZ in request.headers.get("accept", "").lower():
                # An archive holds every value, whatever `returns` asks of its JSON.
                outcome = run(parsed.model_copy(update={"returns": "data"}))
                return responses.respond(replies.as_npz(outcome, parsed.returns, started), {}, NPZ)
            outcome = run(parsed, as_lists=parsed.returns == "data")
            return responses.respond([replies.as_json(outcome, parsed.returns, started)], {}, "application/json")

        success = {"model": Reply, "content": {NPZ: {}}}
        add(path, f"run_{name}", work, success, model.__doc__, _documented(model, examples))

    def add_validate(
        path: str, name: str, model: type[Strict], examples: _Examples, validate: Callable[[Any], Validation]
    ) -> None:
        def work(request: Request, body: Body, _: float) -> Response:
            try:
                return _as_json(validate(_parse(request, body, model, limits)))
            except UnusableTensor as refusal:
                return _as_json(Validation(valid=False, errors=refusal.problems))

        about = model.__doc__ if model is KernelOutline else _VALIDATES
        add(f"{path}/validate", f"validate_{name}", work, {"model": Validation}, about, _documented(model, examples))

    def describe(request: Request, body: Body, _: float) -> Response:
        return _as_json(service.describe(_parse(request, body, SignatureRequest, limits)))

    async def search(request: Request) -> Response:
        def work(body: Body, on_progress: OnProgress | None = None) -> SearchReply:
            return service.search(_parse(request, body, SearchRequest, limits), on_progress)

        if NDJSON in request.headers.get("accept", "").lower():
            return ProgressResponse(partial(admission.with_body, request), work)
        return await admission.with_body(request, lambda body: _as_json(work(body)))

    for name, op in OPS.items():
        add_run(f"/ops/{name}", name, op.request, {name: op.example}, partial(service.run_op, op))
        add_validate(f"/ops/{name}", name, op.request, {name: op.example}, partial(service.validate_op, op))
    add_run("/kernels/run", "kernel", KernelRequest, EXAMPLES, service.run_kernel)
    add_validate("/kernels", "kernel", KernelOutline, EXAMPLES, service.validate_kernel)
    source = _documented(SignatureRequest, {"scale": {"source": EXAMPLES["fixed"]["source"]}})
    add("/kernels/signature", "kernel_signature", describe, {"model": Signatures}, SignatureRequest.__doc__, source)
    routes.post(
        "/kernels/search",
        name="search_kernel",
        operation_id="search_kernel",
        tags=["kernels"],
        description=SearchRequest.__doc__,
        responses={200: {"model": SearchReply, "content": {NDJSON: {}}}, **openapi.ERRORS},
        openapi_extra=_documented(SearchRequest, {"a range that is rounded up": _SEARCH}),
    )(search)
    graphs = {"a convolution and its gradients": EXAMPLE}
    add_run("/graphs/run", "graph", GraphRequest, graphs, service.run_graph)
    add_validate("/graphs", "graph", GraphRequest, graphs, service.validate_graph)
    return routes


def _documented(model: type[Strict], examples: _Examples) -> dict[str, Any]:
    body = openapi.request_body(model, examples, or_form=True)
    if model is GraphRequest:
        return body | auth.documented("send kernels", "if a node is a kernel")
    return body | auth.documented("send kernels") if issubclass(model, KernelSource | SearchRequest) else body


def _parse(request: Request, body: Body, model: type[Model], limits: Limits) -> Model:
    decoded, files = body.decode(limits)
    # A graph's permission and size are checked first, since its nodes take long to parse.
    nodes = decoded.get("nodes") if model is GraphRequest and isinstance(decoded, dict) else None
    if isinstance(nodes, list):
        if any(isinstance(node, dict) and node.get("op") == "kernel" for node in nodes):
            auth.require(request.scope, "send kernels")
        with as_validation_result():
            limit_nodes(limits, len(nodes))
        budget.hold(_NODE_BYTES * len(nodes), "planning the graph", ("nodes",))
    if model is SignatureRequest and isinstance(decoded, dict) and "vary" in decoded:
        # A search's options may hold expressions.
        decoded = first_body(parse(SearchRequest, decoded))
    if model in (KernelRequest, KernelOutline) and isinstance(decoded, dict) and "vary" in decoded:
        raise Refusal.of("invalid_request", "vary: this request is a search; post it to /v1/kernels/search", ("vary",))
    return parse(model, decoded, files)


def _as_json(reply: BaseModel) -> Response:
    return Response(reply.model_dump_json(exclude_none=True), media_type="application/json")
