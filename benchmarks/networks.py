"""Well-known networks as ONNX models, with seeded weights and a batch of any size."""

import math
from typing import Any

import numpy as np
import onnx
from onnx import helper

from schemas.values import Array


class _Builder:
    def __init__(self) -> None:
        self._generator = np.random.default_rng(0)
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def node(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{op}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(op, names, [name], name=name, **attributes))
        return name

    def _constant(self, array: Array) -> str:
        self._constants.append(onnx.numpy_helper.from_array(array, f"constant_{len(self._constants)}"))
        return str(self._constants[-1].name)

    def normal(self, spread: float, *shape: int) -> Array:
        return self._generator.standard_normal(shape, np.float32) * np.float32(spread)

    def conv(self, x: str, channels: int, filters: int, side: int, stride: int = 1, groups: int = 1) -> str:
        """With its batch norm."""
        shape = (filters, channels // groups, side, side)
        weights = self.normal(math.prod(shape[1:]) ** -0.5, *shape)
        x = self.node("Conv", x, weights, strides=[stride] * 2, pads=[side // 2] * 4, group=groups)
        gamma, beta, mean, var = (self.normal(0.1, filters) + centre for centre in (1, 0, 0, 1))
        return self.node("BatchNormalization", x, gamma, beta, mean, var)

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.node(
            "Add", self.node("MatMul", x, self.normal(inputs**-0.5, inputs, outputs)), self.normal(0.1, outputs)
        )

    def classifier(self, x: str, channels: int) -> onnx.ModelProto:
        x = self.node("Flatten", self.node("GlobalAveragePool", x))
        logits = self.node("Gemm", x, self.normal(channels**-0.5, 1000, channels), self.normal(0.1, 1000), transB=1)
        return self.model([helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 3, 224, 224])], logits)

    def model(self, inputs: list[onnx.ValueInfoProto], result: str) -> onnx.ModelProto:
        self._nodes.append(helper.make_node("Identity", [result], ["y"]))
        output = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "network", inputs, [output], self._constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def resnet50() -> onnx.ModelProto:
    net = _Builder()
    x = net.node("Relu", net.conv("x", 3, 64, 7, stride=2))
    x, channels = net.node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4), 64
    for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            h = net.node("Relu", net.conv(x, channels, width, 1))
            h = net.conv(net.node("Relu", net.conv(h, width, width, 3, stride)), width, 4 * width, 1)
            skip = x if block else net.conv(x, channels, 4 * width, 1, stride)
            x, channels = net.node("Relu", net.node("Add", h, skip)), 4 * width
    return net.classifier(x, channels)


def mobilenet_v2() -> onnx.ModelProto:
    net = _Builder()

    def relu6(x: str) -> str:
        return net.node("Clip", x, np.array(0, np.float32), np.array(6, np.float32))

    x, channels = relu6(net.conv("x", 3, 32, 3, stride=2)), 32
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]
    for expansion, filters, blocks, stride in stages:
        for block in range(blocks):
            wide = channels * expansion
            h = relu6(net.conv(x, channels, wide, 1)) if expansion > 1 else x
            h = net.conv(relu6(net.conv(h, wide, wide, 3, 1 if block else stride, wide)), wide, filters, 1)
            x, channels = net.node("Add", x, h) if block else h, filters
    return net.classifier(relu6(net.conv(x, channels, 1280, 1)), 1280)


def bert(layers: int = 12, width: int = 768, heads: int = 12, words: int = 30522) -> onnx.ModelProto:
    """It takes `ids` and `mask`, each [batch, length], and gives the last layer's states."""
    net = _Builder()

    def norm(x: str) -> str:
        return net.node("LayerNormalization", x, net.normal(0.1, width) + 1, net.normal(0.1, width), epsilon=1e-12)

    def scalar(value: float) -> Array:
        return np.array(value, np.float32)

    def split(x: str, order: list[int]) -> str:
        return net.node(
            "Transpose", net.node("Reshape", net.dense(x, width, width), np.array([0, 0, heads, -1])), perm=order
        )

    length = net.node("Gather", net.node("Shape", "ids"), np.array([1]))
    positions = net.node("Slice", net.normal(0.5, 512, width), np.array([0]), length)
    x = norm(net.node("Add", net.node("Gather", net.normal(1, words, width), "ids"), positions))
    mask = net.node("Cast", net.node("Unsqueeze", "mask", np.array([1, 2])), to=onnx.TensorProto.FLOAT)
    mask = net.node("Mul", net.node("Sub", scalar(1), mask), scalar(-1e4))
    for _ in range(layers):
        scores = net.node("MatMul", split(x, [0, 2, 1, 3]), split(x, [0, 2, 3, 1]))
        scores = net.node("Add", net.node("Mul", scores, scalar((width // heads) ** -0.5)), mask)
        h = net.node(
            "Transpose", net.node("MatMul", net.node("Softmax", scores), split(x, [0, 2, 1, 3])), perm=[0, 2, 1, 3]
        )
        x = norm(net.node("Add", net.dense(net.node("Reshape", h, np.array([0, 0, width])), width, width), x))
        h = net.dense(x, width, 4 * width)
        gate = net.node("Add", net.node("Erf", net.node("Div", h, scalar(2**0.5))), scalar(1))
        h = net.node("Mul", net.node("Mul", h, gate), scalar(0.5))
        x = norm(net.node("Add", net.dense(h, 4 * width, width), x))
    return net.model(
        [helper.make_tensor_value_info(name, onnx.TensorProto.INT64, ["batch", "length"]) for name in ("ids", "mask")],
        x,
    )
