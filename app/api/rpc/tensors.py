"""Converts gRPC's inference messages to and from the bodies that HTTP has, so that both are checked alike."""

from typing import Any

import numpy as np

from app import budget
from app.api import inference
from app.api.rpc.messages import values_of
from app.serving.batcher import Answer, Call
from app.serving.registry import Loaded
from app.settings import Limits
from schemas.base import parse
from schemas.errors import Refusal, enforce_limit
from schemas.protocol import Datatype, InferenceRequest
from schemas.values import Array

# The field of `contents` for each datatype, and its own type. FP16 has none.
_CONTENTS: dict[Datatype, tuple[str, str]] = {
    "BOOL": ("bool_contents", "bool"),
    "INT8": ("int_contents", "int32"),
    "INT16": ("int_contents", "int32"),
    "INT32": ("int_contents", "int32"),
    "INT64": ("int64_contents", "int64"),
    "UINT8": ("uint_contents", "uint32"),
    "UINT16": ("uint_contents", "uint32"),
    "UINT32": ("uint_contents", "uint32"),
    "UINT64": ("uint64_contents", "uint64"),
    "FP32": ("fp32_contents", "float32"),
    "FP64": ("fp64_contents", "float64"),
}
_PARAMETER_FIELDS = {bool: "flag", int: "integer", str: "text", float: "real"}
# Protobuf's limit, less room for all but the tensors.
_LARGEST_REPLY = 2**31 - 2**26
# Python's bytes, protobuf's copy of them, its encoder's buffer, and the message.
_REPLY_COPIES = 4


def _typed(tensor: Any, datatype: Datatype, position: int) -> Array:
    field, dtype = _CONTENTS.get(datatype, ("", ""))
    if not field or any(each.name != field for each, _ in tensor.contents.ListFields()):
        where = f"contents.{field} or " * bool(field)
        message = f"inputs[{position}] ({tensor.name!r}) is {datatype}, so its values go in {where}raw_input_contents"
        raise Refusal.of("invalid_request", message, ("inputs", position))
    values = getattr(tensor.contents, field)
    return np.fromiter(values, dtype, len(values))


def _contents(
    message: Any, raw: list[memoryview], request: InferenceRequest, limits: Limits
) -> list[memoryview | Array | None]:
    listed = sum(len(values) for each in message.inputs for _, values in each.contents.ListFields())
    if not raw:
        advice = "; send them in raw_input_contents"
        enforce_limit("max_data_elements", limits.max_data_elements, listed, "the number of listed values", (), advice)
        return [_typed(message.inputs[n], each.datatype, n) for n, each in enumerate(request.inputs)]
    if listed:
        raise Refusal.of("invalid_request", "with raw_input_contents, no input may have contents too", ("inputs",))
    if (given := len(raw)) != len(message.inputs):
        cause = f"raw_input_contents has {given} entries, but needs one for each of the {len(message.inputs)} inputs"
        raise Refusal.of("invalid_request", cause, ("raw_input_contents",))
    return [*raw]


def read(message: Any, raw: list[memoryview], limits: Limits) -> tuple[InferenceRequest, Call]:
    """`raw` is the message's `raw_input_contents`."""
    inputs = [
        {"name": x.name, "datatype": x.datatype, "shape": list(x.shape), "parameters": values_of(x.parameters)}
        for x in message.inputs
    ]
    outputs = [{"name": each.name, "parameters": values_of(each.parameters)} for each in message.outputs]
    body = {"id": message.id or None, "parameters": values_of(message.parameters), "inputs": inputs, "outputs": outputs}
    request = parse(InferenceRequest, body)
    return request, inference.call_of(request, _contents(message, raw, request, limits), limits)


def write(request: InferenceRequest, version: Loaded, answer: Answer, limits: Limits, started: float) -> dict[str, Any]:
    """The fields of the reply. Every output goes as raw bytes, as in Triton."""
    reply, arrays = inference.reply_to(request, version, answer, limits, started)
    contents = [inference.binary(array) for array in arrays.values()]
    if (size := sum(map(len, contents))) > _LARGEST_REPLY:
        message = f"the outputs have {size:,} bytes, above the {_LARGEST_REPLY:,} that gRPC can carry; use HTTP"
        raise Refusal.of("limit_exceeded", message, ("outputs",))
    budget.hold(_REPLY_COPIES * size, "the reply", ("outputs",))
    fields = reply.model_dump(exclude_none=True)
    parameters = {key: {_PARAMETER_FIELDS[type(value)]: value} for key, value in fields["parameters"].items()}
    return fields | {"parameters": parameters, "raw_output_contents": list(map(bytes, contents))}
