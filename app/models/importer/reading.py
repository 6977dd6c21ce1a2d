"""Turns an ONNX file into a network, or refuses it with everything that is not supported."""

from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from app.models import contrib, narrow, parts
from app.models.importer import feasibility, files, inspection, subgraphs, support, weights
from app.models.importer.files import DTYPES, refuse
from app.models.importer.inspector import OWN_DOMAIN, all_graphs, not_valid, own_opset
from app.models.network import Network, OnnxNode, Port, Subgraph
from app.models.operators import OPERATORS, control
from app.settings import Settings
from kernels.layer import Names
from schemas.base import Content
from schemas.errors import Refusal
from schemas.values import Array

OLDEST_OPSET = 7
_CONSTANT_DTYPES = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}
# Type inference needs no values of a larger constant.
_SMALL = 64
_from_environment = cache(Settings)


def read(
    path: Path, settings: Settings | None = None, content: Content | None = None, *, uploaded: bool = False
) -> Network:
    """Imports a file, whose bytes may be given as `content`.

    Only one that is `uploaded` has a limit on its nodes, and is refused for a node that no request could run.
    """
    settings = settings or _from_environment()
    rest, aside = weights.set_aside(files.content(path) if content is None else content)
    rest, malformed = inspection.check(rest, settings, settings.max_model_nodes if uploaded else None)
    model = files.parse(rest)
    del rest
    contrib.adopt(model)
    try:
        return _Reader(model, path.parent, malformed, settings).network(aside, uploaded)
    except (UnicodeError, RuntimeError) as error:
        raise refuse(not_valid(error)) from None


def _check_names(main: onnx.GraphProto) -> None:
    """Refuses names that are not UTF-8, which protobuf returns as bytes, and a graph with no outputs."""
    names: list[object] = []
    for graph in all_graphs(main):
        names += (each.name for each in (*graph.input, *graph.output, *graph.initializer))
        for node in graph.node:
            names += [node.name, node.op_type, node.domain, *node.input, *node.output]
            names += (each.name for each in node.attribute)
        if graph is not main:
            names += (each.name for each in graph.value_info)
            if not all(each.name for each in (*graph.input, *graph.output)):
                raise refuse("the model is not valid ONNX: an input or output of a subgraph has no name")
    if not all(isinstance(name, str) for name in names):
        raise refuse("the model is not valid ONNX: a name in it is not UTF-8")
    if not main.output:
        raise refuse("the model has no outputs")


