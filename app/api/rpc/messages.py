"""The gRPC messages of the Open Inference Protocol, of Triton's extensions, and of gRPC's health check.

Only numbers and types go over the wire, so messages of the same form are declared once, and only with the fields that
this server reads or writes. Fields have the names that they have in the protocol's JSON.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError

from app import budget
from app.models.importer.weights import wire_fields
from app.serving.config_format import DATA_TYPES
from app.serving.protobuf import message_classes
from app.settings import Limits
from schemas.errors import Refusal, enforce_limit

_INFERENCE = "model_name:string model_version:string id:string parameters:{Parameter}"
_MESSAGES = {
    "Empty": "",
    "Flag": "value:bool",
    "Health": "status:HealthStatus",
    "ModelVersion": "name:string version:string",
    "ServerMetadata": "name:string version:string extensions:*string",
    "ModelMetadata": "name:string versions:*string platform:string inputs:*Tensor outputs:*Tensor",
    "Parameter": "flag:bool integer:int64 text:string real:double unsigned:uint64",
    "Contents": "bool_contents:*bool int_contents:*int32 int64_contents:*int64 uint_contents:*uint32 "
    "uint64_contents:*uint64 fp32_contents:*float fp64_contents:*double bytes_contents:*bytes",
    "Tensor": "name:string datatype:string shape:*int64 parameters:{Parameter} contents:Contents",
    "WantedOutput": "name:string parameters:{Parameter}",
    "InferRequest": f"{_INFERENCE} inputs:*Tensor outputs:*WantedOutput raw_input_contents:*bytes",
    "InferReply": f"{_INFERENCE} outputs:*Tensor raw_output_contents:*bytes",
    "StreamReply": "error_message:string infer_response:InferReply",
    "ConfigReply": "config:Config",
    "Config": "name:string platform:string version_policy:Policy max_batch_size:int32 input:*Input output:*Output "
    "8=default_model_filename:string 11=dynamic_batching:Batching 14=parameters:{ModelParameter}",
    "ModelParameter": "string_value:string",
    "Input": "name:string data_type:DataType 4=dims:*int64 reshape:Reshape",
    "Output": "name:string data_type:DataType dims:*int64 label_filename:string reshape:Reshape",
    "Reshape": "shape:*int64",
    "Policy": "latest:Latest all:Empty specific:Specific",
    "Latest": "num_versions:uint32",
    "Specific": "versions:*int64",
    "Batching": "preferred_batch_size:*int32 max_queue_delay_microseconds:uint64",
    "StatisticsReply": "model_stats:*VersionStatistics",
    "VersionStatistics": "name:string version:string last_inference:uint64 inference_count:uint64 "
    "execution_count:uint64 inference_stats:RequestDurations batch_stats:*BatchDurations",
    "RequestDurations": "success:Duration fail:Duration queue:Duration compute_input:Duration compute_infer:Duration "
    "compute_output:Duration cache_hit:Duration cache_miss:Duration",
    "BatchDurations": "batch_size:uint64 compute_input:Duration compute_infer:Duration compute_output:Duration",
    "Duration": "count:uint64 ns:uint64",
    "IndexRequest": "repository_name:string ready:bool",
    "IndexReply": "models:*IndexEntry",
    "IndexEntry": "name:string version:string state:string reason:string",
    "Change": "repository_name:string model_name:string parameters:{ChangeParameter}",
    "ChangeParameter": "flag:bool integer:int64 text:string content:bytes",
}
_ENUMS = {"DataType": DATA_TYPES, "HealthStatus": ["UNKNOWN", "SERVING", "NOT_SERVING"]}
CLASSES = message_classes("proto3", _MESSAGES, _ENUMS, unions=("Parameter", "ChangeParameter"))
# Bytes are in the message as it came, in protobuf's copy and in Python's. A packed number of one byte grows to eight,
# in an array that doubles, and then in NumPy's. Any field may be an object.
_COPIES, _PACKED_COPIES, _FIELD_BYTES = 3, 32, 512


class _Measure:
    """Estimates the memory that parsing takes, which for a message of many empty fields is far more than its size."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._fields, self._text_bytes = limits, 0, 0

    def of(self, message: memoryview, descriptor: Any) -> int:
        limits, total = self._limits, 0
        for number, value, _ in wire_fields(message):
            self._fields += 1
            enforce_limit("max_json_values", limits.max_json_values, self._fields, "the number of fields so far")
            field, size = descriptor.fields_by_number.get(number), len(value or b"")
            if field is None or value is None or field.type == field.TYPE_BYTES:
                total += _COPIES * size
            elif field.message_type:
                total += self.of(value, field.message_type)
            elif descriptor.name == "Contents":
                total += size * (_COPIES + 1 if field.name.startswith("fp") else _PACKED_COPIES)
            else:
                self._text_bytes += size
                what = "the size in bytes of the message so far, without its tensors' values,"
                enforce_limit("max_json_bytes", limits.max_json_bytes, self._text_bytes, what)
                total += _PACKED_COPIES * size
            total += _FIELD_BYTES
        return total


def parse(name: str, serialised: bytes, limits: Limits) -> Any:
    """Parses a request, once its memory is held. Not for the event loop."""
    with _reading(name, serialised, limits):
        return CLASSES[name].FromString(serialised)


def parse_inference(serialised: bytes, limits: Limits) -> tuple[Any, list[memoryview]]:
    """An InferRequest without its `raw_input_contents`, and views of those, which protobuf would copy twice."""
    kind, whole = CLASSES["InferRequest"], memoryview(serialised)
    wanted, raw, rest, kept_from = kind.DESCRIPTOR.fields_by_name["raw_input_contents"].number, [], [], 0
    with _reading("InferRequest", serialised, limits):
        for number, value, place in wire_fields(whole):
            if number == wanted and value is not None:
                raw.append(value)
                rest.append(whole[kept_from : place.start])
                kept_from = place.stop
        return kind.FromString(b"".join([*rest, whole[kept_from:]]) if raw else serialised), raw


@contextlib.contextmanager
def _reading(name: str, serialised: bytes, limits: Limits) -> Iterator[None]:
    try:
        budget.hold(_Measure(limits).of(memoryview(serialised), CLASSES[name].DESCRIPTOR), "the message")
        yield
    except (IndexError, ValueError, DecodeError):
        raise Refusal.of("malformed_request", "the message is not this method's request, or is cut short") from None


def serialise(name: str, /, **fields: Any) -> bytes:
    """A reply. Its inner messages are given as dictionaries."""
    serialised: bytes = CLASSES[name](**fields).SerializeToString()
    return serialised


def values_of(parameters: Any) -> dict[str, Any]:
    """A map of parameters as plain values. One that has no value is left out."""
    chosen = ((key, each, each.WhichOneof("choice")) for key, each in parameters.items())
    return {key: getattr(each, field) for key, each, field in chosen if field}
