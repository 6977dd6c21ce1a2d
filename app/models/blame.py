"""Traces shapes that do not fit a node back to the inputs of the request that caused them."""

from collections.abc import Mapping, Sequence

from app.models.network import Network, OnnxNode, Port, axis_conflicts
from schemas.errors import Problem, Refusal
from schemas.tensor import TensorSpec, spell_shape

_MOST_SHOWN = 8


class ShapeRefusal(Refusal):
    """A node's refusal of the shapes of its inputs, which are `shapes`."""

    def __init__(self, problems: Sequence[Problem], shapes: Sequence[tuple[int, ...]]) -> None:
        super().__init__(problems)
        self.shapes = shapes


def _holds(node: OnnxNode, name: str | None) -> bool:
    return node.name == name or any(_holds(inner, name) for graph in node.graphs.values() for inner in graph.nodes)


def _chosen_lengths(port: Port, spec: TensorSpec) -> set[int]:
    """The lengths that the request gave to the axes that the model leaves free."""
    declared = port.shape or [None] * len(spec.shape)
    return {length for axis, length in zip(declared, spec.shape, strict=True) if not isinstance(axis, int)}


def _causes(refusal: ShapeRefusal, network: Network, specs: Mapping[str, TensorSpec]) -> list[str]:
    failed = [node for node in network.nodes if _holds(node, refusal.problems[0].node)]
    upstream = network.needed_for(name for node in failed for name in node.outputs if name)
    read = {name for node in upstream for name in node.inputs}
    chosen = {port.name: _chosen_lengths(port, specs[port.name]) for port in network.inputs if port.name in read}
    # A length that only some of the node's inputs have is the likeliest not to fit.
    lengths = [set(shape) - {1} for shape in refusal.shapes]
    seen = set[int]().union(*lengths)
    tiers = ([name for name in chosen if chosen[name] & each] for each in (seen - seen.intersection(*lengths), seen))
    by_shape = next(filter(None, tiers), [name for name in chosen if chosen[name]])
    causes = [f"the input {name!r} of shape {spell_shape(specs[name].shape)}" for name in by_shape]
    return causes + [f"the values of the input {name!r}" for name in chosen if name in network.deciding]


def explained(refusal: Refusal, network: Network, specs: Mapping[str, TensorSpec]) -> Refusal:
    if not isinstance(refusal, ShapeRefusal):
        return refusal
    first, *rest = refusal.problems
    causes = _causes(refusal, network, specs)[:_MOST_SHOWN]
    notes = [f"this follows from {', and '.join(causes)}"] * bool(causes) + axis_conflicts(specs, network.inputs)
    return Refusal([first.model_copy(update={"message": "; ".join([first.message, *notes])}), *rest])
