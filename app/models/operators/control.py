"""If and Loop. They launch nothing: the plan is cut at each, and `app/serving/flow.py` runs their subgraphs."""

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.table import ANY, operator
from schemas.plan import Buffer


@operator("If", attributes={"then_branch": ANY, "else_branch": ANY}, runs_graphs=1)
@operator("Loop", attributes={"body": ANY}, runs_graphs=2)
def _has_no_plan(call: Call) -> Buffer:
    raise call.refusal("what it runs depends on a request's values", "invalid_request")


def misfit(node: OnnxNode) -> str | None:
    """How a node's subgraphs do not match its own inputs and outputs, if they do not."""
    given, results = len(node.proto.input), len(node.outputs)
    for key, graph in node.graphs.items():
        takes, gives = (max(given, 2), results + 1) if node.op == "Loop" else (0, results)
        if (len(graph.inputs), len(graph.outputs)) != (takes, gives):
            found = f"{len(graph.inputs)} inputs and {len(graph.outputs)} outputs"
            return f"its {key} has {found}, but must have {takes} and {gives}"
    return f"it carries {given - 2} tensors, but has {results} outputs" if results < given - 2 else None