class _Reader:
    def __init__(self, model: onnx.ModelProto, folder: Path, malformed: dict[int, str], settings: Settings) -> None:
        self._model, self._graph, self._folder = model, model.graph, folder
        self._malformed, self._settings = malformed, settings
        self._unsupported = support.Unsupported()
        self._constants: dict[str, Array] = {}
        self._names = Names(())
        self._opset = own_opset(model)
        _check_names(model.graph)
        subgraphs.make_names_unique(model.graph)
        self._narrow = narrow.readable(model.graph)
        self._positions = count()
        self._inner_nodes: list[OnnxNode] = []

    def network(self, aside: dict[int, memoryview], uploaded: bool) -> Network:
        graph, newest = self._graph, onnx.defs.onnx_opset_version()
        if self._opset is not None and self._opset > newest:
            message = f"the model has opset {self._opset}, but only {OLDEST_OPSET} to {newest} are supported"
            raise Refusal.of("unsupported_operator", message)
        self._read_initialisers(graph, aside)
        given = {tensor.name for tensor in graph.initializer}
        inputs = [port for each in graph.input if each.name not in given and (port := self._port(each))]
        outputs = [port for each in graph.output if (port := self._port(each))]
        nodes = [node for proto in graph.node if (node := self._node(proto))]
        inferred = inspection.infer(self._without_weights().SerializeToString(), self._settings)
        support.check_types([*nodes, *self._inner_nodes], types := inferred.types, self._unsupported)
        if uploaded:
            feasibility.check(graph, nodes, self._constants, inferred, self._unsupported)
        self._unsupported.refuse()
        for port in outputs:
            if port.name in types and (made := DTYPES.get(types[port.name].element_type, port.dtype)) != port.dtype:
                raise refuse(
                    f"the model is not valid ONNX: its output {port.name!r} is {made}, but is declared {port.dtype}"
                )
        names = [port.name for port in inputs]
        nodes = subgraphs.with_captures(nodes, self._constants, types)
        nodes = support.ordered(nodes, [*self._constants, *names], outputs)
        nodes = subgraphs.with_constant_nodes(nodes, self._constants)
        deciding, _ = parts.deciding(nodes, names)
        return Network(nodes, self._constants, inputs, outputs, deciding, inferred.contradicts_itself)

    def _read_initialisers(self, graph: onnx.GraphProto, aside: dict[int, memoryview]) -> None:
        for position, tensor in enumerate(graph.initializer):
            if (array := self._array(tensor, None, aside.get(position))) is not None:
                self._constants[tensor.name] = array
        if graph.sparse_initializer:
            self._unsupported.add("sparse initialisers")

    def _subgraph(self, graph: onnx.GraphProto) -> Subgraph:
        self._read_initialisers(graph, {})
        nodes = [node for proto in graph.node if (node := self._node(proto))]
        self._inner_nodes += nodes
        inputs = tuple(each.name for each in graph.input if each.name not in self._constants)
        return Subgraph(nodes, inputs, tuple(each.name for each in graph.output))

    def _array(self, tensor: onnx.TensorProto, node: str | None, raw_data: memoryview | None = None) -> Array | None:
        if tensor.name in self._narrow and tensor.data_type not in DTYPES:
            return narrow.array(tensor, self._folder, raw_data)
        if tensor.data_type not in DTYPES:
            self._unsupported.add(f"tensors of {files.type_name(tensor.data_type)}", node or tensor.name)
            return None
        return files.array(tensor, self._folder, raw_data)

    def _port(self, value: onnx.ValueInfoProto) -> Port | None:
        kind, tensor = value.type.WhichOneof("value"), value.type.tensor_type
        if kind != "tensor_type":
            self._unsupported.add(f"inputs and outputs of {(kind or 'no_type').replace('_', ' ')}", value.name)
        elif tensor.elem_type not in DTYPES:
            self._unsupported.add(f"tensors of {files.type_name(tensor.elem_type)}", value.name)
        else:
            # Some exporters write -1 for an axis of any length.
            axes = (
                axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else str(axis.dim_param) or None
                for axis in tensor.shape.dim
            )
            return Port(value.name, DTYPES[tensor.elem_type], tuple(axes) if tensor.HasField("shape") else None)
        return None

    def _node(self, proto: onnx.NodeProto) -> OnnxNode | None:
        op, position = proto.op_type, next(self._positions)
        name = self._names.claim(proto.name or f"{op}_{position}")
        graphs = {each.name: self._subgraph(each.g) for each in proto.attribute if each.HasField("g")}
        if proto.domain not in OWN_DOMAIN or self._opset is None:
            self._unsupported.add(f"the operator {proto.domain or 'ai.onnx'}.{op}", name)
            return None
        if op not in (*OPERATORS, "Constant") or not onnx.defs.has(op, self._opset):
            self._unsupported.add(f"the operator {op}" + f" in opset {self._opset}" * (op in OPERATORS), name)
            return None
        schema = onnx.defs.get_schema(op, self._opset)
        # An old model will do if its operators have not changed since.
        if self._opset < OLDEST_OPSET and schema.since_version != onnx.defs.get_schema(op, OLDEST_OPSET).since_version:
            self._unsupported.add(f"{op} as it was in opset {self._opset}, before {OLDEST_OPSET}", name)
            return None
        given = {each.name: self._attribute(each, name) for each in proto.attribute} | graphs
        if op == "Constant":
            self._constant(proto, position, name, given)
            return None
        defaults = {
            key: self._attribute(each.default_value, name)
            for key, each in schema.attributes.items()
            if each.default_value.name
        }
        proto.domain = ""
        node = OnnxNode(
            name, op, schema.since_version, tuple(proto.input), tuple(proto.output), defaults | given, proto
        )
        if support.check_attributes(node, given, defaults, self._unsupported):
            self._check_form(position)
            if OPERATORS[op].runs_graphs and (misfit := control.misfit(node)):
                raise refuse(f"the model is not valid ONNX: node {name!r}: {misfit}")
        # One whose attributes are not supported stays, so that the refusal names its dtypes too.
        return None if position in self._malformed else node

    def _check_form(self, position: int) -> None:
        if position in self._malformed:
            raise refuse(self._malformed[position])

    def _attribute(self, attribute: onnx.AttributeProto, node: str) -> Any:
        try:
            value = onnx.helper.get_attribute_value(attribute)
        except ValueError as error:
            raise refuse(f"node {node!r} has an attribute that cannot be read: {error}") from None
        if isinstance(value, onnx.TensorProto):
            return self._array(value, node)
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    def _constant(self, proto: onnx.NodeProto, position: int, name: str, given: dict[str, Any]) -> None:
        if len(given) != 1 or len(proto.output) != 1 or proto.output[0] in self._constants:
            raise refuse(f"node {name!r}: a Constant needs one value, and one output of a name of its own")
        ((key, value),) = given.items()
        if key in _CONSTANT_DTYPES:
            self._check_form(position)
            self._constants[proto.output[0]] = np.array(value, _CONSTANT_DTYPES[key])
        elif isinstance(value, np.ndarray):
            self._constants[proto.output[0]] = value
        elif value is not None:
            self._unsupported.add(f"Constant with {key}", name)

    def _without_weights(self) -> onnx.ModelProto:
        graph, large = self._graph, {name: each for name, each in self._constants.items() if each.size > _SMALL}
        declared = [
            onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
            for name, each in large.items()
        ]
        small = {name: each for name, each in self._constants.items() if name not in large}
        light = onnx.helper.make_graph(
            [node for node in graph.node if node.op_type != "Constant"],
            "light",
            [*(each for each in graph.input if each.name not in self._constants), *declared],
            [],
            [onnx.numpy_helper.from_array(each, name) for name, each in small.items()],
        )
        return onnx.helper.make_model(light, opset_imports=self._model.opset_import)
