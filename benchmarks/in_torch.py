"""Runs one of the image networks of `networks.py` in eager torch, node by node, as torchvision's modules would."""

from collections.abc import Callable
from typing import Any

import onnx


def _step(torch: Any, node: onnx.NodeProto, constants: dict[str, Any]) -> Callable[..., Any]:
    """It is given those of the node's inputs that are not constants."""
    functional, fixed = torch.nn.functional, [constants[name] for name in node.input if name in constants]
    given = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    window = given.get("strides"), given.get("pads", [])[:2]
    bounds = [float(each) for each in fixed] if node.op_type == "Clip" else []
    steps: dict[str, Callable[..., Any]] = {
        "Conv": lambda x: functional.conv2d(x, fixed[0], None, *window, 1, given["group"]),
        "BatchNormalization": lambda x: functional.batch_norm(x, *fixed[2:], *fixed[:2]),
        "Relu": torch.relu_,
        "Clip": lambda x: x.clamp_(*bounds),
        "Add": torch.add,
        "MaxPool": lambda x: functional.max_pool2d(x, given["kernel_shape"], *window),
        "GlobalAveragePool": lambda x: functional.adaptive_avg_pool2d(x, 1),
        "Flatten": lambda x: x.flatten(1),
        "Gemm": lambda x: functional.linear(x, *fixed),
        "Identity": lambda x: x,
    }
    return steps[node.op_type]


def network(proto: onnx.ModelProto) -> Callable[[Any, Any], Any]:
    """For `peers.with_torch`. The first call puts the weights on the device of `x`."""
    steps: list[tuple[Callable[..., Any], list[str], str]] = []
    last_reader = {name: node.output[0] for node in proto.graph.node for name in node.input}

    def run(torch: Any, x: Any) -> Any:
        if not steps:
            arrays = {each.name: onnx.numpy_helper.to_array(each) for each in proto.graph.initializer}
            constants = {name: torch.tensor(array, device=x.device) for name, array in arrays.items()}
            for node in proto.graph.node:
                inputs = [name for name in node.input if name not in constants]
                steps.append((_step(torch, node, constants), inputs, node.output[0]))
        values = {"x": x}
        for step, inputs, output in steps:
            values[output] = step(
                *[values.pop(name) if last_reader[name] == output else values[name] for name in inputs]
            )
        return values["y"]

    return run
