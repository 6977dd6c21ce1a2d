"""The Open Inference Protocol's inference request and reply. Over HTTP each is JSON, which raw bytes may follow."""

import itertools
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
from app.serving.classification import classify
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
    return request, call_of(request, _slices(request.inputs, memoryview(body)[length:]), limits)


def call_of(request: InferenceRequest, contents: Sequence[memoryview | Array | None], limits: Limits) -> Call:
    """`contents` has each input's raw bytes or flat values, or None where they are in its `data`."""
    outputs = [each.name for each in request.outputs or ()]
    _refuse_repeats("inputs", [each.name for each in request.inputs])
    _refuse_repeats("outputs", outputs)
    return Call(_inputs(request.inputs, contents), outputs, _options(request.parameters, limits))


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
    given = parameters.model_dump(include=InferOptions.model_fields.keys() - {"ignore"}, exclude_none=True)
    try:
        ignore = decoding.load_embedded(parameters.ignore, limits, "ignore") if parameters.ignore else []
        return parse(InferOptions, given | {"ignore": ignore})
    except Refusal as refusal:
        moved = [each.model_copy(update={"loc": ("parameters", *each.loc)}) for each in refusal.problems]
        raise Refusal(moved) from None


def _slices(inputs: list[RequestInput], tail: memoryview) -> list[memoryview | None]:
    sizes = [each.parameters.binary_data_size for each in inputs]
    *starts, claimed = itertools.accumulate((size or 0 for size in sizes), initial=0)
    if claimed != len(tail):
        message = f"{len(tail)} bytes follow the JSON, by {JSON_LENGTH}, but binary_data_size adds up to {claimed}"
        raise Refusal.of("malformed_request", message)
    return [None if size is None else tail[start : start + size] for start, size in zip(starts, sizes, strict=True)]


def _inputs(inputs: list[RequestInput], contents: Sequence[memoryview | Array | None]) -> dict[str, Array]:
    arrays = {}
    for position, (each, content) in enumerate(zip(inputs, contents, strict=True)):
        try:
            arrays[each.name] = _array(each, content)
        except PydanticCustomError as error:
            loc = ("inputs", position)
            message = f"{spell_loc(loc)} ({each.name!r}): {error.message()}"
            raise Refusal([Problem.model_validate({"code": error.type, "loc": loc, "message": message})]) from None
    return arrays


def _array(tensor: RequestInput, raw: memoryview | Array | None) -> Array:
    values.check_size(tensor.shape)
    dtype, size, shape = DTYPES[tensor.datatype], math.prod(tensor.shape), spell_shape(tensor.shape)
    if (raw is None) == (tensor.data is None):
        raise reject("needs either data or the parameter binary_data_size, and not both")
    if raw is None:
        return in_shape(values.from_json(tensor.data, dtype), tensor.shape, "data")
    if isinstance(raw, np.ndarray):
        return in_shape(values.cast_exactly(raw, dtype), tensor.shape, "contents")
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


def _outputs(request: InferenceRequest, version: Loaded, answer: Answer, limits: Limits) -> dict[str, Array]:
    """In the order of the reply. One that is classified is an array of strings."""
    arrays = {}
    for position, each in enumerate(request.outputs or ()):
        array = answer.outcome.outputs[each.name]
        if count := each.parameters.classification:
            labels = version.labels[each.name].lines() if each.name in version.labels else ()
            array = classify(array, count, version.classifies_rows(each.name), labels, limits, ("outputs", position))
        arrays[each.name] = array
    return arrays or answer.outcome.outputs


def binary(array: Array) -> Content:
    """A tensor's raw bytes. Each string follows its length."""
    if array.dtype != object:
        return raw_bytes(array)
    return b"".join(len(each).to_bytes(4, "little") + each for each in map(str.encode, array.flat))


def reply_to(
    request: InferenceRequest, version: Loaded, answer: Answer, limits: Limits, started: float
) -> tuple[InferenceResponse, dict[str, Array]]:
    """The reply without its tensors' values, and those."""
    arrays = _outputs(request, version, answer, limits)
    size = sum(len(binary(each)) if each.dtype == object else each.nbytes for each in arrays.values())
    enforce_limit("max_reply_bytes", limits.max_reply_bytes, size, "the outputs' size in bytes", ("outputs",))
    reply = InferenceResponse(
        model_name=version.name,
        model_version=str(version.number),
        id=request.id,
        parameters=_parameters(answer, started),
        outputs=[
            ResponseOutput(
                name=name, datatype="BYTES" if array.dtype == object else DATATYPES[array.dtype.name], shape=array.shape
            )
            for name, array in arrays.items()
        ],
    )
    return reply, arrays


def write(
    request: InferenceRequest, version: Loaded, answer: Answer, limits: Limits, coding: str | None, started: float
) -> Response:
    head, arrays = reply_to(request, version, answer, limits, started)
    as_bytes = _binary_choices(request, list(arrays))
    listed = sum(array.size for name, array in arrays.items() if not as_bytes[name])
    advice = "; ask for them with the parameter binary_data_output"
    enforce_limit(
        "max_data_elements", limits.max_data_elements, listed, "the number of output elements", ("outputs",), advice
    )
    reply, tails = head.model_dump(exclude_none=True), list[Content]()
    for output, array in zip(reply["outputs"], arrays.values(), strict=True):
        if as_bytes[output["name"]]:
            tails.append(binary(array))
            output["parameters"] = {"binary_data_size": len(tails[-1])}
        else:
            output["data"] = array.ravel().tolist() if array.dtype == object else as_list(array)
    content = [orjson.dumps(reply), *tails]
    headers = {JSON_LENGTH: str(len(content[0]))} if tails else {}
    if coding:
        content, headers = responses.compress(content, coding), headers | {"Content-Encoding": coding}
    return responses.respond(content, headers, "application/octet-stream" if tails else "application/json")
