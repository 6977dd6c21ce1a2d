"""Batchability analysis: finds where a graph makes one row of a batch depend on the others.

Shapes are inferred for two batch sizes, and the axis that differs is the batch axis. They are inferred for one row too,
since an axis of length 1 may be squeezed or broadcast where a longer one is not.
"""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx

from app.models import parts
from app.models.network import Network, OnnxNode
from app.models.operators import OPERATORS
from app.models.operators.einsum import labels
from schemas.values import Array

_BATCHES = (5, 7)
# For the inputs' other dynamic axes. The first that suits the whole graph is the last that is tried.
_EXTENTS = (32, 224, 1)
_MOST_EVALUATED, _MOST_DECIDING = 2**12, 2**20
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_REPEATS = ("Expand", "ConstantOfShape", "Tile")
_BY_ELEMENT = ("GatherElements", "Scatter", "ScatterElements")
_ALONG_AXIS = ("TopK", "LpNormalization", "Gather", "Concat", "Split", *_BY_ELEMENT)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_OF_IMAGES = ("Conv", "ConvTranspose", "AveragePool", "MaxPool", "LpPool", "LRN", "DepthToSpace", "SpaceToDepth")


@dataclass(frozen=True)
class _Sample:
    """A tensor at one batch size."""

    element_type: int
    shape: tuple[int, ...]
    known: Array | None = None

    @classmethod
    def of(cls, array: Array) -> "_Sample":
        return cls(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape, array)


@dataclass(frozen=True)
class _Tensor:
    one: _Sample
    few: _Sample
    many: _Sample
    # How many times its axis runs through the batch: s, once [s, batch] has been reshaped to [s * batch].
    repeats: int = 1

    @property
    def axes(self) -> list[int]:
        pairs = zip(self.few.shape, self.many.shape, strict=True)
        return [axis for axis, (few, many) in enumerate(pairs) if few != many]

    @property
    def per_row(self) -> int:
        return self.few.shape[self.axes[0]] // _BATCHES[0]

    @property
    def depends_on_batch_size(self) -> bool:
        """Whether its values tell the size of the batch, or a row's place in it."""
        one, few, many = self.one.known, self.few.known, self.many.known
        if few is None or many is None or few is many:
            return False
        first = few[tuple(slice(1 if axis in self.axes else None) for axis in range(few.ndim))]
        values = (each for each in (one, few, many) if each is not None)
        return not all(np.array_equal(np.broadcast_to(first, each.shape), each, equal_nan=True) for each in values)

    @property
    def keeps_its_axes(self) -> bool:
        """Whether at one row only the axes that carry the batch change their length."""
        one, few = self.one.shape, self.few.shape
        return len(one) == len(few) and all(one[at] == few[at] for at in range(len(few)) if at not in self.axes)


class _MixesRows(Exception):
    pass


def mixing(network: Network) -> str | None:
    """The first place where rows mix. Every input must have a shape, with the batch first."""
    nodes = network.needed_for(port.name for port in network.outputs)
    _, read_back = parts.deciding(nodes, (port.name for port in network.inputs))
    for node in nodes:
        if node.graphs or OPERATORS[node.op].measures or not read_back.isdisjoint(node.outputs):
            return f"the values at the node {node.name!r} ({node.op}) decide a shape or a path"
        if OPERATORS[node.op].random:
            return f"the node {node.name!r} ({node.op}) draws random numbers, which a seed must repeat"
    for extent in _EXTENTS:
        try:
            if _propagate(network, extent):
                break
        except _MixesRows as found:
            return str(found)
    return None


def _propagate(network: Network, extent: int) -> bool:
    """Infers shapes through the graph, and says whether every node's could be inferred."""
    constants = {name: _Sample.of(array) for name, array in network.constants.items()}
    tensors = {name: _Tensor(each, each, each) for name, each in constants.items()}
    for port in network.inputs:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        tail = [axis if isinstance(axis, int) else extent for axis in (port.shape or ())[1:]]
        one, few, many = (_Sample(kind, (rows, *tail)) for rows in (1, *_BATCHES))
        tensors[port.name] = _Tensor(one, few, many)
    whole = True
    for node in network.needed_for(port.name for port in network.outputs):
        try:
            operands = {position: tensors[name] for position, name in enumerate(node.inputs) if name}
            tensors |= _step(node, operands, bool(network.deciding.intersection(node.outputs)))
        except _MixesRows as found:
            raise _MixesRows(f"the node {node.name!r} ({node.op}) {found}") from None
        except Exception:  # The shapes do not suit this node, or an earlier one, whose result is then missing.
            whole = False
    for port in network.outputs:
        if (output := tensors.get(port.name)) and output.depends_on_batch_size:
            raise _MixesRows(f"the values of {port.name!r} depend on the size of the batch")
        if output and (output.axes != [0] or output.repeats != 1):
            raise _MixesRows(f"{port.name!r} does not have the rows in order along its first axis")
    return whole


