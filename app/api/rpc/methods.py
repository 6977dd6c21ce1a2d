"""The gRPC methods: each decodes its request, asks the protocol, and encodes the reply."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from app.api.auth import Caller, Permission
from app.api.protocol import InferenceProtocol
from app.api.routes.health import Readiness
from app.api.rpc import messages, tensors
from app.api.rpc.messages import serialise, values_of
from schemas.base import parse
from schemas.errors import Refusal
from schemas.protocol import UnloadRequest

_SERVICE = "/inference.GRPCInferenceService/"
_YES, _NO = serialise("Flag", value=True), serialise("Flag", value=False)


@dataclass(frozen=True)
class Probe:
    """A method that needs no key and no slot, and whose request is never read. It answers `no` if `check` refuses."""

    check: Callable[[], None]
    yes: bytes = _YES
    no: bytes = _NO


@dataclass(frozen=True)
class Method:
    """A method that needs a key. `answer` is given the request's bytes, in a thread."""

    answer: Callable[[bytes, Caller], bytes]
    permission: Permission | None = None
    # As over HTTP, a description of a model does not wait behind the inferences.
    needs_slot: bool = True
    # Whether it takes any number of requests, and answers a refusal with a message.
    streams: bool = False
    # Its answer where the model does not serve, if that is no error.
    unserved: bytes | None = None


def stream_error(text: str, request_id: str) -> bytes:
    return serialise("StreamReply", error_message=text, infer_response={"id": request_id})


class StreamRefusal(Refusal):
    """The refusal of one request in a stream, with the id by which its sender knows it."""

    request_id = ""


class _Answers:
    def __init__(self, protocol: InferenceProtocol) -> None:
        self._protocol, self._limits = protocol, protocol.limits

    def _version(self, request: bytes) -> tuple[str, str | None]:
        message = messages.parse("ModelVersion", request, self._limits)
        return message.name, message.version or None

    def _of_repository(self, name: str, request: bytes) -> Any:
        if (message := messages.parse(name, request, self._limits)).repository_name:
            raise Refusal.of("invalid_request", "this server has one folder of models, so leave repository_name empty")
        return message

    def about(self, _: bytes, __: Caller) -> bytes:
        return serialise("ServerMetadata", **self._protocol.about.model_dump())

    def ready(self, request: bytes, _: Caller) -> bytes:
        return serialise("Flag", value=self._protocol.ready(*self._version(request)).ready)

    def metadata(self, request: bytes, _: Caller) -> bytes:
        return serialise("ModelMetadata", **self._protocol.metadata(*self._version(request)).model_dump())

    def config(self, request: bytes, _: Caller) -> bytes:
        config = self._protocol.config(*self._version(request))
        return serialise("ConfigReply", config=config.model_dump(exclude_none=True))

    def statistics(self, request: bytes, _: Caller) -> bytes:
        name, version = self._version(request)
        return serialise("StatisticsReply", **self._protocol.statistics(name or None, version).model_dump())

    def _infer(
        self, message: Any, raw: list[memoryview], started: float, encode: Callable[[dict[str, Any]], bytes]
    ) -> bytes:
        return self._protocol.infer(
            message.model_name,
            message.model_version or None,
            lambda _: tensors.read(message, raw, self._limits),
            lambda asked, version, answer: encode(tensors.write(asked, version, answer, self._limits, started)),
        )

    def infer(self, request: bytes, _: Caller) -> bytes:
        started, (message, raw) = time.perf_counter(), messages.parse_inference(request, self._limits)
        return self._infer(message, raw, started, lambda fields: serialise("InferReply", **fields))

    def infer_in_stream(self, request: bytes, _: Caller) -> bytes:
        started, (message, raw) = time.perf_counter(), messages.parse_inference(request, self._limits)

        def encode(fields: dict[str, Any]) -> bytes:
            # Triton's clients look for it, since some of its models answer a request many times.
            fields["parameters"]["triton_final_response"] = {"flag": True}
            return serialise("StreamReply", infer_response=fields)

        try:
            return self._infer(message, raw, started, encode)
        except Refusal as refusal:
            named = StreamRefusal(refusal.problems)
            named.request_id = message.id
            raise named from None

    def index(self, request: bytes, _: Caller) -> bytes:
        entries = self._protocol.index(self._of_repository("IndexRequest", request).ready)
        return serialise("IndexReply", models=[each.model_dump() for each in entries])

    def load(self, request: bytes, caller: Caller) -> bytes:
        message = self._of_repository("Change", request)
        parameters = values_of(message.parameters)
        for key, value in parameters.items():
            if not isinstance(value, str | bytes):
                cause = f"the parameter {key[:100]!r} must be a string or bytes, not {value}"
                raise Refusal.of("invalid_request", cause, ("parameters", key))
        self._protocol.load(message.model_name, parameters, caller)
        return b""

    def unload(self, request: bytes, _: Caller) -> bytes:
        message = self._of_repository("Change", request)
        parse(UnloadRequest, {"parameters": values_of(message.parameters)})
        self._protocol.unload(message.model_name)
        return b""


def table(protocol: InferenceProtocol, readiness: Readiness) -> dict[str, Method | Probe]:
    """Every method, by its path."""
    answers = _Answers(protocol)
    methods: dict[str, Method | Probe] = {
        "ServerLive": Probe(lambda: None),
        "ServerReady": Probe(readiness.require),
        "ServerMetadata": Method(answers.about, needs_slot=False),
        "ModelReady": Method(answers.ready, needs_slot=False, unserved=_NO),
        "ModelMetadata": Method(answers.metadata, needs_slot=False),
        "ModelConfig": Method(answers.config, needs_slot=False),
        "ModelStatistics": Method(answers.statistics, needs_slot=False),
        "ModelInfer": Method(answers.infer),
        "ModelStreamInfer": Method(answers.infer_in_stream, streams=True),
        "RepositoryIndex": Method(answers.index),
        "RepositoryModelLoad": Method(answers.load, "load or unload models"),
        "RepositoryModelUnload": Method(answers.unload, "load or unload models"),
    }
    health = Probe(readiness.require, *(serialise("Health", status=each) for each in ("SERVING", "NOT_SERVING")))
    return {_SERVICE + name: each for name, each in methods.items()} | {"/grpc.health.v1.Health/Check": health}
