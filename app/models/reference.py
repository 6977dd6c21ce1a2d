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
# The versions in which these are evaluated, where they mean the same. The reference lacks the older DequantizeLinear,
# and mixes the batch's own mean into the older BatchNormalization. ONNX Runtime writes LayerNormalization in any opset.
_EVALUATED_AS = {
    ("DequantizeLinear", 10): 19,
    ("DequantizeLinear", 13): 19,
    ("BatchNormalization", 9): 15,
    ("LayerNormalization", 1): 17,
}
_LAST_PLACES, _TRIALS, _ROOM = 4, 3, 8
_QUANTISING_NOISE, _QUANTISING_ROOM, _ROUNDING_ROOM = 16, 2, 2


def _of_node(node: OnnxNode, inputs: Mapping[str, Array]) -> dict[str, Array]:
    if version := _EVALUATED_AS.get((node.op, node.version)):
        return replace(node, version=version).evaluate(inputs)
    if node.op in _SOFTMAXES and node.version < 13:
        # The reference takes one axis in every opset, where these take all from it on.
        x, proto = inputs[node.inputs[0]], onnx.helper.make_node(node.op, node.inputs, node.outputs, axis=1)
        matrix = x.reshape(math.prod(x.shape[: node.attributes["axis"]]), -1)
        results = replace(node, version=13, proto=proto).evaluate({node.inputs[0]: matrix})
        return {name: each.reshape(x.shape) for name, each in results.items()}
    return node.evaluate(inputs)


def _evaluate(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array], rounds: bool = False) -> dict[str, Array]:
    """As in the kernels, arithmetic on float16 is in float32. With `rounds`, each result is rounded to float16."""
    arrays = {name: _widened(each) for name, each in inputs.items()}
    for node in nodes:
        for name, each in _of_node(node, {name: arrays[name] for name in node.inputs if name}).items():
            arrays[name] = _widened(each.astype(np.float16) if rounds and each.dtype == np.float32 else each)
    return arrays


def _widened(array: Array) -> Array:
    return array.astype(np.float32) if array.dtype == np.float16 else array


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


def room(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array], name: str, expected: Array) -> float:
    """How far a correct result may be from the reference's, judged by how far that moves if the inputs are rounded.

    A sum that cancels moves by far more than its own last place. A quantised value that is nearly half way between two
    steps moves by a whole step, or not at all, so the inputs are then changed by more. Fused attention in float16
    rounds some of its steps, so it also gets what rounding them all changes.
    """
    quantises = any(node.op.endswith("QuantizeLinear") or node.op.startswith("QLinear") for node in nodes)
    random, moved = np.random.default_rng(0), 0.0

    def noise(array: Array) -> Array:
        size = _LAST_PLACES * np.finfo(np.promote_types(array.dtype, np.float32)).eps
        size = max(_QUANTISING_NOISE * size, np.finfo(array.dtype).eps) if quantises else size
        return random.uniform(-size, size, array.shape)

    for _ in range(_TRIALS):
        noises = {key: noise(each) for key, each in inputs.items() if each.dtype.kind == "f"}
        for sign in (1, -1):
            shaken = {key: inputs[key] * (1 + sign * each) for key, each in noises.items()}
            shaken = {key: np.asarray(each, np.promote_types(inputs[key].dtype, "f4")) for key, each in shaken.items()}
            with contextlib.suppress(Exception), np.errstate(all="ignore"):
                change = np.abs(_evaluate(nodes, {**inputs, **shaken})[name].astype(np.float64) - expected)
                moved = max(moved, float(change[np.isfinite(change)].max(initial=0)))
    if expected.dtype.kind != "f":
        return min(moved, 1) if quantises else 0
    return moved * (_QUANTISING_ROOM if quantises else _ROOM) + _ROUNDING_ROOM * _rounding(
        nodes, inputs, name, expected
    )


def _rounding(nodes: Sequence[OnnxNode], inputs: Mapping[str, Array], name: str, expected: Array) -> float:
    ops = {node.op for node in nodes}
    if "MatMul" not in ops or ops.isdisjoint(("Softmax", "Attention")):
        return 0
    if all(each.dtype != np.float16 for each in inputs.values()):
        return 0
    with np.errstate(all="ignore"):
        change = np.abs(_evaluate(nodes, inputs, rounds=True)[name] - expected)
    return float(change[np.isfinite(change)].max(initial=0))
