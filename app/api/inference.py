"""The Open Inference Protocol's wire format: JSON, which the raw bytes of any of its tensors may follow."""

import math
import re
import time
from collections.abc import Sequence

import numpy as np
import orjson
from fastapi.responses import Response
from pydantic import BaseModel
from pydantic_core import PydanticCustomError

from app.api import decoding, responses
from app.service.replies import as_list, raw_bytes
from app.serving.batcher import Answer, Call
from app.serving.registry import Loaded
from app.settings import Limits
from schemas import values
from schemas.base import Content, parse, reject
from schemas.diagnostics import Diagnostics
from schemas.errors import Problem, Refusal, enforce_limit, spell_loc
from schemas.options import InferOptions
from schemas.protocol import (
    DATATYPES,
    DTYPES,
    InferenceRequest,
    InferenceResponse,
    InputParameters,
    RequestInput,
    RequestParameters,
    ResponseOutput,
    ResponseParameters,
)
from schemas.tensor import in_shape, spell_shape
from schemas.values import Array

JSON_LENGTH = "Inference-Header-Content-Length"


def read(body: Content, json_length: str | None, version: Loaded, limits: Limits) -> tuple[InferenceRequest, Call]:
    """Parses a request, and gives the call that it makes to the model too."""
    length = len(body)
    if json_length is not None:
        if not re.fullmatch(r"[0-9]{1,18}", json_length) or int(json_length) > length:
            message = (
                f"{JSON_LENGTH} is {json_length[:30]!r}; it must be the JSON's length, in a body of {length} bytes"
            )
            raise Refusal.of("malformed_request", message)
        length = int(json_length)
    if body and not length:
        request = _raw_request(version, len(body))
    else:
        # Triton's client writes NaN and Infinity bare, though JSON has no such words.
        request = parse(InferenceRequest, decoding.load(memoryview(body)[:length], limits, bare_words=True))
    outputs = [each.name for each in request.outputs or ()]
    _refuse_repeats("inputs", [each.name for each in request.inputs])
    _refuse_repeats("outputs", outputs)
    inputs = _inputs(request.inputs, memoryview(body)[length:])
    return request, Call(inputs, outputs, _options(request.parameters, limits))


def _refuse_repeats(section: str, names: list[str]) -> None:
    seen = set()
    for position, name in enumerate(names):
        if name in seen:
            raise Refusal.of("invalid_request", f"{section} has {name!r} twice", (section, position, "name"))
        seen.add(name)


def _raw_request(version: Loaded, size: int) -> InferenceRequest:
    """The request for a body with no JSON, which is the bytes of the model's only input. Its size gives the shape."""
    ports = version.interface.inputs
    axes = list(ports[0].shape or ()) if len(ports) == 1 else []
    ambiguous = sum(not isinstance(axis, int) for axis in axes) > 1
    if axes and (version.batching or (version.interface.max_batch_size and ambiguous)):
        axes[0] = 1
    fixed = [axis for axis in axes if isinstance(axis, int)]
    if len(ports) != 1 or ports[0].shape is None or len(axes) - len(fixed) > 1:
        message = f"with {JSON_LENGTH} 0, the model must have one input, with at most one dynamic axis"
        raise Refusal.of("invalid_request", message)
    extent = size // max(math.prod(fixed) * np.dtype(ports[0].dtype).itemsize, 1)
    only = {
        "name": ports[0].name,
        "datatype": DATATYPES[ports[0].dtype],
        "shape": [axis if isinstance(axis, int) else extent for axis in axes],
        "parameters": {"binary_data_size": size},
    }
    return parse(InferenceRequest, {"inputs": [only], "parameters": {"binary_data_output": True}})


def _options(parameters: RequestParameters, limits: Limits) -> InferOptions:
    given = parameters.model_dump(include=InferOptions.model_fields.keys() - {"ignore"})
    try:
        ignore = decoding.load_embedded(parameters.ignore, limits, "ignore") if parameters.ignore else []
        return parse(InferOptions, given | {"ignore": ignore})
    except Refusal as refusal:
        moved = [each.model_copy(update={"loc": ("parameters", *each.loc)}) for each in refusal.problems]
        raise Refusal(moved) from None


def _inputs(inputs: list[RequestInput], tail: memoryview) -> dict[str, Array]:
    claimed = sum(each.parameters.binary_data_size or 0 for each in inputs)
    if claimed != len(tail):
        message = f"{len(tail)} bytes follow the JSON, by {JSON_LENGTH}, but binary_data_size adds up to {claimed}"
        raise Refusal.of("malformed_request", message)
    arrays = {}
    for position, each in enumerate(inputs):
        size = each.parameters.binary_data_size
        try:
            arrays[each.name] = _array(each, None if size is None else tail[:size])
        except PydanticCustomError as error:
            loc = ("inputs", position)
            message = f"{spell_loc(loc)} ({each.name!r}): {error.message()}"
            raise Refusal([Problem.model_validate({"code": error.type, "loc": loc, "message": message})]) from None
        tail = tail[size or 0 :]
    return arrays


