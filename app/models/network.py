"""The compiler's IR: a model's nodes in order, its constants, and its inputs and outputs."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from schemas.base import suggestion
from schemas.errors import Code, Problem
from schemas.op import invalid, mismatch
from schemas.tensor import TensorSpec, spec_of, spell_shape
from schemas.values import Array, DType


@dataclass(frozen=True)
class Port:
    """The declared name, dtype and shape of one of a model's inputs or outputs."""

    name: str
    dtype: DType
    # An axis of any length is a name, or None. Without a shape, even the number of axes is free.
    shape: tuple[int | str | None, ...] | None

    def __str__(self) -> str:
        axes = ("?" if axis is None else str(axis) for axis in self.shape or ())
        return f"{self.dtype} of any shape" if self.shape is None else f"{self.dtype} [{','.join(axes)}]"

    def admits(self, shape: Sequence[int]) -> bool:
        if self.shape is None:
            return True
        return len(shape) == len(self.shape) and all(
            own == given for own, given in zip(self.shape, shape, strict=True) if isinstance(own, int)
        )


def unknown_names(kind: str, names: Iterable[str], ports: Sequence[Port]) -> list[Problem]:
    known = dict.fromkeys(port.name for port in ports)
    return [
        invalid(
            f"the model has no {kind} named {name!r}; {suggestion(name, known) if known else 'it has none'}", f"{kind}s"
        )
        for name in names
        if name not in known
    ]


def input_problems(given: Mapping[str, TensorSpec], ports: Sequence[Port]) -> list[Problem]:
    problems = unknown_names("input", given, ports)
    for port in ports:
        if (spec := given.get(port.name)) is None:
            problems.append(invalid(f"the input {port.name!r}, {port}, is missing", "inputs"))
        elif spec.dtype != port.dtype:
            problems.append(invalid(f"the input {port.name!r} is {spec.dtype}, but the model takes {port}", "inputs"))
        elif not port.admits(spec.shape):
            message = f"the input {port.name!r} has shape {spell_shape(spec.shape)}, but the model takes {port}"
            problems.append(mismatch(message, "inputs"))
    return problems


def axis_conflicts(given: Mapping[str, TensorSpec], ports: Sequence[Port]) -> list[str]:
    """Axes of one name that were given different lengths. Exporters reuse names, so that alone is no fault."""
    lengths: dict[str, dict[int, str]] = {}
    for port in ports:
        for axis, length in zip(port.shape or (), given[port.name].shape, strict=False):
            if isinstance(axis, str):
                lengths.setdefault(axis, {}).setdefault(length, port.name)
    return [
        f"the axis {axis!r} is " + " but ".join(f"{length} in {name!r}" for length, name in inputs.items())
        for axis, inputs in lengths.items()
        if len(inputs) > 1
    ]


@dataclass(frozen=True, eq=False)
class OnnxNode:
    """One node of the graph, with its operator's version and default attributes resolved."""

    # Its own, or made up where it has none or another has the same.
    name: str
    op: str
    # The version of the operator that the model's opset selects.
    version: int
    # An optional one that is left out is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # With the defaults of that version. A string is a `str`, and a tensor an array.
    attributes: Mapping[str, Any]
    proto: onnx.NodeProto
    # Whether it is the first half of a node, which finds how large the result will be.
    is_measuring: bool = False

    @cached_property
    def graphs(self) -> Mapping[str, "Subgraph"]:
        """Its subgraphs by attribute. What they capture follows the node's own inputs in `inputs`."""
        return {key: each for key, each in self.attributes.items() if isinstance(each, Subgraph)}

    def problem(self, code: Code, message: str) -> Problem:
        return Problem(code=code, message=f"{self.op}: {message}").in_node(self.name)

    @cached_property
    def meaning(self) -> Hashable:
        """A key that is equal for nodes that differ only in names."""
        attributes = tuple(each.SerializeToString() for each in self.proto.attribute)
        return self.op, self.version, attributes, tuple(map(bool, self.outputs))

    @cached_property
    def _evaluator(self) -> ReferenceEvaluator:
        # Given a lone node, the evaluator takes its operator's newest version, whatever the opset.
        inputs, outputs = (
            [onnx.helper.make_empty_tensor_value_info(name) for name in dict.fromkeys(names) if name]
            for names in (self.inputs, self.outputs)
        )
        return ReferenceEvaluator(onnx.helper.make_graph([self.proto], "", inputs, outputs), opsets={"": self.version})

    def evaluate(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        """Runs ONNX's reference on the host, for constant folding. It may raise anything."""
        with np.errstate(all="ignore"):
            return dict(
                zip(filter(None, self.outputs), map(np.asarray, self._evaluator.run(None, dict(inputs))), strict=True)
            )


@dataclass(frozen=True, eq=False)
class Subgraph:
    """A branch of an If, or the body of a Loop. Its tensors' names are unique in the model, which has its constants."""

    nodes: list[OnnxNode]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    # The outer tensors that it reads, but for constants.
    captures: tuple[str, ...] = ()
    # By output, where the file gives its dtype: the spec of a stack of none of it.
    empty_stacks: Mapping[str, TensorSpec] = field(default_factory=dict)


def needed_for(nodes: Sequence[OnnxNode], outputs: Iterable[str]) -> list[OnnxNode]:
    """Those of some sorted nodes that these tensors depend on, in order."""
    needed, found = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            found.append(node)
            needed.update(filter(None, node.inputs))
    return found[::-1]


@dataclass(frozen=True)
class Network:
    """An imported ONNX graph, in topological order."""

    nodes: list[OnnxNode]
    constants: dict[str, Array]
    inputs: list[Port]
    outputs: list[Port]
    # The tensors whose values decide a shape, and all that the host makes those from.
    deciding: frozenset[str]
    # Whether ONNX's own inference finds shapes that no request could satisfy.
    contradicts_itself: bool

    @cached_property
    def specs(self) -> Mapping[str, TensorSpec]:
        """The dtype and shape of each constant."""
        return {name: spec_of(array) for name, array in self.constants.items()}

    def needed_for(self, outputs: Iterable[str]) -> list[OnnxNode]:
        return needed_for(self.nodes, outputs)

    @cached_property
    def results(self) -> frozenset[str]:
        """The tensors that its nodes make."""
        return frozenset(name for node in self.nodes for name in node.outputs if name)


def unknown_outputs(names: Iterable[str], network: Network) -> list[Problem]:
    """A request may ask for the result of any node outside a subgraph."""
    problems = []
    unknown = [name for name in names if name not in network.results]
    nodes = {node.name: node for node in network.nodes} if unknown else {}
    for name in unknown:
        if name in nodes and all(port.name != name for port in network.outputs):
            results = " and ".join(map(repr, filter(None, nodes[name].outputs)))
            problems.append(invalid(f"{name!r} is a node, and not a tensor; it makes {results}", "outputs"))
        else:
            problems += unknown_names("output", [name], network.outputs)
    return problems
