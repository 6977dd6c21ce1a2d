"""ONNX Runtime's contrib operators, which its optimiser and its quantiser write.

Importing this package registers their schemas with `onnx`, in the default domain and under names such as
`com.microsoft.Attention`. After `adopt`, ONNX checks such a node and infers its types like any other.
"""

import onnx

from app.models.contrib import quantised, transformers  # noqa: F401
from app.models.contrib.schema import DOMAIN


def adopt(model: onnx.ModelProto) -> None:
    """Moves the contrib domain's nodes, in subgraphs too, into the default domain."""
    graphs, domains = [model.graph], set()
    while graphs:
        for node in graphs.pop().node:
            domains.add(node.domain)
            graphs += (each.g for each in node.attribute if each.HasField("g"))
            if node.domain == DOMAIN and isinstance(node.op_type, str):
                node.domain, node.op_type = "", f"{DOMAIN}.{node.op_type}"
    if domains == {DOMAIN} and all(each.domain == DOMAIN for each in model.opset_import):
        model.opset_import.add(domain="", version=onnx.defs.onnx_opset_version())
