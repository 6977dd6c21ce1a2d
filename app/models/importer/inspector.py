"""The inspector: ONNX's native parser, inliner, checker and type inference, in a sandboxed process.

Each request comes with the descriptor of a file that holds a model.
"""

import contextlib
import os
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any, BinaryIO, Literal

import onnx
import onnx.inliner
from google.protobuf.message import Message
from pydantic import BaseModel, Field, NonNegativeInt

from app.models import contrib
from app.models.importer import files
from app.sandbox import entry
from app.sandbox.channel import Channel
from app.sandbox.policy import Policy
from schemas.errors import Problem, Refusal

OWN_DOMAIN = ("", "ai.onnx")
# Far above what any operator takes, so that all beyond it may count as one.
_HIGHEST_RANK = 1024
# A node, with its names and attributes, the types of its results and its weights, has about 40 fields.
_FIELDS_PER_NODE = 128
_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError)


class InspectionRequest(BaseModel):
    """What the server asks the inspector to do with a file."""

    task: Literal["check", "infer"]
    max_nodes: int | None = None


class TensorType(BaseModel, frozen=True):
    """A tensor's element type and shape, as ONNX infers them."""

    element_type: int = Field(ge=-(2**31), lt=2**31)
    # An axis is None where only a request can tell its length.
    shape: tuple[NonNegativeInt | None, ...] | None = Field(max_length=_HIGHEST_RANK)

    @property
    def rank(self) -> int | None:
        return None if self.shape is None else len(self.shape)

    @classmethod
    def of(cls, element_type: int, axes: Sequence[int | None] | None) -> "TensorType":
        lengths = (None if each is None or each < 0 else each for each in (axes or ())[:_HIGHEST_RANK])
        return cls(element_type=element_type, shape=None if axes is None else tuple(lengths))


class InspectionReport(BaseModel):
    """The inspector's response."""

    problems: list[Problem] = []
    # Where `max_nodes` is passed: the count, and what was counted.
    excess: tuple[int, str] | None = None
    # Whether the file now holds the model with its functions inlined.
    inlined: bool = False
    # By a node's position: why it does not have the form that its operator demands.
    malformed: dict[int, str] = {}
    # What ONNX cannot tell is left out, and is checked when a request gives the shapes.
    types: dict[str, TensorType] = {}
    # Whether there are shapes that no request could satisfy.
    contradicts_itself: bool = False


def own_opset(model: onnx.ModelProto) -> int | None:
    return max((each.version for each in model.opset_import if each.domain in OWN_DOMAIN), default=None)


def inner_graphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [each.g for each in node.attribute if each.HasField("g")]


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Each node, followed by those of its subgraphs. A node's position counts in this order."""
    for node in graph.node:
        yield node
        for inner in inner_graphs(node):
            yield from all_nodes(inner)


def all_graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(inner for node in all_nodes(graph) for inner in inner_graphs(node))]


def not_valid(error: Exception) -> str:
    return f"the model is not valid ONNX: {' '.join(str(error).split())[:500]}"


def _operator(domain: str, name: str, overload: str) -> tuple[str, ...]:
    return "" if domain in OWN_DOMAIN else domain, name, overload


