"""A model as it was read: its nodes in order, and its constants."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from app.models.signature import Port
from schemas.errors import Code, Problem
from schemas.tensor import TensorSpec, spec_of
from schemas.values import Array


@dataclass(frozen=True, eq=False)
class Node:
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

    def problem(self, code: Code, message: str) -> Problem:
        return Problem(code=code, message=f"{self.op}: {message}").in_node(self.name)

    @cached_property
    def meaning(self) -> Hashable:
        """The same for nodes that differ only in names."""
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
        """On the host, which is only for shape arithmetic and constants. It may raise anything."""
        with np.errstate(all="ignore"):
            return dict(
                zip(filter(None, self.outputs), map(np.asarray, self._evaluator.run(None, dict(inputs))), strict=True)
            )


@dataclass(frozen=True)
class Network:
    nodes: list[Node]
    constants: dict[str, Array]
    inputs: list[Port]
    outputs: list[Port]
    # The tensors whose values decide a shape, and all that those are made from.
    deciding: frozenset[str]
    # Whether ONNX's own inference finds shapes that no request could satisfy.
    contradicts_itself: bool

    @cached_property
    def specs(self) -> Mapping[str, TensorSpec]:
        """Of the constants."""
        return {name: spec_of(array) for name, array in self.constants.items()}

    def needed_for(self, outputs: Iterable[str]) -> list[Node]:
        """In order."""
        needed, nodes = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                nodes.append(node)
                needed.update(filter(None, node.inputs))
        return nodes[::-1]
