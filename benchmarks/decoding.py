"""Models that multiply one vector by several matrices, which together are far larger than a GPU's cache."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from schemas.values import Array

_K, _N, _BLOCK = 4096, 11008, 32


@dataclass(frozen=True)
class Products:
    """A model with an output for each matrix."""

    proto: onnx.ModelProto
    x: Array
    expected: Array
    # What one product must read of its weights.
    bytes_each: int


def _products(op: str, weights: Sequence[Sequence[Array]], x: Array, expected: list[Array], **more: object) -> Products:
    nodes, constants = [], []
    for number, arrays in enumerate(weights):
        own = [numpy_helper.from_array(array, f"w{number}.{at}") for at, array in enumerate(arrays)]
        nodes.append(helper.make_node(op, ["x", *(each.name for each in own)], [f"y{number}"], **more))  # type: ignore[arg-type]
        constants += own
    ports = [helper.make_tensor_value_info(node.output[0], onnx.TensorProto.FLOAT16, (1, _N)) for node in nodes]
    given = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT16, x.shape)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    proto = helper.make_model(helper.make_graph(nodes, op, [given], ports, constants), opset_imports=opsets)
    return Products(proto, x, np.stack(expected), sum(array.nbytes for array in weights[0]))


def four_bits() -> Products:
    """Eight of MatMulNBits, with 200 MB of weights and scales."""
    generator, weights, expected = np.random.default_rng(4), [], []
    x = generator.standard_normal((1, _K)).astype(np.float16)
    blocks = x.astype(np.float32).reshape(-1, _BLOCK // 2, 2)
    for _ in range(8):
        packed = generator.integers(256, size=(_N, _K // _BLOCK, _BLOCK // 2), dtype=np.uint8)
        scales = generator.uniform(0.002, 0.004, packed.shape[:2]).astype(np.float16)
        # The low nibble comes first, and 8 stands for 0.
        sums = sum(np.einsum("nbi,bi->nb", each, blocks[..., at]) for at, each in enumerate((packed & 15, packed >> 4)))
        expected.append(((sums - 8 * blocks.sum((1, 2))) * scales).sum(1)[None])
        weights.append((packed, scales.reshape(-1)))
    return _products("MatMulNBits", weights, x, expected, domain="com.microsoft", K=_K, N=_N, block_size=_BLOCK)


def halves() -> Products:
    """Three of MatMul, with 270 MB of weights."""
    generator = np.random.default_rng(16)
    x = generator.standard_normal((1, _K)).astype(np.float16)
    levels = np.linspace(-0.03, 0.03, 256).astype(np.float16)
    weights = [levels[generator.integers(256, size=(_K, _N), dtype=np.uint8)] for _ in range(3)]
    expected = [x.astype(np.float32) @ each.astype(np.float32) for each in weights]
    return _products("MatMul", [(each,) for each in weights], x, expected)
