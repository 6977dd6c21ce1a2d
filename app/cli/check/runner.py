"""Reads each file, sends its cases to the service, and collects the results."""

import base64
import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from app import files
from app.cli.check import request_file
from app.cli.check.cases import Case, CaseResult
from app.cli.check.request_file import KERNEL_ROUTE, SEARCH_ROUTE, Body
from app.cli.check.sim import launch
from schemas.diagnostics import Coverage
from schemas.errors import Refusal
from schemas.options import Returns
from schemas.reply import Reply
from schemas.search import SearchProgress, SearchReply
from schemas.signature import Signature, Signatures

Model = TypeVar("Model", bound=BaseModel)
OnProgress = Callable[[SearchProgress], None]


class Client(Protocol):
    """A connection to the service, local or remote. It returns a reply's JSON, or raises a Refusal."""

    def run(self, route: str, body: Body, parts: Mapping[str, bytes]) -> bytes: ...

    def search(self, body: Body, parts: Mapping[str, bytes], on_progress: OnProgress) -> bytes: ...

    def describe(self, body: Body) -> bytes: ...

    def close(self) -> None: ...


@dataclass(frozen=True)
class Checker:
    """Runs the cases of files through a client. A refusal at any step becomes that case's result."""

    client: Client
    # The command line's `checks` and `device`, which win over a file's.
    overrides: dict[str, str]
    warnings_fail: bool = False
    # Whether replies are to be printed. If not, the values of outputs are not even asked for.
    keeps_json: bool = False
    # Whether a search's first failure is to be run once more, for its maps.
    draws_maps: bool = False

    def check(self, path: Path, on_progress: OnProgress = lambda _: None) -> Iterator[CaseResult]:
        is_launch_file, text = path.suffix.lower() == ".sim", ""
        try:
            if path.suffix.lower() in (".cl", ".h"):
                advice = f"`fencepost init {files.shown(path)}` writes one"
                raise files.fault(path, f"this is source, and check takes a request (.json) or a .sim; {advice}")
            text = files.read_text(path)
            cases = [Case(path, text=text)] if is_launch_file else request_file.read(path, text)
        except Refusal as refusal:
            yield self.refused(Case(path, text=text), refusal)
            return
        for case in cases:
            yield self._run(case, is_launch_file, on_progress)
            case.parts.clear()

    def signatures(self, case: Case) -> list[Signature]:
        body = {key: value for key, value in case.body.items() if key in ("kernel", "options")}
        body |= {key: value for key, value in self.overrides.items() if key == "device"}
        return _read(Signatures, _submit(case, body, self.client.describe)).kernels

    def _run(self, case: Case, is_launch_file: bool, on_progress: OnProgress) -> CaseResult:
        started, reply, search = time.perf_counter(), None, None
        try:
            route = KERNEL_ROUTE if is_launch_file else request_file.route_of(case)
            if is_launch_file:
                launch.resolve(case, lambda case: self.signatures(case)[0])
            else:
                request_file.resolve(case, route)
            body = {"checks": "full"} | case.body | self.overrides
            if route == SEARCH_ROUTE:
                raw = _submit(case, body, lambda whole: self.client.search(whole, case.parts, on_progress))
                search = _read(SearchReply, raw)
            else:
                if not self.keeps_json and body.get("returns", "data") in get_args(Returns):
                    body["returns"] = "base64" if case.dumps else "summary"
                raw = _submit(case, body, lambda whole: self.client.run(route, whole, case.parts))
                reply = _read(Reply, raw)
        except MemoryError:
            return self.refused(case, Refusal.of("limit_exceeded", "this machine ran out of memory"))
        except Refusal as refusal:
            return self.refused(case, refusal, time.perf_counter() - started)
        return CaseResult(
            path=case.path,
            case=case.name,
            text=case.text,
            files=case.files,
            json=raw if self.keeps_json else b"",
            reply=reply and reply.model_copy(update={"outputs": {}, "gradients": None}),
            search=search,
            buffers=reply.diagnostics.buffers if reply else self._maps_of_failure(case, search),
            produced=_produced(body, reply),
            dumped=_dumped(case, reply) if reply and not self.keeps_json else "",
            seconds=time.perf_counter() - started,
            warnings_fail=self.warnings_fail,
        )

    def _maps_of_failure(self, case: Case, search: SearchReply | None) -> list[Coverage]:
        if self.draws_maps and search and search.failures and search.checks == "full":
            # The search's verdict stands without them.
            with contextlib.suppress(Refusal):
                body = search.failures[0].request | {"returns": "summary"}
                return _read(Reply, self.client.run(KERNEL_ROUTE, body, case.parts)).diagnostics.buffers
        return []

    @staticmethod
    def refused(case: Case, refusal: Refusal, seconds: float = 0) -> CaseResult:
        return CaseResult(
            path=case.path,
            case=case.name,
            text=case.text,
            files=case.files,
            json=refusal.body().model_dump_json(exclude_none=True).encode(),
            problems=refusal.problems,
            seconds=seconds,
        )


def _submit(case: Case, body: Body, send: Callable[[Body], bytes]) -> bytes:
    """Sends the body with its kernels' texts, and sends again with each header that a macro turns out to name."""
    while True:
        texts = {node: sources.texts() for node, sources in case.sources.items()}
        whole = body | texts.pop(None, {})
        if texts:
            whole["nodes"] = [
                each | texts.get(str(each.get("name")), {}) if isinstance(each, dict) else each
                for each in body["nodes"]
            ]
        try:
            return send(whole)
        except Refusal as refusal:
            if (sources := case.sources.get(refusal.problems[0].node)) is None:
                raise
            sources.supply(refusal)


def _produced(body: Body, reply: Reply | None) -> list[str]:
    """The buffers in which an element that nothing wrote is worth showing."""
    if isinstance(arguments := body.get("args"), list):
        return [each["name"] for each in arguments if each.get("role") in ("output", "scratch")]
    return list(reply.outputs) if reply else []


def _read(model: type[Model], raw: bytes) -> Model:
    try:
        return model.model_validate_json(raw)
    except ValidationError as error:
        message = f"the server's answer is not one that this version of Fencepost knows: {error.errors()[0]['msg']}"
        raise Refusal.of("no_server", message) from None


def _dumped(case: Case, reply: Reply) -> str:
    return "".join(
        dump.spell(base64.b64decode(reply.outputs[dump.name].base64 or "") if dump.initial is None else dump.initial)
        for dump in case.dumps
    )
