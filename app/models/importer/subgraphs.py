"""Subgraphs: gives their tensors names that are unique in the model, and finds what each reads from outside."""

from collections import ChainMap
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import onnx

from app.models.importer import support
from app.models.importer.files import DTYPES
from app.models.importer.inspector import TensorType, inner_graphs
from app.models.network import OnnxNode, Subgraph
from app.models.operators import OPERATORS
from kernels.layer import Names
from schemas.tensor import TensorSpec
from schemas.values import MAX_RANK, addressable

_MOST_REPEATED = 16


def _defined(graph: onnx.GraphProto) -> Iterator[str]:
    yield from (each.name for each in (*graph.input, *graph.initializer))
    yield from (name for node in graph.node for name in node.output if name)


def _inner(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [each for node in graph.node for each in inner_graphs(node)]


def make_names_unique(graph: onnx.GraphProto) -> None:
    """Renames a subgraph's tensor where another has its name, as those of two branches often do."""
    pending = [(each, ChainMap[str, str]()) for each in _inner(graph)]
    names = Names(_defined(graph) if pending else ())
    for inner, outer in pending:
        scope = outer.new_child({name: names.claim(name) for name in dict.fromkeys(_defined(inner))})
        for named in (*inner.input, *inner.initializer, *inner.output, *inner.value_info):
            named.name = scope.get(named.name, named.name)
        for node in inner.node:
            for listed in (node.input, node.output):
                listed[:] = [scope.get(name, name) for name in listed]
        pending += ((each, scope) for each in _inner(inner))


def _empty_stack(found: TensorType | None) -> TensorSpec | None:
    """As in ONNX Runtime, an axis whose length is not known is empty too."""
    if found is None or found.element_type not in DTYPES or len(found.shape or ()) >= MAX_RANK:
        return None
    shape = [0, *(axis or 0 for axis in found.shape or ())]
    return TensorSpec(dtype=DTYPES[found.element_type], shape=tuple(shape)) if addressable(shape) else None


def with_captures(
    nodes: Sequence[OnnxNode], constants: Collection[str], types: Mapping[str, TensorType]
) -> list[OnnxNode]:
    """Sorts each subgraph, and adds the outer tensors that it reads to its node's inputs."""

    def closed(graph: Subgraph) -> Subgraph:
        inner = with_captures(graph.nodes, constants, types)
        own = {*graph.inputs, *(name for node in inner for name in node.outputs)}
        read = dict.fromkeys([*(name for node in inner for name in node.inputs), *graph.outputs])
        outer = [name for name in read if name and name not in own]
        inner = support.ordered(inner, [*graph.inputs, *outer, *(name for name in own if name in constants)], ())
        captures = tuple(name for name in outer if name not in constants)
        stacks = {name: spec for name in graph.outputs if (spec := _empty_stack(types.get(name)))}
        return replace(graph, nodes=inner, captures=captures, empty_stacks=stacks)

    return [_with_graphs(node, {key: closed(each) for key, each in node.graphs.items()}) for node in nodes]


def with_constant_nodes(nodes: Sequence[OnnxNode], constants: Collection[str]) -> list[OnnxNode]:
    """Repeats in a subgraph the few outer nodes that make a capture from constants alone. The nodes must be sorted.

    Such a tensor is then a constant there too: its packing is done once, and quantised weights stay packed.
    """
    makers: dict[str, dict[OnnxNode, None]] = {}

    def made_by(names: Iterable[str]) -> dict[OnnxNode, None]:
        return {node: None for name in names for node in makers.get(name, ())}

    def widened(graph: Subgraph) -> Subgraph:
        captures = tuple(name for name in graph.captures if name not in makers)
        return replace(graph, nodes=[*made_by(graph.captures), *map(visited, graph.nodes)], captures=captures)

    def visited(node: OnnxNode) -> OnnxNode:
        is_fixed = all(name in constants or name in makers for name in node.inputs if name)
        if is_fixed and not (node.graphs or OPERATORS[node.op].random):
            chain = made_by(node.inputs) | {node: None}
            makers.update((name, chain) for name in node.outputs if name and len(chain) <= _MOST_REPEATED)
        return _with_graphs(node, {key: widened(each) for key, each in node.graphs.items()})

    return list(map(visited, nodes))


def _with_graphs(node: OnnxNode, graphs: Mapping[str, Subgraph]) -> OnnxNode:
    if not graphs:
        return node
    captures = dict.fromkeys(name for graph in graphs.values() for name in graph.captures)
    left_out = [""] * (OPERATORS[node.op].runs_graphs - len(node.proto.input))
    return replace(node, inputs=(*node.proto.input, *left_out, *captures), attributes={**node.attributes, **graphs})
