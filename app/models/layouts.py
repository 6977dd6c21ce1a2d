"""Keeps the tensors between convolutions channels last, which is how tensor cores read them.

Such a tensor's value has the shape [N, H, W, C] throughout the lowering, so element-wise nodes and their fusion need no
change. A tensor is kept so only if all that make and read it can take that, so no copy is ever needed.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from app.models.call import Call, DeferredOp, Result, Value
from app.models.network import Network, OnnxNode
from app.models.operators import OPERATORS
from app.models.operators.layers import convolution
from kernels.conv2d import CONV2D, plan
from kernels.op import Planner
from schemas.broadcast import aligned
from schemas.plan import Buffer, DeviceTraits
from schemas.tensor import TensorSpec, spec_of

T = TypeVar("T")
TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
_ELEMENTWISE = {"Add", "Sub", "Mul", "Div", "Sum", "Min", "Max", "Neg", "Abs", "Erf", "Clip", "Identity", "PRelu"}
_ELEMENTWISE |= {"Relu", "LeakyRelu", "Elu", "Sigmoid", "HardSigmoid", "HardSwish", "Swish", "Tanh", "Softplus"}
_ELEMENTWISE |= {"Gelu", "Mish"}
_POOLS = ("MaxPool", "AveragePool")
_OVER_PLANES = {"GlobalAveragePool": "ReduceMean", "GlobalMaxPool": "ReduceMax", "ReduceMean": "ReduceMean"}
_CONVOLUTIONS = {
    x_layout: Planner(name=CONV2D.name, body=CONV2D.body, forward=partial(plan.forward_from, x_layout=x_layout))
    for x_layout in ("nchw", "nhwc")
}


def ordered(values: Sequence[T], order: Sequence[int]) -> tuple[T, ...]:
    return tuple(values[axis] for axis in order)


def suits(device: DeviceTraits, dtype: str) -> bool:
    """Whether convolutions of this dtype gain by having their channels last."""
    return device.tensor_cores and (dtype == "float16" or (dtype == "float32" and device.allows_tf32))


def channels_last(
    network: Network, nodes: Iterable[OnnxNode], outputs: Iterable[str], device: DeviceTraits
) -> set[str]:
    """The tensors to keep so."""
    # Tensors that must have one layout. "" stands for ONNX's own.
    ties: list[list[str]] = [["", *outputs, *(port.name for port in network.inputs)]]
    made = set[str]()
    for node in nodes:
        weights = network.constants.get(node.inputs[1]) if node.op == "Conv" else None
        if weights is not None and weights.ndim == 4 and suits(device, weights.dtype.name):
            made.add(node.outputs[0])
            ties += [["", *node.inputs[1:]], [node.inputs[0], node.outputs[0]] * (node.attributes["group"] != 1)]
            ties += [["", node.inputs[0]]] * (node.inputs[0] in network.constants)
        elif _reduces_planes(network, node):
            ties.append(["", *node.inputs[1:], *node.outputs])
        elif tied := _tied_inputs(network, node):
            ties += [[node.outputs[0], *tied], ["", *(name for name in node.inputs if name not in tied)]]
        else:
            ties.append(["", *node.inputs, *node.outputs])
    if not made:
        return made
    neighbours: dict[str, list[str]] = {}
    for first, *others in filter(None, ties):
        for name in others:
            neighbours.setdefault(first, []).append(name)
            neighbours.setdefault(name, []).append(first)

    def reached(names: Collection[str]) -> set[str]:
        found, pending = set(names), list(names)
        while pending:
            pending += (new := set(neighbours.get(pending.pop(), ())) - found)
            found |= new
        return found

    return reached(made - reached([""]))


def _reduces_planes(network: Network, node: OnnxNode) -> bool:
    if node.op != "ReduceMean":
        return node.op in _OVER_PLANES
    axes = network.constants.get(node.inputs[1], ()) if any(node.inputs[1:]) else node.attributes.get("axes", ())
    return np.size(axes) == 2 and sorted(each + 4 * (each < 0) for each in np.ravel(axes)) == [2, 3]


def _tied_inputs(network: Network, node: OnnxNode) -> Sequence[str]:
    """Those that have the layout of the node's result, if it can work in either."""
    if any(node.outputs[1:]) or node.attributes.get("training_mode"):
        return ()
    if node.op in (*_POOLS, "BatchNormalization"):
        return () if node.inputs[0] in network.constants else node.inputs[:1]
    constants = [network.constants[name] for name in node.inputs if name in network.constants]
    if node.op in (*_ELEMENTWISE, "Concat") and all(each.ndim <= 4 for each in constants):
        return [name for name in node.inputs if name and name not in network.constants]
    return ()