def _step(node: OnnxNode, operands: dict[int, _Tensor], decides: bool) -> dict[str, _Tensor]:
    def attempt(trials: Iterable[_Sample]) -> dict[str, _Sample] | None:
        try:
            return _results(node, {node.inputs[at]: each for at, each in zip(operands, trials, strict=True)}, decides)
        except Exception:  # Whatever ONNX or NumPy raises at shapes that do not suit.
            return None

    one = attempt(each.one for each in operands.values())
    few = attempt(each.few for each in operands.values())
    many = attempt(each.many for each in operands.values())
    if one is None and (few is None or many is None):
        raise ValueError("the shapes do not suit the node")
    if one is None or few is None or many is None:
        raise _MixesRows("suits only some sizes of batch")
    results = {name: _Tensor(one[name], few[name], many[name]) for name in few}
    # With no axes it drops any of length 1, which the batch's may be only at other extents than the one tried.
    squeezes_all = node.op == "Squeeze" and 1 not in operands and not node.attributes.get("axes")
    if (squeezes_all and operands[0].axes) or not all(each.keeps_its_axes for each in results.values()):
        raise _MixesRows("gives one row other axes than it gives a batch")
    return {name: _checked_result(node, operands, each) for name, each in results.items()}


def _results(node: OnnxNode, given: dict[str, _Sample], decides: bool) -> dict[str, _Sample]:
    if node.op in ("Shape", "Size"):
        shape = given[node.inputs[0]].shape[node.attributes.get("start") : node.attributes.get("end")]
        return {node.outputs[0]: _Sample.of(np.array(shape if node.op == "Shape" else math.prod(shape), np.int64))}
    operator, most = OPERATORS[node.op], _MOST_DECIDING if decides else _MOST_EVALUATED
    known = {name: each.known for name, each in given.items() if each.known is not None and each.known.size <= most}
    types = onnx.shape_inference.infer_node_outputs(
        onnx.defs.get_schema(node.op, node.version),
        node.proto,
        {name: onnx.helper.make_tensor_type_proto(each.element_type, each.shape) for name, each in given.items()},
        {name: onnx.numpy_helper.from_array(array, name) for name, array in known.items()},
        opset_imports=[onnx.helper.make_opsetid("", node.version)],
    )
    results = {}
    for name in filter(None, node.outputs):
        tensor = types[name].tensor_type
        if not tensor.HasField("shape") or not all(axis.HasField("dim_value") for axis in tensor.shape.dim):
            raise ValueError(f"the shape of {name!r} is not known")
        results[name] = _Sample(tensor.elem_type, tuple(axis.dim_value for axis in tensor.shape.dim))
    # ONNX does not check this, and an exporter may have fixed a length that the inputs declare as dynamic.
    if node.op == "Reshape" and math.prod(results[node.outputs[0]].shape) != math.prod(given[node.inputs[0]].shape):
        raise ValueError("the sizes differ")
    for name in (node.inputs[position] for position in operator.typing):
        known.setdefault(name, np.empty(0, onnx.helper.tensor_dtype_to_np_dtype(given[name].element_type)))
    if operator.folds and len(known) == len(given) and all(math.prod(x.shape) <= most for x in results.values()):
        if not any(math.prod(each.shape) for each in results.values()):
            # On its way to an empty result, the reference may make a huge one.
            dtype = onnx.helper.tensor_dtype_to_np_dtype
            return {name: _Sample.of(np.empty(each.shape, dtype(each.element_type))) for name, each in results.items()}
        arrays = node.evaluate(known)
        return {name: replace(each, known=arrays[name].reshape(each.shape)) for name, each in results.items()}
    return results


