"""ONNX's reference implementation as `verify` uses it, with the cases in which it cannot be relied on."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from app.models.network import OnnxNode
from app.models.operators import OPERATORS
from schemas.values import Array

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_LAST_PLACES, _TRIALS = 4, 3


def _of_node(node: OnnxNode, inputs: Mapping[str, Array]) -> dict[str, Array]:
    if node.op == "LayerNormalization" and node.version < 17:
        # ONNX Runtime's optimiser writes it in opsets that do not have it.
        return replace(node, version=17).evaluate(inputs)
    if node.op == "BatchNormalization" and node.version == 9:
        # In this version the reference mixes the batch's own mean into the one that is given.
        return replace(node, version=15).evaluate(inputs)
    if node.op in _SOFTMAXES and node.version < 13:
        # The reference takes one axis in every opset, where these take all from it on.
        x, proto = inputs[node.inputs[0]], onnx.helper.make_node(node.op, node.inputs, node.outputs, axis=1)
        matrix = x.reshape(math.prod(x.shape[: node.attributes["axis"]]), -1)
        results = replace(node, version=13, proto=proto).evaluate({node.inputs[0]: matrix})
        return {name: each.reshape(x.shape) for name, each in results.items()}
    return node.evaluate(inputs)


def _evaluate(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array]) -> dict[str, Array]:
    """As in the kernels, arithmetic on float16 is in float32."""
    arrays = {name: each.astype(np.float32) if each.dtype == np.float16 else each for name, each in inputs.items()}
    for node in nodes:
        arrays |= _of_node(node, {name: arrays[name] for name in node.inputs if name})
    return arrays


def _wrong_feature(node: OnnxNode) -> str | None:
    """A feature with which the reference gives other results than ONNX's text and ONNX Runtime do."""
    if node.op == "ConvTranspose" and node.attributes["group"] > 1:
        return "groups"
    if node.op == "MaxPool" and (any(node.outputs[1:]) or node.attributes["auto_pad"] == "SAME_LOWER"):
        return "indices or SAME_LOWER"
    unlike = OPERATORS[node.op].unlike_reference
    return unlike(node) if unlike else None


def _obstacle(node: OnnxNode) -> str | None:
    if OPERATORS[node.op].random:
        return f"{node.op} draws random numbers"
    if "." in node.op:
        return f"ONNX has no reference for {node.op}"
    what = _wrong_feature(node)
    return f"ONNX's reference is not reliable for {node.op} with {what}" if what else None


def results(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array]) -> tuple[Mapping[str, Array], str | None]:
    """What the reference makes of some sorted nodes, or else why it makes nothing."""
    if obstacle := next(filter(None, map(_obstacle, nodes)), None):
        return {}, obstacle
    try:
        return _evaluate(nodes, inputs), None
    except Exception as error:  # Whatever NumPy raises inside the reference.
        return {}, f"ONNX's reference failed: {' '.join(str(error).split())[:200]}"


def sensitivity(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array], name: str, expected: Array) -> float:
    """How far a result moves when the inputs change in their last places, as a sum that cancels does."""
    random, moved = np.random.default_rng(0), 0.0

    def shaken(array: Array) -> Array:
        if array.dtype.kind != "f":
            return array
        wide = np.promote_types(array.dtype, np.float32)
        noise = random.uniform(-1, 1, array.shape) * _LAST_PLACES * np.finfo(wide).eps
        return np.asarray(array * (1 + noise), wide)

    for _ in range(_TRIALS):
        with contextlib.suppress(Exception), np.errstate(all="ignore"):
            other = _evaluate(nodes, {key: shaken(each) for key, each in inputs.items()})[name]
            change = np.abs(other.astype(np.float64) - expected)
            moved = max(moved, float(change[np.isfinite(change)].max(initial=0)))
    return moved
