"""Checks a model's nodes against what their operators support, and sorts them."""

import graphlib
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from app.models.importer.files import DTYPES, refuse, type_name
from app.models.importer.inspector import TensorType
from app.models.network import OnnxNode, Port
from app.models.operators import OPERATORS
from schemas.errors import Problem, Refusal

_NAMED_PLACES = 3


class Unsupported:
    """What a model needs and Fencepost does not have, each with the nodes or tensors that need it."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)
        # The faults of nodes that no request could run.
        self.impossible: list[Problem] = []

    @property
    def places(self) -> set[str]:
        return {place for places in self._places.values() for place in places}

    def add(self, what: str, *places: str) -> None:
        self._places[what] += places

    def refuse(self) -> None:
        """Raises if there are any. The first problem names them all, since a client may show no other."""
        problems = [
            Problem(code="unsupported_operator", message=f"not supported: {what}{_where(places)}")
            for what, places in self._places.items()
        ]
        problems += self.impossible
        if len(problems) > 1:
            lacking = [f"not supported: {'; '.join(self._places)}"] if self._places else []
            summary = "; ".join([*lacking, *(each.message for each in self.impossible)])
            problems.insert(0, Problem(code=problems[0].code, message=summary))
        if problems:
            raise Refusal(problems)


def _where(places: list[str]) -> str:
    named = list(dict.fromkeys(places))
    more = f" and {len(named) - _NAMED_PLACES} more" if len(named) > _NAMED_PLACES else ""
    return f", at {', '.join(map(repr, named[:_NAMED_PLACES]))}{more}" if named else ""


def check_attributes(
    node: OnnxNode, given: Mapping[str, Any], defaults: Mapping[str, Any], unsupported: Unsupported
) -> bool:
    """Whether all are supported. One that the operator does not declare may only have its default."""
    declared, missing = OPERATORS[node.op].attributes, []
    for key, value in node.attributes.items():
        if key not in declared and key in given and not (key in defaults and np.array_equal(value, defaults[key])):
            missing.append(f"{node.op} with the attribute {key}")
        elif not _allows(declared.get(key), value):
            missing.append(
                f"{node.op} with {key} = {type_name(value) if key == 'to' and type(value) is int else value}"
            )
    for what in missing:
        unsupported.add(what, node.name)
    return not missing


def _allows(allowed: Collection[Any] | Callable[[float], bool] | None, value: Any) -> bool:
    if callable(allowed):
        return isinstance(value, float) and allowed(value)
    return allowed is None or value in list(allowed)


def check_types(nodes: Sequence[OnnxNode], types: Mapping[str, TensorType], unsupported: Unsupported) -> None:
    for node in nodes:
        known = [types.get(name) for name in node.inputs]
        dtypes = [DTYPES.get(each.element_type) if each else None for each in known]
        ranks = [each.rank if each else None for each in known]
        for what in OPERATORS[node.op].unsupported(node, dtypes, ranks):
            unsupported.add(what, node.name)


def ordered(nodes: Sequence[OnnxNode], given: Sequence[str], outputs: Sequence[Port]) -> list[OnnxNode]:
    """Sorts the nodes topologically. ONNX demands that order, but not every exporter keeps to it."""
    producers: dict[str, OnnxNode | None] = {}
    for name, producer in [
        *((name, None) for name in given),
        *((name, node) for node in nodes for name in node.outputs if name),
    ]:
        if name in producers:
            raise refuse(f"the model is not valid ONNX: it defines the tensor {name!r} twice")
        producers[name] = producer
    for name in [*(name for node in nodes for name in node.inputs if name), *(port.name for port in outputs)]:
        if name not in producers:
            raise refuse(f"the model is not valid ONNX: nothing makes the tensor {name!r}")
    needs = {node: [producer for name in node.inputs if (producer := producers.get(name))] for node in nodes}
    positions = {node: position for position, node in enumerate(nodes)}
    if all(positions[producer] < positions[node] for node in nodes for producer in needs[node]):
        return list(nodes)
    try:
        return list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        raise refuse(f"the model is not valid ONNX: node {error.args[1][0].name!r} is in a cycle") from None