def _array(tensor: RequestInput, raw: memoryview | None) -> Array:
    values.check_size(tensor.shape)
    dtype, size, shape = DTYPES[tensor.datatype], math.prod(tensor.shape), spell_shape(tensor.shape)
    if (raw is None) == (tensor.data is None):
        raise reject("needs either data or the parameter binary_data_size, and not both")
    if raw is None:
        return in_shape(values.from_json(tensor.data, dtype), tensor.shape, "data")
    if len(raw) != (needed := size * np.dtype(dtype).itemsize):
        raise reject(f"has {len(raw)} bytes, but {tensor.datatype} {shape} takes {needed}", "shape_mismatch")
    return values.cast_exactly(np.frombuffer(raw, "uint8" if dtype == "bool" else dtype), dtype).reshape(tensor.shape)


def refuse_faults(diagnostics: Diagnostics) -> None:
    """Raises the findings that are errors, since a client of this protocol may never look at diagnostics."""
    problems = []
    for finding in diagnostics.findings:
        if finding.severity == "error":
            problem = Problem(code=finding.kind, message=finding.message, node=finding.node)
            unnamed = finding.node and repr(finding.node) not in finding.message
            problems.append(problem.in_node(finding.node or "") if unnamed else problem)
    if problems:
        raise Refusal(problems)


def _binary_choices(request: InferenceRequest, produced: list[str]) -> dict[str, bool]:
    """Whether each output goes as binary data, in the order of the reply."""
    asked = {each.name: each.parameters.binary_data for each in request.outputs or ()} or dict.fromkeys(produced)
    return {name: request.parameters.binary_data_output if own is None else own for name, own in asked.items()}


def _by_node(rows: Sequence[BaseModel] | None) -> str | None:
    return None if rows is None else orjson.dumps([each.model_dump(exclude_none=True) for each in rows]).decode()


def _parameters(answer: Answer, started: float) -> ResponseParameters:
    outcome = answer.outcome
    return ResponseParameters(
        diagnostics_status=outcome.diagnostics.status,
        diagnostics=outcome.diagnostics.model_dump_json(exclude_none=True),
        profile=_by_node(outcome.profile),
        statistics=_by_node(outcome.statistics),
        verify=outcome.node_verification.model_dump_json(exclude_none=True) if outcome.node_verification else None,
        batched_requests=answer.batched_requests,
        kernel_ms=round(outcome.kernel_ms, 6),
        device_ms=round(outcome.device_ms, 6),
        build_ms=round(outcome.build_ms, 3),
        total_ms=round((time.perf_counter() - started) * 1000, 3),
        device=outcome.device.name,
    )


def write(
    request: InferenceRequest, version: Loaded, answer: Answer, limits: Limits, coding: str | None, started: float
) -> Response:
    arrays = answer.outcome.outputs
    binary = _binary_choices(request, list(arrays))
    listed = sum(arrays[name].size for name in binary if not binary[name])
    advice = "; ask for them with the parameter binary_data_output"
    enforce_limit(
        "max_data_elements", limits.max_data_elements, listed, "the number of output elements", ("outputs",), advice
    )
    size = sum(arrays[name].nbytes for name in binary)
    enforce_limit("max_reply_bytes", limits.max_reply_bytes, size, "the outputs' size in bytes", ("outputs",))
    reply = InferenceResponse(
        model_name=version.name,
        model_version=str(version.number),
        id=request.id,
        parameters=_parameters(answer, started),
        outputs=[
            ResponseOutput(
                name=name,
                datatype=DATATYPES[arrays[name].dtype.name],
                shape=arrays[name].shape,
                parameters=InputParameters(binary_data_size=arrays[name].nbytes) if as_bytes else None,
            )
            for name, as_bytes in binary.items()
        ],
    ).model_dump(exclude_none=True)
    tails = []
    for output in reply["outputs"]:
        if binary[output["name"]]:
            tails.append(arrays[output["name"]])
        else:
            output["data"] = as_list(arrays[output["name"]])
    content: list[Content] = [orjson.dumps(reply), *map(raw_bytes, tails)]
    headers = {JSON_LENGTH: str(len(content[0]))} if tails else {}
    if coding:
        content, headers = responses.compress(content, coding), headers | {"Content-Encoding": coding}
    return responses.respond(content, headers, "application/octet-stream" if tails else "application/json")
