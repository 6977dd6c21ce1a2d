"""Lets attention read its operands in place: the nodes before it become views, and their products one product."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from app.models.call import Call, DeferredOp, Value
from app.models.network import OnnxNode
from app.models.operators import OPERATORS
from app.models.patterns import Group
from app.models.views import View
from kernels.gemm import GEMM
from kernels.layer import Layer, Names
from kernels.movement.strided import Window, copy
from schemas.plan import Buffer
from schemas.tensor import TensorSpec

_VIEWING = ("Reshape", "Transpose", "Split", "Squeeze", "Unsqueeze", "Identity")
# A copy of a view has an axis for each run.
_MOST_AXES = 6


def leading_to_attention(groups: Iterable[Group]) -> set[OnnxNode]:
    """The nodes that only rearrange what becomes attention's queries, keys or values."""
    makers: dict[str, OnnxNode] = {}
    pending: list[str] = []
    for group in groups:
        if (node := group.nodes[0]).op in _VIEWING and len(group.nodes) == 1:
            makers |= dict.fromkeys(node.outputs, node)
        pending += node.inputs[:3] if node.op == "Attention" else ()
        pending += (match.bound[term] for match in group.matches for term in match.pattern.in_place)
    found = set()
    while pending:
        if maker := makers.pop(pending.pop(), None):
            found.add(maker)
            pending.append(maker.inputs[0])
    return found


def as_views(call: Call) -> list[Value] | None:
    """The results of one of those nodes, or None if it must be lowered as usual."""
    x, node = call.operand(0), call.node
    if x.known is not None or not x.spec.size or not all(node.outputs):
        return None
    # The operator itself, on a stand-in, validates the node and gives the shapes.
    stand_in = Value(x.name, x.spec, buffer=Buffer.on_device(x.name, x.spec))
    aside = replace(call, layer=Layer(call.layer.device, {}, Names(())), operands=[stand_in, *call.operands[1:]])
    lowered = OPERATORS[node.op].lower(aside)
    shapes = [each.shape for each in (lowered if isinstance(lowered, list) else [lowered]) if isinstance(each, Buffer)]
    base, view, earlier = (x.base, x.view, x.nodes) if x.base and x.view else (x, View.of(x.spec.shape), ())
    views: list[View | None]
    if node.op == "Transpose":
        views = [view.permuted(call.attribute("perm", range(len(view.axes))[::-1]))]
    elif node.op == "Split":
        axis = call.attribute("axis") % len(view.axes)
        counts = [shape[axis] for shape in shapes]
        views = [view.cut(axis, *part) for part in zip(accumulate(counts, initial=0), counts, strict=False)]
    else:
        views = [view.reshaped(shapes[0])]
    if not all(each and max(len(each.axes), len(each.runs)) <= _MOST_AXES for each in views):
        return None
    return [
        Value(
            name, TensorSpec(dtype=x.spec.dtype, shape=shape), base=base, view=each, host=node, nodes=(*earlier, node)
        )
        for name, shape, each in zip(node.outputs, shapes, views, strict=True)
    ]


def _constants(product: DeferredOp) -> list[Buffer]:
    """The weights, and then what is added to or multiplies each column."""
    own = (product.tensors.get(name) for name in "bc")
    return [each for each in (*own, *(step.get("arg") for step in product.post_ops)) if each]


def kind_of_projection(value: Value) -> Hashable:
    """For a view of a product with constant weights: a key that is equal for those that can be joined. Else None."""
    product = value.base and value.base.deferred
    if not (value.base and value.view and product and product.op is GEMM and product.shape is None):
        return None
    (weights, *rows), columns = _constants(product), value.base.spec.shape[-1]
    if len(weights.shape) != 2 or any(each.shape != (columns,) for each in rows):
        return None
    if any(each.values is None for each in (weights, *rows)) or not value.view.widened(columns, columns, 0):
        return None
    steps = [{key: each for key, each in step.items() if key != "arg"} for step in product.post_ops]
    a, dtypes = product.tensors["a"], tuple(each.dtype for each in (weights, *rows))
    return a.name, a.shape, dtypes, repr((product.fields, steps))


def join(layer: Layer, views: Sequence[Value]) -> Value:
    """Makes views of one kind of projection into views of one product. Prepacking joins its weights only once."""
    bases = [value.base for value in views if value.base]
    products, widths = [base.deferred for base in bases if base.deferred], [base.spec.shape[-1] for base in bases]
    first, starts = products[0], list(accumulate(widths, initial=0))

    def joined(parts: Sequence[Buffer]) -> Buffer:
        axis = 0 if first.fields["transpose_b"] else len(parts[0].shape) - 1
        shape = [starts[-1] if at == axis else extent for at, extent in enumerate(parts[0].shape)]
        dst = layer.scratch("joined", shape, parts[0].dtype)
        for part, start, width in zip(parts, starts, widths, strict=False):
            copy(layer, Window.on(dst).cut(axis, start, width), Window.on(part))
        return dst

    constants = map(joined, zip(*map(_constants, products), strict=True))
    tensors = {**first.tensors, **{name: next(constants) for name in "bc" if name in first.tensors}}
    steps = tuple({**step, "arg": next(constants)} if "arg" in step else step for step in first.post_ops)
    whole = Value(
        ", ".join(base.name for base in bases),
        TensorSpec(dtype=bases[0].spec.dtype, shape=(*bases[0].spec.shape[:-1], starts[-1])),
        deferred=replace(first, tensors=tensors, post_ops=steps),
        host=bases[0].host,
        nodes=tuple(node for base in bases for node in base.nodes),
    )
    for value, start, width in zip(views, starts, widths, strict=False):
        value.base, value.view = whole, value.view and value.view.widened(width, starts[-1], start)
    return whole
