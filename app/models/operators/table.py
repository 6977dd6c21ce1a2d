"""The table of operators: how each is lowered, and what it supports, which is checked at import."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.models.call import Call, Result
from app.models.network import OnnxNode

# It gives the node's outputs in order. Those that the node lacks may be None, or left off the end.
LowerFunction = Callable[[Call], Result | Sequence[Result | None]]
Lower = TypeVar("Lower", bound=LowerFunction)
# For an attribute, in place of its allowed values.
ANY = None
FINITE = math.isfinite


@dataclass(frozen=True)
class Measures:
    """Says that the size of an operator's result depends on its inputs' values. Its node is then lowered twice.

    The first time it `is_measuring`, and makes `results`. The second time those follow its own `inputs`, and it
    declares the one that gives the size as `deciding`.
    """

    inputs: int
    results: Sequence[str]


@dataclass(frozen=True)
class Operator:
    """An ONNX operator's lowering function, and the attributes, dtypes and ranks that it supports."""

    lower: LowerFunction
    # Those that it reads, each with the values that it supports. Any other must have its default.
    attributes: Mapping[str, Collection[Any] | Callable[[float], bool] | None] = field(default_factory=dict)
    # What its first input may be, where that is less than any dtype and any number of axes.
    dtypes: Collection[str] | None = None
    ranks: Collection[int] | None = None
    # How many of its outputs it can make, where that is not all.
    outputs: int | None = None
    # The positions of the inputs whose values it needs in order to plan.
    deciding: Collection[int] = ()
    # Those of which it needs only the dtype.
    typing: Collection[int] = ()
    # Whether it serves in shape arithmetic, and ONNX's reference may compute it on the host from small constants.
    folds: bool = False
    reads_only_shapes: bool = False
    # What else is not supported, given a node and its first input's dtype, where that depends on an attribute.
    also_unsupported: Callable[[OnnxNode, str], str | None] | None = None
    # For batching: given a node, and an input's position and rank, the one axis along which rows do not mix.
    row_axis: Callable[[OnnxNode, int, int], int | None] | None = None
    # Whether its results are drawn at random, from `Call.seed`.
    random: bool = False
    # For `verify`: the feature of a node, if any, that ONNX's reference ignores or treats otherwise than we do.
    unlike_reference: Callable[[OnnxNode], str | None] | None = None
    measures: Measures | None = None
    # If it has subgraphs: how many of its first inputs the host reads to choose what runs.
    runs_graphs: int = 0

    def unsupported(self, node: OnnxNode, dtypes: Sequence[str | None], ranks: Sequence[int | None]) -> Iterator[str]:
        """Names what is not supported. An input's dtype or rank is None where it is not known yet."""
        if self.dtypes is not None and dtypes and dtypes[0] not in (None, *self.dtypes):
            yield f"{node.op} of {dtypes[0]}"
        elif self.also_unsupported and dtypes and dtypes[0] and (what := self.also_unsupported(node, dtypes[0])):
            yield what
        if self.ranks is not None and ranks and ranks[0] not in (None, *self.ranks):
            yield f"{node.op} of a tensor with {ranks[0]} axes"
        if self.outputs is not None and any(node.outputs[self.outputs :]):
            yield f"{node.op} with more than {self.outputs} of its outputs"


OPERATORS: dict[str, Operator] = {}


def operator(*names: str, **declared: Any) -> Callable[[Lower], Lower]:
    def register(lower: Lower) -> Lower:
        OPERATORS.update(dict.fromkeys(names, Operator(lower, **declared)))
        return lower

    return register
