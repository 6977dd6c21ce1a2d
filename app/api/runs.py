"""The routes that run or validate something."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

from fastapi import APIRouter, Request
from fastapi.responses import Response

from app.api import openapi, pieces, rights
from app.api.admission import Admission
from app.api.bodies import Body
from app.graph.request import EXAMPLE, GraphRequest
from app.service import replies
from app.service.limiting import limit_nodes
from app.service.outcome import Outcome
from app.service.runs import Service
from kernels.caller import EXAMPLES
from kernels.op import Op
from kernels.registry import OPS
from schemas.base import Model, Strict, parse
from schemas.errors import UnusableTensor, as_verdict
from schemas.kernel import KernelOutline, KernelRequest, KernelSource
from schemas.options import RunOptions
from schemas.reply import Reply, Validation
from schemas.signature import SignatureRequest, Signatures

NPZ = "application/x-npz"
BODIES: list[type[Strict]] = [
    KernelRequest,
    KernelOutline,
    SignatureRequest,
    GraphRequest,
    *(op.request for op in OPS.values()),
]
_RUN_RESPONSES = {200: {"model": Reply, "content": {NPZ: {}}}, **openapi.ERRORS}


def _documented(model: type[Strict], examples: dict[str, dict[str, Any]]) -> dict[str, Any]:
    body = openapi.request_body(model, examples)
    if model is GraphRequest:
        return body | rights.needed("send kernels", "if a node is a kernel")
    return body | rights.needed("send kernels") if issubclass(model, KernelSource) else body


class RunRoutes:
    def __init__(self, service: Service, admission: Admission) -> None:
        self._service = service
        self._admission = admission
        self.router = APIRouter(prefix="/v1")
        for op in OPS.values():
            self._add_op(op)
        self._add_run("/kernels/run", "run_kernel", "kernels", KernelRequest, EXAMPLES, service.run_kernel)
        self._add_validate(
            "/kernels/validate", "validate_kernel", "kernels", KernelOutline, EXAMPLES, service.validate_kernel
        )
        self._add_signature()
        examples = {"a convolution and its gradients": EXAMPLE}
        self._add_run("/graphs/run", "run_graph", "graphs", GraphRequest, examples, service.run_graph)
        self._add_validate(
            "/graphs/validate", "validate_graph", "graphs", GraphRequest, examples, service.validate_graph
        )

    def _parse(self, request: Request, body: Body, model: type[Model]) -> Model:
        limits = self._service.limits
        decoded, files = body.decode(limits)
        # A graph is judged by these first, since its nodes take long to parse.
        nodes = decoded.get("nodes") if model is GraphRequest and isinstance(decoded, dict) else None
        if isinstance(nodes, list):
            if any(isinstance(node, dict) and node.get("op") == "kernel" for node in nodes):
                rights.require(request.scope, "send kernels")
            with as_verdict():
                limit_nodes(limits, len(nodes))
        return parse(model, decoded, files)

    def _add_run(
        self,
        path: str,
        name: str,
        tag: str,
        model: type[RunOptions],
        examples: dict[str, dict[str, Any]],
        run: Callable[[Any, bool], Outcome],
    ) -> None:
        async def route(request: Request) -> Response:
            started, as_npz = time.perf_counter(), NPZ in request.headers.get("accept", "").lower()

            def work(body: Body) -> Response:
                parsed = self._parse(request, body, model)
                if as_npz:
                    # An archive holds every value, whatever `returns` asks of its JSON.
                    outcome = run(parsed.model_copy(update={"returns": "data"}), False)
                    return pieces.respond(replies.as_npz(outcome, parsed.returns, started), {}, NPZ)
                outcome = run(parsed, parsed.returns == "data")
                return Response(replies.as_json(outcome, parsed.returns, started), media_type="application/json")

            return await self._admission.with_body(request, work)

        self.router.post(
            path,
            name=name,
            operation_id=name,
            tags=[tag],
            description=model.__doc__,
            responses=_RUN_RESPONSES,
            openapi_extra=_documented(model, examples),
        )(route)

    def _add_signature(self) -> None:
        def describe(request: Request, body: Body) -> Response:
            signatures = self._service.describe(self._parse(request, body, SignatureRequest))
            return Response(signatures.model_dump_json(exclude_none=True), media_type="application/json")

        async def route(request: Request) -> Response:
            return await self._admission.with_body(request, partial(describe, request))

        self.router.post(
            "/kernels/signature",
            name="kernel_signature",
            operation_id="kernel_signature",
            tags=["kernels"],
            description=SignatureRequest.__doc__,
            responses={200: {"model": Signatures}, **openapi.ERRORS},
            openapi_extra=_documented(SignatureRequest, {"scale": {"source": EXAMPLES["fixed"]["source"]}}),
        )(route)

    def _add_op(self, op: Op[Any]) -> None:
        path, examples, service = f"/ops/{op.name}", {op.name: op.example}, self._service
        self._add_run(path, f"run_{op.name}", "ops", op.request, examples, partial(service.run_op, op))
        validate = partial(service.validate_op, op)
        self._add_validate(f"{path}/validate", f"validate_{op.name}", "ops", op.request, examples, validate)

    def _add_validate(
        self,
        path: str,
        name: str,
        tag: str,
        model: type[RunOptions],
        examples: dict[str, dict[str, Any]],
        validate: Callable[[Any], Validation],
    ) -> None:
        def work(request: Request, body: Body) -> Response:
            try:
                verdict = validate(self._parse(request, body, model))
            except UnusableTensor as refusal:
                verdict = Validation(valid=False, errors=refusal.problems)
            return Response(verdict.model_dump_json(exclude_none=True), media_type="application/json")

        async def route(request: Request) -> Response:
            return await self._admission.with_body(request, partial(work, request))

        self.router.post(
            path,
            name=name,
            operation_id=name,
            tags=[tag],
            description=model.__doc__
            if model is KernelOutline
            else "The same body, with values optional. Touches no device.",
            responses={200: {"model": Validation}, **openapi.ERRORS},
            openapi_extra=_documented(model, examples),
        )(route)
