"""What an ONNX operator declares, so that a model can be judged before any shape is known."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from app.models.call import Call, Result
from app.models.network import Node

# It gives the node's outputs in order. Those that the node lacks may be None, or left off the end.
Lowering = Callable[[Call], Result | Sequence[Result | None]]
Lower = TypeVar("Lower", bound=Lowering)
# For an attribute, in place of its allowed values.
ANY = None
FINITE = math.isfinite


@dataclass(frozen=True)
class Operator:
    lower: Lowering
    # Those that it heeds, each with the values that it supports. Any other must have its default.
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
    # What else it lacks, given a node and its first input's dtype, where that depends on an attribute.
    also_lacks: Callable[[Node, str], str | None] | None = None

    def lacks(self, node: Node, dtypes: Sequence[str | None], ranks: Sequence[int | None]) -> Iterator[str]:
        """The dtypes and ranks are those of the node's inputs, or None where they are not known yet."""
        if self.dtypes is not None and dtypes and dtypes[0] not in (None, *self.dtypes):
            yield f"{node.op} of {dtypes[0]}"
        elif self.also_lacks and dtypes and dtypes[0] and (what := self.also_lacks(node, dtypes[0])):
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