def _excess(model: onnx.ModelProto, max_nodes: int) -> tuple[int, str] | None:
    """Counts the nodes that inlining would give, without inlining: functions that call each other multiply."""
    calls: dict[tuple[str, ...], Counter[tuple[str, ...]]] = {(): Counter()}
    pending: list[tuple[Any, tuple[str, ...]]] = [(model, ())]
    fields = 0
    while pending:
        message, function = pending.pop()
        if isinstance(message, onnx.FunctionProto):
            calls.setdefault(function := _operator(message.domain, message.name, message.overload), Counter())
        elif isinstance(message, onnx.NodeProto):
            calls[function][_operator(message.domain, message.op_type, message.overload)] += 1
        for field, value in message.ListFields():
            # Parsed, a message or string of two bytes takes dozens, and the server parses the file next.
            is_object = field.cpp_type in (field.CPPTYPE_MESSAGE, field.CPPTYPE_STRING)
            values = value if is_object and not isinstance(value, Message | str | bytes) else [value]
            fields += len(values)
            if (count := fields // _FIELDS_PER_NODE) > max_nodes:
                what = f"the number of nodes so far, with every {_FIELDS_PER_NODE} of the file's fields taken as one,"
                return count, what
            pending += [(each, function) for each in values] if field.message_type else []
    sizes: dict[tuple[str, ...], int] = {}
    try:
        for function in filter(calls.__contains__, TopologicalSorter(calls).static_order()):
            sizes[function] = sum(times * max(sizes.get(callee, 1), 1) for callee, times in calls[function].items())
            if sizes[function] > max_nodes:
                return sizes[function], "the number of nodes with the model's functions inlined"
    except CycleError:
        raise files.refuse("the model is not valid ONNX: a function calls itself") from None
    return None


def _check(model: onnx.ModelProto, file: BinaryIO) -> InspectionReport:
    report = InspectionReport(inlined=bool(model.functions))
    if report.inlined:
        model = onnx.inliner.inline_local_functions(model)
        file.seek(0)
        file.write(model.SerializeToString())
        file.truncate()
    contrib.adopt(model)
    context, opset = onnx.checker.C.CheckerContext(), own_opset(model) or 0
    if not 0 <= opset <= onnx.defs.onnx_opset_version():
        return report
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {"": opset}
    for position, node in reversed(list(enumerate(all_nodes(model.graph)))):
        # The checker would miss the outer tensors that a subgraph reads. Its nodes have been checked by now.
        for inner in inner_graphs(node):
            inner.CopyFrom(onnx.GraphProto(name="checked"))
        is_weight = node.op_type == "Constant" and all(each.name == "value" for each in node.attribute)
        if node.domain in OWN_DOMAIN and not is_weight:
            node.domain = ""
            try:
                onnx.checker.check_node(node, context)
            except (*_ERRORS, RuntimeError) as error:
                report.malformed[position] = not_valid(error)
    return report


def _infer(model: onnx.ModelProto) -> InspectionReport:
    report, graph = InspectionReport(), model.graph
    with contextlib.suppress(*_ERRORS):
        graph = onnx.shape_inference.infer_shapes(model).graph
    graphs = all_graphs(graph)
    for value in (value for each in graphs for value in (*each.input, *each.value_info, *each.output)):
        tensor = value.type.tensor_type
        axes = [axis.dim_value if axis.HasField("dim_value") else None for axis in tensor.shape.dim]
        report.types[value.name] = TensorType.of(tensor.elem_type, axes if tensor.HasField("shape") else None)
    for constant in (constant for each in graphs for constant in each.initializer):
        report.types[constant.name] = TensorType.of(constant.data_type, constant.dims)
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
    except _ERRORS:
        report.contradicts_itself = True
    return report


def _inspect(request: InspectionRequest, file: BinaryIO) -> InspectionReport:
    try:
        file.seek(0)
        if request.task == "check":
            model = files.parse(file.read())
            excess = _excess(model, request.max_nodes) if request.max_nodes else None
            return InspectionReport(excess=excess) if excess else _check(model, file)
        return _infer(onnx.ModelProto.FromString(file.read()))
    except Refusal as refusal:
        return InspectionReport(problems=refusal.problems)
    except MemoryError:
        message = "reading the model takes more memory than max_worker_bytes allows (FENCEPOST_MAX_WORKER_BYTES)"
        return InspectionReport(problems=Refusal.of("limit_exceeded", message).problems)
    except Exception as error:  # The errors of ONNX and protobuf share no base class.
        return InspectionReport(problems=files.refuse(not_valid(error)).problems)


def main() -> None:
    confinement = entry.confine(Policy.model_validate_json(sys.argv[2]))
    channel = Channel(socket.socket(fileno=int(sys.argv[1])))
    with contextlib.suppress(EOFError):
        while True:
            body, descriptor = channel.receive_with_descriptor()
            assert descriptor is not None
            with os.fdopen(descriptor, "r+b") as file:
                if refusal := confinement.refusal():
                    report = InspectionReport(problems=refusal.problems)
                else:
                    report = _inspect(InspectionRequest.model_validate_json(body), file)
            channel.send(report)


if __name__ == "__main__":
    main()
