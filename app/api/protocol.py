"""The operations of the Open Inference Protocol and of Triton's extensions, which HTTP and gRPC share."""

import time
from collections.abc import Callable, Mapping
from importlib.metadata import version as package_version
from typing import TypeVar

from pydantic_core import PydanticCustomError

from app import request_context
from app.api import auth, decoding, inference
from app.api.errors import as_refusal
from app.api.example_model import ExampleModel
from app.models.network import Port
from app.service.runs import Service
from app.serving.batcher import Answer, Call
from app.serving.config import PLATFORM, Config
from app.serving.manager import Models
from app.serving.registry import Loaded
from app.serving.repository import DEEPEST, plain_name, version_number
from app.serving.statistics import Times
from schemas.errors import Refusal, enforce_limit
from schemas.protocol import (
    DATATYPES,
    DynamicBatching,
    IndexEntry,
    InferenceRequest,
    ModelConfig,
    ModelMetadata,
    ModelReady,
    ServerMetadata,
    TensorConfig,
    TensorMetadata,
)
from schemas.serving_statistics import StatisticsReply
from schemas.values import decode_base64

Reply = TypeVar("Reply")
_EXTENSIONS = [
    "binary_tensor_data",
    "classification",
    "model_repository",
    "model_configuration",
    "parameters",
    "statistics",
]


class InferenceProtocol:
    """Answers the protocol's requests, once they are decoded. Its methods may wait, so not on the event loop."""

    def __init__(self, service: Service, models: Models, example: ExampleModel) -> None:
        self._service, self.models, self.limits = service, models, service.limits
        self._manager = example.manager
        self.about = ServerMetadata(name="fencepost", version=package_version("fencepost"), extensions=_EXTENSIONS)

    def metadata(self, name: str, version: str | None) -> ModelMetadata:
        found = self._manager(name).find(name, version)
        inputs, outputs = (
            [TensorMetadata(name=port.name, datatype=DATATYPES[port.dtype], shape=_extents(port)) for port in ports]
            for ports in (found.interface.inputs, found.interface.outputs)
        )
        versions = [str(number) for number in self._manager(name).served(name)]
        return ModelMetadata(name=name, versions=versions, platform=PLATFORM, inputs=inputs, outputs=outputs)

    def ready(self, name: str, version: str | None) -> ModelReady:
        self._manager(name).find(name, version)
        self._service.devices.pick(None)
        return ModelReady(name=name, ready=True)

    def config(self, name: str, version: str | None) -> ModelConfig:
        found, policy = self._manager(name).find(name, version), self._manager(name).policy(name)
        config = ModelConfig(
            name=name,
            platform=PLATFORM,
            max_batch_size=found.interface.max_batch_size,
            default_model_filename=found.config.file_name,
            input=[_tensor_config(found, "input", port) for port in found.interface.inputs],
            output=[_tensor_config(found, "output", port) for port in found.interface.outputs],
        )
        label_files = {each.name: each.label_file for each in found.config.outputs}
        for output in config.output:
            output.label_filename = label_files.get(output.name) or None
        if policy.latest is not None:
            config.version_policy = {"latest": {"num_versions": policy.latest}}
        elif policy.specific is not None:
            config.version_policy = {"specific": {"versions": list(policy.specific)}}
        if found.config.precision != "exact":
            config.parameters = {"precision": {"string_value": found.config.precision}}
        if batching := found.batching:
            config.dynamic_batching = DynamicBatching(
                preferred_batch_size=list(batching.preferred_rows), max_queue_delay_microseconds=batching.delay_us
            )
        return config

    def statistics(self, name: str | None, version: str | None) -> StatisticsReply:
        """Those of one version, of a model's versions that serve, or of every model's."""
        if name is None:
            versions = self.models.loaded()
        elif version is None:
            default, _ = self._manager(name).describe(name, None)
            versions = self._manager(name).loaded(name) or [self._manager(name).find(name, str(default.number))]
        else:
            versions = [self._manager(name).find(name, version)]
        return StatisticsReply(model_stats=[each.statistics.report(each.name, each.number) for each in versions])

    def infer(
        self,
        name: str,
        version: str | None,
        read: Callable[[Loaded], tuple[InferenceRequest, Call]],
        write: Callable[[InferenceRequest, Loaded, Answer], Reply],
    ) -> Reply:
        """Runs an inference between a transport's own decoding and encoding, and counts it in the statistics."""
        found, started = self._manager(name).find(name, version), time.perf_counter()
        try:
            request, call = read(found)
            read_at = time.perf_counter()
            answer = found.infer(call)
            if request.parameters.on_fault == "error":
                inference.refuse_faults(answer.outcome.diagnostics)
            answered_at = time.perf_counter()
            reply = write(request, found, answer)
        except Exception as error:
            code = "hung_up" if request_context.current().hung_up else as_refusal(error).code
            found.statistics.count_failure(code, time.perf_counter() - started)
            raise
        now, waited_s = time.perf_counter(), request_context.current().waited_s or 0
        times = Times(total=now - started, decoding=read_at - started, waiting=waited_s, encoding=now - answered_at)
        found.statistics.count_success(call.rows, answer, times)
        return reply

    def index(self, only_ready: bool) -> list[IndexEntry]:
        return [
            IndexEntry(name=name, version=str(each.number), state=each.state, reason=each.reason)
            for name, versions in self.models.index().items()
            for each in versions
            if each.state == "READY" or not only_ready
        ]

    def load(self, name: str, parameters: Mapping[str, str | bytes], caller: auth.Caller) -> None:
        """Loads a model, with any configuration and files among the parameters. A file is bytes, or else base64."""
        config, files = None, dict[tuple[int, str], memoryview]()
        for key, value in parameters.items():
            loc = ("parameters", key)
            if key == "config":
                if isinstance(value, bytes):
                    raise Refusal.of("invalid_request", "config must be a string of JSON, not bytes", loc)
                decoding.limit_structure(value.encode(), self.limits)
                config = Config.from_json(value) if value else None
            elif key.startswith("file:"):
                caller.require("upload or delete models")
                enforce_limit("max_parts", self.limits.max_parts, len(files) + 1, "the number of files so far", loc)
                version, _, path = key.removeprefix("file:").partition("/")
                number, parts = version_number(version, loc), [plain_name(part, loc) for part in path.split("/")]
                if len(parts) > DEEPEST:
                    raise Refusal.of("invalid_request", f"a file's path may have at most {DEEPEST} parts", loc)
                try:
                    files[number, path] = memoryview(value) if isinstance(value, bytes) else decode_base64(value)
                except PydanticCustomError as error:
                    raise Refusal.of("invalid_request", f"{key}: {error.message()}", loc) from None
            else:
                message = f"{key[:100]!r} is unknown; expected config or file:VERSION/NAME"
                raise Refusal.of("invalid_request", message, loc)
        self._manager(name).load(name, config, files)

    def unload(self, name: str) -> None:
        self._manager(name).unload(name)


def _extents(port: Port) -> list[int]:
    """A port's shape, with -1 for a dynamic axis. The protocol cannot say that a rank is unknown."""
    return [-1] if port.shape is None else [axis if isinstance(axis, int) else -1 for axis in port.shape]


def _tensor_config(version: Loaded, kind: str, port: Port) -> TensorConfig:
    first, reshape = bool(version.interface.max_batch_size), version.interface.reshape(kind, port.name)
    return TensorConfig(
        name=port.name,
        data_type=f"TYPE_{DATATYPES[port.dtype]}",
        dims=_extents(port)[first:],
        reshape={"shape": list(reshape.inner[first:])} if reshape else None,
    )
