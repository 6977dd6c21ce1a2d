"""The request that runs a graph. Its nodes follow from the registry of ops."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from kernels.registry import OPS
from schemas.base import Many
from schemas.errors import Problem
from schemas.graph import Backward, KernelNode, Name, OpNode, node_model
from schemas.options import OpOptions
from schemas.tensor import Tensor

NODES = {op.name: node_model(f"{op.title}Node", op.name, op.body) for op in OPS.values()}
if TYPE_CHECKING:
    AnyNode = OpNode | KernelNode
else:
    AnyNode = Annotated[reduce(operator.or_, NODES.values()) | KernelNode, Field(discriminator="op")]


class GraphRequest(OpOptions):
    """Runs ops and the caller's kernels on tensors that stay on the device, forward and, if asked, backward."""

    tensors: Many[dict[Name, Tensor]] = Field({}, description="The graph's inputs and weights.")
    nodes: Many[list[AnyNode]] = Field(min_length=1, description="In any order, but for those that work in place.")
    outputs: Many[list[Name]] = Field(description="The tensors to return.")
    backward: Backward | None = None
    verify: bool = Field(False, description="Compare each op's results with its NumPy reference on the same inputs.")

    @classmethod
    def elaborate(cls, problem: Problem, body: Any) -> Problem:
        node = body["nodes"][problem.loc[1]] if len(problem.loc) > 1 and problem.loc[0] == "nodes" else None
        name = node.get("name") if isinstance(node, dict) else None
        return problem.in_node(name[:200]) if isinstance(name, str) else problem


EXAMPLE = {
    "tensors": {
        "x": {"shape": [1, 1, 3, 3], "fill": {"kind": "arange"}},
        "w": {"shape": [1, 1, 2, 2], "fill": {"kind": "constant", "value": 0.5}},
    },
    "nodes": [
        {"name": "c1", "op": "conv2d", "x": "x", "weights": "w", "outputs": {"dst": "h"}},
        {"name": "sq", "op": "pow", "x": "h", "exponent": 2, "outputs": {"dst": "y"}},
    ],
    "outputs": ["y"],
    "backward": {"output_grads": {"y": {"data": [[[[1, 1], [1, 1]]]]}}, "wrt": ["x", "w"]},
}
