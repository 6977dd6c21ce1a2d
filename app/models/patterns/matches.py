"""The pattern language: terms that describe a subgraph, a backtracking matcher, and its matches."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from app.models.call import Value
from app.models.network import OnnxNode
from kernels.math import REALS
from schemas.plan import DeviceTraits
from schemas.tensor import TensorSpec

_COMMUTING = ("Add", "Mul")
# The tensor that each term stands for.
Bindings = Mapping["Term", str]
# By the name of its first output.
Producers = Mapping[str, OnnxNode]


class Term:
    """Any tensor. A term that occurs twice stands for the same one both times."""

    def fits(self, tensor: str, producers: Producers, bound: Bindings) -> Iterator[Bindings]:
        if self not in bound:
            yield from self._fits(tensor, producers, {**bound, self: tensor})
        elif bound[self] == tensor:
            yield bound

    def _fits(self, tensor: str, producers: Producers, bound: Bindings) -> Iterator[Bindings]:
        yield bound

    def __add__(self, other: "Term | float") -> "OpTerm":
        return OpTerm("Add", self, other)

    def __sub__(self, other: "Term") -> "OpTerm":
        return OpTerm("Sub", self, other)

    def __mul__(self, other: "Term | float") -> "OpTerm":
        return OpTerm("Mul", self, other)

    def __truediv__(self, other: "Term | float") -> "OpTerm":
        return OpTerm("Div", self, other)

    def __pow__(self, exponent: int) -> "OpTerm":
        return OpTerm("Pow", self, Number(exponent, of_any_dtype=True))

    def __or__(self, other: "Term") -> "Either":
        return Either(self, other)


class ConstantTerm(Term):
    """A tensor that does not depend on a request's values."""


class Number(ConstantTerm):
    """A scalar constant with a given value."""

    def __init__(self, value: float, of_any_dtype: bool = False) -> None:
        self.value, self.of_any_dtype = value, of_any_dtype


class Either(Term):
    """Any one of several terms, tried in order."""

    def __init__(self, *choices: Term) -> None:
        self.choices = choices

    def _fits(self, tensor: str, producers: Producers, bound: Bindings) -> Iterator[Bindings]:
        for choice in self.choices:
            yield from choice.fits(tensor, producers, bound)


class OpTerm(Term):
    """The result of a node, which may have more inputs after these."""

    def __init__(self, op: str, *inputs: Term | float, when: Callable[[OnnxNode], bool] = lambda node: True) -> None:
        self.op, self._when = op, when
        self.inputs = [each if isinstance(each, Term) else Number(each) for each in inputs]

    def _fits(self, tensor: str, producers: Producers, bound: Bindings) -> Iterator[Bindings]:
        if (node := producers.get(tensor)) is None:
            return
        if self.op == ("Add" if node.op == "Sum" and len(node.inputs) == 2 else node.op) and self._when(node):
            orders = (node.inputs, node.inputs[::-1]) if self.op in _COMMUTING else (node.inputs,)
            for tensors in dict.fromkeys(orders):
                yield from _all_fit(self.inputs, tensors, producers, bound)


def _all_fit(
    terms: Sequence[Term], tensors: Sequence[str], producers: Producers, bound: Bindings
) -> Iterator[Bindings]:
    if not terms:
        yield bound
        return
    for more in terms[0].fits(tensors[0], producers, bound):
        yield from _all_fit(terms[1:], tensors[1:], producers, more)


# In every pattern, the tensor that it works on.
X = Term()


@dataclass(frozen=True)
class Pattern:
    """A subgraph's structure, and its rewrite."""

    term: Term
    # The one node that does the same, or None if axes, constants or shapes say otherwise.
    rewrite: Callable[["ShapedMatch"], OnnxNode | None]
    # The tensors that that node can read with any strides.
    in_place: tuple[Term, ...] = ()
    # Whether later patterns are looked for among its nodes, for the plans in which it cannot be rewritten.
    holds_others: bool = False


@dataclass(frozen=True)
class Match:
    """Nodes that have a pattern's structure, and the tensor that each term is bound to."""

    pattern: Pattern
    bound: Bindings
    # In order. Only the last one's result is read by any other node, or is an output.
    nodes: tuple[OnnxNode, ...]

    def rewritten(self, values: Mapping[str, Value], device: DeviceTraits) -> OnnxNode | None:
        found = ShapedMatch(self, values, device)
        numbers = (term for term in self.bound if isinstance(term, Number))
        return self.pattern.rewrite(found) if found.x.dtype in REALS and all(map(found.has_value, numbers)) else None


@dataclass(frozen=True)
class ShapedMatch:
    """A match with the shapes and constants of one plan, as a rewrite sees it."""

    match: Match
    values: Mapping[str, Value]
    device: DeviceTraits

    def __contains__(self, term: Term) -> bool:
        return term in self.match.bound

    def __getitem__(self, term: Term) -> Value:
        return self.values[self.match.bound[term]]

    @property
    def x(self) -> TensorSpec:
        return self[X].spec

    def name(self, term: Term) -> str:
        """The tensor that a term is bound to, or "" in an alternative that was not taken."""
        return self.match.bound.get(term, "")

    def node(self, term: OpTerm) -> OnnxNode:
        return next(node for node in self.match.nodes if node.outputs[0] == self.name(term))

    def has_value(self, number: Number) -> bool:
        """Whether a constant equals the number: exactly, or to the last place if float16 cannot hold it."""
        given, dtype = self[number].scalar(self.x, number.of_any_dtype), np.dtype(self.x.dtype)
        room = 0 if float(np.float16(number.value)) == number.value else float(np.finfo(dtype).eps) * number.value
        return given is not None and abs(given - number.value) <= room

    def axis(self, term: OpTerm) -> int | None:
        """A node's `axis`, counted from the front, or None if x has no such axis."""
        axis: int = self.node(term).attributes["axis"]
        rank = len(self.x.shape)
        return axis % rank if -rank <= axis < rank else None

    def axes(self, *reductions: OpTerm) -> list[int]:
        """The axes that all these nodes reduce with `keepdims`, in order. Empty unless they agree."""
        each, *others = (self._axes(self.node(term)) for term in reductions)
        return each if all(other == each for other in others) else []

    def _axes(self, node: OnnxNode) -> list[int]:
        rank, listed = len(self.x.shape), node.attributes.get("axes", ())
        if any(node.inputs[1:]):
            known = self.values[node.inputs[1]].known
            if known is None or known.dtype.kind not in "iu" or known.size > rank:
                return []
            listed = known.reshape(-1).tolist()
        if not listed and not node.attributes.get("noop_with_empty_axes"):
            listed = range(rank)
        valid = node.attributes["keepdims"] and all(-rank <= axis < rank for axis in listed)
        return sorted({axis % rank for axis in listed}) if valid else []

    def fused_node(self, named: OpTerm, op: str, version: int, *inputs: str, **attributes: Any) -> OnnxNode:
        """The node that replaces the match. It has the name of `named`, and the outputs of the last."""
        outputs = self.match.nodes[-1].outputs
        return replace(self.node(named), op=op, version=version, inputs=inputs, outputs=outputs, attributes=attributes)