def adapted(call: Call, last: Collection[str]) -> Call:
    """The call for a node whose result has its channels last, with its constants in that layout too."""
    if call.node.op not in (*_ELEMENTWISE, "Concat") or call.node.outputs[0] not in last:
        return call
    return replace(call, operands=[each and _constant_last(each) for each in call.operands])


def _constant_last(value: Value) -> Value:
    if value.known is None or value.known.size == 1:
        return value
    array = np.ascontiguousarray(value.known.reshape(aligned(value.known.shape, 4)).transpose(TO_LAST))
    return Value(f"{value.name}, channels last", spec_of(array), array)


def lower(call: Call, last: Collection[str]) -> Result | Sequence[Result | None]:
    """Lowers any node, given the tensors that have their channels last."""
    node = call.node
    reads_last, writes_last = (not set(names[:1]).isdisjoint(last) for names in (node.inputs, node.outputs))
    if not (reads_last or writes_last) or node.op in _ELEMENTWISE:
        return OPERATORS[node.op].lower(call)
    if node.op == "Conv":
        return _convolution(call, reads_last, writes_last)
    if node.op == "Concat":
        return [_as(call, "Concat", axis=TO_FIRST[call.axis(call.attribute("axis"), 4)])]
    images, rows, columns, channels = call.spec(0).shape
    if node.op == "BatchNormalization":
        result = _as(call, node.op, (images * rows * columns, channels))
        assert isinstance(result, DeferredOp)
        return replace(result, shape=call.spec(0).shape)
    if node.op in _POOLS:
        # The channels are a third spatial axis, with a window of 1.
        window = {
            key: [*call.attribute(key), 1] for key in ("kernel_shape", "strides", "dilations") if call.attribute(key)
        }
        pads = call.attribute("pads") or [0] * 4
        result = _as(call, node.op, (images, 1, rows, columns, channels), **window, pads=[*pads[:2], 0, *pads[2:], 0])
        assert isinstance(result, Buffer)
        return result.shaped(images, *result.shape[2:])
    result = _as(replace(call, operands=call.operands[:1]), _OVER_PLANES[node.op], axes=(1, 2), keepdims=0)
    assert isinstance(result, Buffer)
    return result.shaped(images, channels, 1, 1) if call.attribute("keepdims", 1) else result


def _as(call: Call, op: str, shape: tuple[int, ...] | None = None, **attributes: Any) -> Result | None:
    """The first result of an operator, with other attributes and another shape for its first input."""
    node, operands = replace(call.node, op=op, attributes={**call.node.attributes, **attributes}), list(call.operands)
    if shape is not None:
        x = call[0].shaped(*shape)
        operands[0] = Value(x.name, TensorSpec(dtype=x.dtype, shape=shape), buffer=x)
    lowered = OPERATORS[op].lower(replace(call, node=node, operands=operands))
    return lowered[0] if isinstance(lowered, Sequence) else lowered


def _convolution(call: Call, reads_last: bool, writes_last: bool) -> DeferredOp:
    """Its body has the result's layout, and x the shape that goes with that, whatever its own layout is."""
    x = call[0].shaped(*ordered(call.spec(0).shape, TO_FIRST)) if reads_last else call[0]
    plain = replace(convolution(call, x, call[1], call.get(2)), op=_CONVOLUTIONS["nhwc" if reads_last else "nchw"])
    if not writes_last:
        return plain
    tensors = {**plain.tensors, "x": x.shaped(*ordered(x.shape, TO_LAST))}
    return replace(plain, fields={**plain.fields, "layout": "nhwc"}, tensors=tensors)
