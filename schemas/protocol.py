"""The bodies of the Open Inference Protocol, with Triton's extensions for binary tensors and the repository."""

import difflib
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema, field_validator, model_validator

from schemas.base import MAX_REPORTED, Many, Strict
from schemas.diagnostics import Checks, Status
from schemas.options import PRECISION, Precision
from schemas.tensor import Shape
from schemas.values import Base64, DType

Datatype = Literal[
    "BOOL", "INT8", "UINT8", "INT16", "UINT16", "INT32", "UINT32", "INT64", "UINT64", "FP16", "FP32", "FP64"
]
DTYPES: dict[Datatype, DType] = {name: name.lower().replace("fp", "float") for name in get_args(Datatype)}
DATATYPES: dict[str, Datatype] = {dtype: name for name, dtype in DTYPES.items()}
State = Literal["READY", "LOADING", "UNAVAILABLE"]
_Data = Annotated[Any, WithJsonSchema({"type": "array", "items": {}})]


class _Parameters(Strict):
    """Clients add keys of their own. Those are dropped, unless they look like a slip for one of ours."""

    model_config = ConfigDict(json_schema_extra={"additionalProperties": True})
    # To pass over these would change what the tensors mean.
    unsupported: ClassVar[tuple[str, ...]] = ("shared_memory_region",)

    @model_validator(mode="before")
    @classmethod
    def _name_nearest_keys(cls, body: Any) -> Any:
        if not isinstance(body, dict):
            return body
        fields = cls.model_fields
        for key in cls.unsupported:
            if body.get(key):
                raise ValueError(f"{key} belongs to an extension that this server does not have")
        for key in [key for key in body if key not in fields and key != "timeout"][:MAX_REPORTED]:
            if near := difflib.get_close_matches(key[:100].lower(), fields, n=1, cutoff=0.85):
                raise ValueError(f"{key[:100]!r} is unknown; did you mean {near[0]!r}?")
        return {key: value for key, value in body.items() if key in fields and value is not None}


class InputParameters(_Parameters):
    binary_data_size: int | None = Field(None, ge=0, description="In place of `data`: its bytes after the JSON.")


class OutputParameters(_Parameters):
    binary_data: bool | None = None
    classification: int = Field(
        0, ge=0, description="In place of the tensor: so many of its highest values, as strings."
    )


class RequestParameters(_Parameters):
    checks: Checks = "bounds"
    on_fault: Literal["error", "report"] = Field("error", description="`report` answers a fault with 200, not 422.")
    profile: bool = Field(False, description="Gives each node's time.")
    statistics: bool = Field(False, description="Gives each node's minimum, maximum and count of non-finite values.")
    verify: bool = Field(False, description="Names the first node that departs from ONNX's reference.")
    seed: int | None = Field(None, ge=0, lt=2**64, description="Of the random operators. By default, a new one.")
    precision: Precision | None = Field(None, description=f"{PRECISION} By default, as the model's configuration says.")
    ignore: str | None = Field(None, description="A run's `ignore` list, as JSON in a string.")
    repeat: int = Field(1, ge=1)
    device: str | None = None
    timeout_s: float | None = Field(None, gt=0)
    binary_data_output: bool = False


class _Part(Strict):
    @field_validator("parameters", mode="before", check_fields=False)
    @classmethod
    def _null_is_empty(cls, parameters: Any) -> Any:
        return {} if parameters is None else parameters


class RequestInput(_Part):
    name: str
    shape: Shape
    datatype: Datatype
    parameters: InputParameters = InputParameters()
    data: _Data = Field(None, description="A flat or nested list.")


class RequestOutput(_Part):
    name: str
    parameters: OutputParameters = OutputParameters()


class InferenceRequest(_Part):
    """Runs a model. With the header `Inference-Header-Content-Length`, tensors' bytes follow this JSON."""

    id: str | None = None
    parameters: RequestParameters = RequestParameters()
    inputs: Many[list[RequestInput]]
    outputs: Many[list[RequestOutput]] | None = Field(None, description="By default, all.")
    model_name: str | None = Field(None, description="Some clients repeat it here. The path decides.")
    model_version: str | None = Field(None, description="Likewise.")


class ResponseOutput(BaseModel):
    name: str
    datatype: Datatype | Literal["BYTES"]
    shape: tuple[int, ...]
    parameters: InputParameters | None = None
    data: _Data = None


class ResponseParameters(BaseModel):
    diagnostics_status: Status
    diagnostics: str = Field(description="A run's `diagnostics`, as JSON.")
    profile: str | None = Field(None, description="`[{node, ops, kernel_ms}]`, as JSON.")
    statistics: str | None = Field(None, description="`[{node, op, tensor, min, max, non_finite, ...}]`, as JSON.")
    verify: str | None = Field(None, description="`{passed, node, not_compared, nodes}`, as JSON.")
    batched_requests: int = Field(description="How many requests shared the run.")
    kernel_ms: float
    device_ms: float
    build_ms: float
    total_ms: float
    device: str


class InferenceResponse(BaseModel):
    model_name: str
    model_version: str
    id: str | None = None
    parameters: ResponseParameters
    outputs: list[ResponseOutput]


class ServerMetadata(BaseModel):
    name: str
    version: str
    extensions: list[str]


class TensorMetadata(BaseModel):
    name: str
    datatype: Datatype
    shape: list[int] = Field(description="-1 is a dynamic axis.")


class ModelMetadata(BaseModel):
    name: str
    versions: list[str]
    platform: str
    inputs: list[TensorMetadata]
    outputs: list[TensorMetadata]


class TensorConfig(BaseModel):
    name: str
    data_type: str
    dims: list[int] = Field(description="Without the first axis, where `max_batch_size` is not 0.")
    reshape: dict[str, list[int]] | None = Field(None, description="Its `shape` in the ONNX file, where that differs.")
    label_filename: str | None = None


class DynamicBatching(BaseModel):
    preferred_batch_size: list[int]
    max_queue_delay_microseconds: int


class ModelConfig(BaseModel):
    name: str
    platform: str
    version_policy: dict[str, dict[str, int | list[int]]] = {"all": {}}
    default_model_filename: str
    max_batch_size: int
    input: list[TensorConfig]
    output: list[TensorConfig]
    dynamic_batching: DynamicBatching | None = None
    parameters: dict[str, dict[str, str]] | None = Field(None, description="`precision`, unless it is `exact`.")


class Health(BaseModel):
    status: str
    live: bool = True
    ready: bool | None = None


class ModelReady(BaseModel):
    name: str
    ready: bool


class IndexRequest(Strict):
    """Lists every version in the folder of models, loaded or not."""

    ready: bool = Field(False, description="Only those that serve.")


class IndexEntry(BaseModel):
    name: str
    version: str
    state: State
    reason: str


class LoadRequest(Strict):
    """Reads a model's versions and its config.pbtxt again. Where one fails, what served before goes on serving."""

    parameters: Many[dict[str, Base64]] | None = Field(
        None, description="`config`, as JSON, and `file:VERSION/NAME`, in base64, stand in for the folder's."
    )


class UnloadParameters(_Parameters):
    unload_dependents: bool = Field(False, description="No model here has any.")


class UnloadRequest(_Part):
    """Stops serving a model, and frees its memory. Its files stay."""

    parameters: UnloadParameters = UnloadParameters()
