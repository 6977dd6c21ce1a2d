"""The axes along which each operator moves or combines values."""

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from app.models.batchability.samples import BATCHES, Sample, Sampled
from app.models.network import OnnxNode
from app.models.operators import OPERATORS
from app.models.operators.einsum import labels
from schemas.values import Array

BY_ELEMENT = ("GatherElements", "Scatter", "ScatterElements")
_ALONG_AXIS = ("TopK", "LpNormalization", "Gather", "Concat", "Split", *BY_ELEMENT)
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_CONVOLUTIONS = ("Conv", "ConvTranspose", "ConvInteger", "QLinearConv")
_POOLS = ("AveragePool", "MaxPool", "LpPool", "com.microsoft.QLinearAveragePool")
_OF_IMAGES = (*_CONVOLUTIONS, *_POOLS, "LRN", "DepthToSpace", "SpaceToDepth")
_TO_THE_LAST_AXIS = ("LayerNormalization", "RMSNormalization", "com.microsoft.QLinearSoftmax")
# They take one scale from all of their first input.
_OF_THE_WHOLE = ("DynamicQuantizeLinear", "com.microsoft.DynamicQuantizeMatMul")
_LOOK_UPS = ("Gather", "GatherND", "GatherElements", "Slice")
_MOST_TRACED = 2**20


def looks_up_own_rows(node: OnnxNode, operands: dict[int, Sampled], result: Sampled) -> bool:
    """Whether indices that follow from shapes give each row just those of its own elements that it gets alone.

    Exporters write `mask[row, column]` so, with a `Range` up to the batch's size. Each element of the data is given a
    number, and the node is run on those.
    """
    data, indices = operands[0], {at: each for at, each in operands.items() if at}
    if node.op not in _LOOK_UPS or len(data.axes) != 1 or len(result.axes) != 1 or data.repeats != 1:
        return False
    if max(math.prod(each.many.shape) for each in (data, result)) > _MOST_TRACED:
        return False
    size = math.prod(data.one.shape)

    def batch_of(row: Array, axis: int, rows: int) -> Array:
        return np.concatenate([row + number * size for number in range(rows)], axis)

    def taken(rows: int, samples: Iterable[Sample]) -> Array:
        given = {
            node.inputs[at]: each.known for at, each in zip(indices, samples, strict=True) if each.known is not None
        }
        numbers = batch_of(np.arange(size).reshape(data.one.shape), data.axes[0], rows)
        return node.evaluate(given | {node.inputs[0]: numbers})[node.outputs[0]]

    try:
        alone = taken(1, (each.one for each in indices.values()))
        together = (each.few for each in indices.values()), (each.many for each in indices.values())
        return all(
            np.array_equal(taken(rows, samples), batch_of(alone, result.axes[0], rows))
            for rows, samples in zip(BATCHES, together, strict=True)
        )
    except Exception:  # An index is not known, or is outside its axis.
        return False


def lined_up(node: OnnxNode, operands: dict[int, Sampled], axis: int) -> bool:
    """Whether data and indices share the batch axis. Off the node's own axis, they need not be equally long."""
    data = operands[0]
    if node.op == "GatherElements" and not data.axes:
        return bool(axis == node.attributes["axis"] % len(data.few.shape))
    return all(each.axes == [axis] for each in operands.values())


def crossed(node: OnnxNode, position: int, operands: dict[int, Sampled]) -> Collection[int]:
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
    if op in _OF_THE_WHOLE or node.attributes.get("training_mode"):
        return range(rank)
    if op in _TO_THE_LAST_AXIS or (op in _SOFTMAXES and node.version < 13):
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


def _resampled(node: OnnxNode, operands: dict[int, Sampled]) -> list[int]:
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