def _checked_result(node: OnnxNode, operands: dict[int, _Tensor], result: _Tensor) -> _Tensor:
    if result.few.known is not None and result.many.known is not None:
        return result
    operator = OPERATORS[node.op]
    sizing = operator.deciding if node.op in (*_RESHAPES, *_REPEATS, "Resize") else ()
    read = {at: each for at, each in operands.items() if at not in (*sizing, *operator.typing)}
    if any(each.depends_on_batch_size for each in read.values()):
        raise _MixesRows("computes with the size of the batch")
    batched = {at: each for at, each in read.items() if each.axes}
    if not batched and not result.axes:
        return result
    if any(len(each.axes) > 1 for each in (result, *batched.values())):
        raise _MixesRows("pairs each row with the others")
    if not result.axes:
        raise _MixesRows("reduces or selects along the batch axis")
    (axis,) = result.axes
    along = "works along the batch axis"
    if (result.few.shape[axis], result.many.shape[axis]) != tuple(result.per_row * rows for rows in _BATCHES):
        raise _MixesRows(along)
    if not batched:
        if node.op not in _REPEATS:
            raise _MixesRows("computes with the size of the batch")
        return result
    first = next(iter(batched.values()))
    if node.op in _RESHAPES:
        before = math.prod(first.few.shape[: first.axes[0]]) * first.repeats
        repeats, rest = divmod(before, math.prod(result.few.shape[:axis]))
        if rest or result.per_row % repeats:
            raise _MixesRows("moves values from one row to another")
        return replace(result, repeats=repeats)
    if any((each.per_row, each.repeats) != (result.per_row, first.repeats) for each in batched.values()):
        raise _MixesRows(along)
    if any(each.axes[0] in _crossed(node, at, operands) for at, each in batched.items()):
        raise _MixesRows(along)
    if node.op in _BY_ELEMENT and not _lined_up(node, operands, axis):
        raise _MixesRows(along)
    return replace(result, repeats=first.repeats)


def _lined_up(node: OnnxNode, operands: dict[int, _Tensor], axis: int) -> bool:
    """Whether data and indices share the batch axis. Off the node's own axis, they need not be equally long."""
    data = operands[0]
    if node.op == "GatherElements" and not data.axes:
        return bool(axis == node.attributes["axis"] % len(data.few.shape))
    return all(each.axes == [axis] for each in operands.values())


def _crossed(node: OnnxNode, position: int, operands: dict[int, _Tensor]) -> Collection[int]:
    """The axes of an operand along which the node moves or combines values, though its result may keep their size."""
    op, shape = node.op, operands[position].few.shape
    rank = len(shape)
    if row_axis := OPERATORS[op].row_axis:
        return [each for each in range(rank) if each != row_axis(node, position, rank)]
    axis = node.attributes.get("axis", 0) % rank

    def ints(at: int, attribute: str, default: Sequence[int] = ()) -> list[int]:
        known = operands[at].few.known if at in operands else None
        return list(map(int, node.attributes.get(attribute, default) if known is None else known.reshape(-1)))

    if op in _OF_IMAGES or op in ("InstanceNormalization", "GroupNormalization"):
        return range(position == 0, rank)
    if op == "Einsum":
        terms, output = labels(node.attributes["equation"], [len(each.few.shape) for each in operands.values()])
        return [at for at, label in enumerate(terms[position]) if label not in output]
    if position:
        return ()
    if op in ("Resize", "Upsample"):
        return _resampled(node, operands)
    if op in ("LayerNormalization", "RMSNormalization") or (op in _SOFTMAXES and node.version < 13):
        return range(axis, rank)
    if op in (*_ALONG_AXIS, *_SOFTMAXES):
        return [axis]
    if op in ("GatherND", "ScatterND"):
        start = node.attributes.get("batch_dims", 0)
        return range(start, start + operands[1].few.shape[-1])
    if op == "CumSum":
        return [each % rank for each in ints(1, "axis", range(rank))]
    if op in ("Trilu", "EyeLike"):
        return range(rank - 2, rank)
    if op == "Slice":
        starts, ends = ints(1, "starts"), ints(2, "ends")
        cuts = zip(ints(3, "axes", range(len(starts))), starts, ends, ints(4, "steps", [1] * len(starts)), strict=True)
        return [each % rank for each, start, end, step in cuts if start or step != 1 or end < 2**31 - 1]
    if op == "Pad":
        pads, axes = ints(1, "pads"), ints(3, "axes", range(rank))
        return [each % rank for at, each in enumerate(axes) if pads[at] or pads[at + len(axes)]]
    return ()


def _resampled(node: OnnxNode, operands: dict[int, _Tensor]) -> list[int]:
    """The axes that a Resize changes. One keeps its length at a scale of 1.1 or in a crop, but not its values."""
    rank = len(operands[0].few.shape)
    axes = [each % rank for each in node.attributes.get("axes") or range(rank)]

    def floats(at: int) -> list[float]:
        known = operands[at].few.known if at in operands else None
        return [] if known is None else list(map(float, known.reshape(-1)))

    scales = floats(1 if node.version < 11 else 2) or [1.0] * len(axes)
    mode, region = node.attributes.get("coordinate_transformation_mode"), [0.0] * len(axes) + [1.0] * len(axes)
    if mode == "tf_crop_and_resize":
        region = floats(1) or [math.nan] * len(region)
    if node.attributes.get("keep_aspect_ratio_policy", "stretch") != "stretch":
        return axes
    return [each for at, each in enumerate(axes) if (scales[at], region[at], region[at + len(axes)]) != (1, 0, 1)]
