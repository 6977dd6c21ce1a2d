"""Batchability analysis: finds where a graph makes one row of a batch depend on the others.

Shapes are inferred for two batch sizes, and the axis that differs is the batch axis. They are inferred for one row too,
since an axis of length 1 may be squeezed or broadcast where a longer one is not.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import onnx

from app.models import parts
from app.models.batchability.axes import BY_ELEMENT, crossed, lined_up, looks_up_own_rows
from app.models.batchability.samples import BATCHES, Sample, Sampled, inferred
from app.models.network import Network, OnnxNode
from app.models.operators import OPERATORS

# For the inputs' other dynamic axes. The first that suits the whole graph is usually the last that is tried.
_EXTENTS = (32, 224, 1)
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")
_REPEATS = ("Expand", "ConstantOfShape", "Tile")


class _MixesRows(Exception):
    pass


@dataclass
class _Analysis:
    # The nodes whose shapes could not be inferred.
    unsuited: list[OnnxNode] = field(default_factory=list)
    # Whether a node takes its rows by their numbers.
    looks_up: bool = False


def mixing(network: Network) -> str | None:
    """The first place where rows mix. Every input must have a shape, with the batch first."""
    nodes = network.needed_for(port.name for port in network.outputs)
    _, read_back = parts.deciding(nodes, (port.name for port in network.inputs))
    for node in nodes:
        if node.graphs or OPERATORS[node.op].measures or not read_back.isdisjoint(node.outputs):
            return f"the values at the node {node.name!r} ({node.op}) decide a shape or a path"
        if OPERATORS[node.op].random:
            return f"the node {node.name!r} ({node.op}) draws random numbers, which a seed must repeat"
    analyses = []
    for extent in _EXTENTS:
        try:
            analyses.append(analysis := _propagate(network, extent))
        except _MixesRows as found:
            return str(found)
        # An offset that keeps an index in its own row at one length may not at another.
        if not analysis.unsuited and not analysis.looks_up:
            break
    if all(each.unsuited for each in analyses):
        node = analyses[0].unsuited[0]
        return f"the shapes at the node {node.name!r} ({node.op}) cannot be worked out, so it may mix rows"
    return None


def _propagate(network: Network, extent: int) -> _Analysis:
    """Infers shapes through the graph, with one length for all of the inputs' other dynamic axes."""
    constants = {name: Sample.of(array) for name, array in network.constants.items()}
    tensors = {name: Sampled(each, each, each) for name, each in constants.items()}
    for port in network.inputs:
        kind = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(port.dtype))
        tail = [axis if isinstance(axis, int) else extent for axis in (port.shape or ())[1:]]
        one, few, many = (Sample(kind, (rows, *tail)) for rows in (1, *BATCHES))
        tensors[port.name] = Sampled(one, few, many)
    analysis = _Analysis()
    for node in network.needed_for(port.name for port in network.outputs):
        try:
            operands = {position: tensors[name] for position, name in enumerate(node.inputs) if name}
            tensors |= _step(node, operands, bool(network.deciding.intersection(node.outputs)), analysis)
        except _MixesRows as found:
            raise _MixesRows(f"the node {node.name!r} ({node.op}) {found}") from None
        except Exception:  # The shapes do not suit this node, or an earlier one, whose result is then missing.
            analysis.unsuited.append(node)
    for port in network.outputs:
        if (output := tensors.get(port.name)) and output.depends_on_batch_size:
            raise _MixesRows(f"the values of {port.name!r} depend on the size of the batch")
        if output and (output.axes != [0] or output.repeats != 1):
            raise _MixesRows(f"{port.name!r} does not have the rows in order along its first axis")
    return analysis


def _step(node: OnnxNode, operands: dict[int, Sampled], decides: bool, analysis: _Analysis) -> dict[str, Sampled]:
    def attempt(trials: Iterable[Sample]) -> dict[str, Sample] | None:
        try:
            return inferred(node, {node.inputs[at]: each for at, each in zip(operands, trials, strict=True)}, decides)
        except Exception:  # Whatever ONNX or NumPy raises at shapes that do not suit.
            return None

    one = attempt(each.one for each in operands.values())
    few = attempt(each.few for each in operands.values())
    many = attempt(each.many for each in operands.values())
    if one is None and (few is None or many is None):
        raise ValueError("the shapes do not suit the node")
    if one is None or few is None or many is None:
        raise _MixesRows("suits only some sizes of batch")
    results = {name: Sampled(one[name], few[name], many[name]) for name in few}
    # With no axes it drops any of length 1, which the batch's may be only at other extents than the one tried.
    squeezes_all = node.op == "Squeeze" and 1 not in operands and not node.attributes.get("axes")
    if (squeezes_all and operands[0].axes) or not all(each.keeps_its_axes for each in results.values()):
        raise _MixesRows("gives one row other axes than it gives a batch")
    return {name: _checked_result(node, operands, each, analysis) for name, each in results.items()}


def _checked_result(node: OnnxNode, operands: dict[int, Sampled], result: Sampled, analysis: _Analysis) -> Sampled:
    if result.few.known is not None and result.many.known is not None:
        return result
    operator = OPERATORS[node.op]
    sizing = operator.deciding if node.op in (*_RESHAPES, *_REPEATS, "Resize") else ()
    read = {at: each for at, each in operands.items() if at not in (*sizing, *operator.typing)}
    if any(each.depends_on_batch_size for each in read.values()):
        if operands[0].depends_on_batch_size or not looks_up_own_rows(node, operands, result):
            raise _MixesRows("computes with the size of the batch")
        analysis.looks_up = True
        return result
    batched = {at: each for at, each in read.items() if each.axes}
    if not batched and not result.axes:
        return result
    if any(len(each.axes) > 1 for each in (result, *batched.values())):
        raise _MixesRows("pairs each row with the others")
    if not result.axes:
        raise _MixesRows("reduces or selects along the batch axis")
    (axis,) = result.axes
    along = "works along the batch axis"
    if (result.few.shape[axis], result.many.shape[axis]) != tuple(result.per_row * rows for rows in BATCHES):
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
    if any(each.axes[0] in crossed(node, at, operands) for at, each in batched.items()):
        raise _MixesRows(along)
    if node.op in BY_ELEMENT and not lined_up(node, operands, axis):
        raise _MixesRows(along)
    return replace(result, repeats=first.repeats)
