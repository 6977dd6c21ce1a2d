"""Epilogue fusion: merges a node into the convolution, GEMM or quantised kernel that produces its input."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto

from app.models.call import Call, DeferredOp, Value
from app.models.operators.elementwise import default_bounds
from app.models.operators.quantised.linear import as_step
from app.models.quantisation import QUANTISED
from kernels.common import maps
from schemas.broadcast import conflicts
from schemas.op import FLOAT_DTYPES
from schemas.post_ops import MAX_POST_OPS

_HOSTS = ("conv2d", "gemm", QUANTISED)
_PLAIN = {"Relu": "relu", "Sigmoid": "logistic", "Tanh": "tanh", "HardSwish": "hard_swish", "Softplus": "soft_relu"}
_WITH_ALPHA = {"LeakyRelu": "leaky_relu", "Elu": "elu", "Swish": "swish"}
_BINARY = {"Add": "add", "Sum": "add", "Mul": "mul", "PRelu": "prelu"}
_LARGEST, _SMALLEST = float(np.finfo(np.float32).max), float(np.finfo(np.float32).tiny)


def fuse(call: Call, is_only_reader: Callable[[Value], bool]) -> tuple[Value, DeferredOp] | None:
    """If the node can be fused: the input whose op absorbs it, and that op with the node added."""
    for position, value in enumerate(call.operands[: 2 if call.node.op in _BINARY else 1]):
        host = value and value.deferred
        if value and host and host.op.name in _HOSTS and len(host.post_ops) < MAX_POST_OPS and is_only_reader(value):
            if call.node.op == "BatchNormalization":
                return (value, folded) if (folded := _fold_batch_norm(call, host)) else None
            if step := _step(call, position, host):
                return value, replace(host, post_ops=(*host.post_ops, step))
    return None


def _step(call: Call, position: int, host: DeferredOp) -> Mapping[str, Any] | None:
    dtype = call.spec(position).dtype
    if host.op.name == QUANTISED and (step := as_step(call)):
        return step
    if dtype == "int32" and call.node.op == "Cast" and call.attribute("to") == TensorProto.FLOAT:
        return {"op": "cast", "dtype": "float32"}
    if dtype not in FLOAT_DTYPES:
        return None
    return _binary(call, position, host) if call.node.op in _BINARY else _activation(call)


def _activation(call: Call) -> Mapping[str, Any] | None:
    op = call.node.op
    fields: dict[str, Any]
    if op in _PLAIN or (op == "Gelu" and call.attribute("approximate") == "none"):
        fields = {"function": _PLAIN.get(op, "gelu")}
    elif op in _WITH_ALPHA:
        fields = {"function": _WITH_ALPHA[op], "a": call.attribute("alpha")}
    elif op == "Clip":
        fields = {"function": "lu_bounded_relu", "b": _bound(call, 1), "a": _bound(call, 2)}
    elif (
        op == "Div"
        and (divisor := call.operand(1).scalar(call.spec(0)))
        and abs(divisor) <= 1 / _SMALLEST
        and abs(math.frexp(divisor)[0]) == 0.5
    ):
        # Only a power of two has an exact reciprocal. Adding -0 changes nothing, not even the sign of a zero.
        fields = {"function": "linear", "a": 1 / divisor, "b": -0.0}
    else:
        return None
    numbers = [fields[key] for key in "ab" if key in fields]
    return (
        {"op": "activation", **fields} if all(each is not None and abs(each) <= _LARGEST for each in numbers) else None
    )


def _bound(call: Call, position: int) -> float | None:
    if call.has(position):
        return call.operand(position).scalar(call.spec(0))
    return float(default_bounds(call)[position - 1])


def _binary(call: Call, position: int, host: DeferredOp) -> Mapping[str, Any] | None:
    """The post-op for a binary node, if its other operand leaves the result's shape as it is."""
    if len(call.operands) != 2 or host.shape is not None or (position and call.node.op == "PRelu"):
        return None
    own, other = call.spec(position), call.spec(1 - position)
    if other.dtype != own.dtype or len(other.shape) > len(own.shape) or conflicts(other.shape, own.shape):
        return None
    return {"op": _BINARY[call.node.op], "arg": call[1 - position], "prev_dst_pos": position}


def _fold_batch_norm(call: Call, conv: DeferredOp) -> DeferredOp | None:
    """Folds a batch norm into a convolution's weights and bias. Prepacking then does that only once."""
    if conv.op.name != "conv2d" or conv.post_ops or call.attribute("training_mode") or any(call.node.outputs[1:]):
        return None
    layer, weights = call.layer, conv.tensors["weights"]
    filters = weights.shape[:1]
    if any(call.spec(i).shape != filters or call.spec(i).dtype not in FLOAT_DTYPES for i in range(1, 5)):
        return None
    gamma, beta, mean, var = (call[i] for i in range(1, 5))
    gain, expression = layer.scratch("gain", filters), "{gamma} * rsqrt({var} + epsilon)"
    maps.compute(layer, gain, "gain", expression, gamma=gamma, var=var, epsilon=call.attribute("epsilon"))
    scaled = maps.multiply(
        layer, layer.scratch("weights", weights.shape, weights.dtype), weights, gain.shaped(*filters, 1, 1, 1)
    )
    bias, expression = layer.scratch("bias", filters), "({bias} - {mean}) * {gain} + {beta}"
    maps.compute(
        layer, bias, "fold_bias", expression, bias=conv.tensors.get("bias", 0.0), mean=mean, gain=gain, beta=beta
    )
    return replace(conv, tensors={**conv.tensors, "weights": scaled, "bias": bias})
