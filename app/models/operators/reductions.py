"""Reductions over axes and over sliding windows: Reduce*, ArgMax, ArgMin, CumSum and the pools."""

from collections.abc import Collection, Iterator

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.layers import WINDOW, window
from app.models.operators.table import ANY, operator
from kernels.math import NUMBERS, REALS, Fold
from kernels.pools import Pool, PoolAxis
from kernels.reduce import reductions
from kernels.reduce.lines import Lines
from schemas.plan import Buffer
from schemas.tensor import ceil_div, spell_shape
from schemas.values import MAX_RANK

_FOLDS = {
    "ReduceSum": Fold(),
    "ReduceProd": Fold("times"),
    "ReduceMax": Fold("greatest"),
    "ReduceMin": Fold("least"),
    "ReduceMean": Fold(finish="mean"),
    "ReduceL1": Fold.norm(1),
    "ReduceL2": Fold.norm(2),
    "ReduceSumSquare": Fold(term="squared"),
    "ReduceLogSum": Fold(finish="log"),
}
_ATTRIBUTES = dict.fromkeys(("axes", "keepdims", "noop_with_empty_axes"), ANY)
_OTHERS = ("ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare", "ReduceLogSum", "ReduceLogSumExp")


def kept_shape(x: Buffer, axes: Collection[int]) -> list[int]:
    return [1 if axis in axes else extent for axis, extent in enumerate(x.shape)]


def _dropping(call: Call, dst: Buffer, axes: Collection[int]) -> Buffer:
    keeps = call.attribute("keepdims")
    return dst.shaped(*(extent for axis, extent in enumerate(dst.shape) if keeps or axis not in axes))


@operator("ReduceMax", "ReduceMin", attributes=_ATTRIBUTES, deciding=(1,), folds=True)
@operator("ReduceSum", "ReduceProd", attributes=_ATTRIBUTES, dtypes=NUMBERS, deciding=(1,), folds=True)
@operator(*_OTHERS, attributes=_ATTRIBUTES, dtypes=NUMBERS, deciding=(1,))
def reduce(call: Call) -> Buffer:
    x = call[0]
    axes = {call.axis(axis, len(x.shape)) for axis in call.ints(1, "axes") or ()}
    # Over no axes, each element is still squared, or whatever else the operator does to it.
    if not axes and not call.attribute("noop_with_empty_axes"):
        axes = set(range(len(x.shape)))
    dst = call.result(kept_shape(x, axes))
    if call.node.op == "ReduceLogSumExp":
        return _dropping(call, reductions.log_sum_exp(call.layer, dst, x), axes)
    return _dropping(call, reductions.reduce(call.layer, dst, x, _FOLDS[call.node.op]), axes)


@operator(
    "ArgMax", "ArgMin", attributes=dict.fromkeys(("axis", "keepdims", "select_last_index")), dtypes=NUMBERS, folds=True
)
def place_of_extreme(call: Call) -> Buffer:
    x = call[0]
    axis = call.axis(call.attribute("axis"), len(x.shape))
    dst = call.result(kept_shape(x, [axis]), "int64")
    if dst.size and not x.size:
        raise call.refusal(f"a tensor of shape {spell_shape(x.shape)} has no elements along axis {axis}")
    fold, last = Fold("greatest" if call.node.op == "ArgMax" else "least"), bool(call.attribute("select_last_index"))
    return _dropping(call, reductions.extreme(call.layer, dst, x, Lines.along(x.shape, axis), fold, last=last), [axis])


@operator(
    "CumSum", attributes=dict.fromkeys(("exclusive", "reverse"), (0, 1)), dtypes=NUMBERS, deciding=(1,), folds=True
)
def running_sum(call: Call) -> Buffer:
    x, axes = call[0], call.ints(1) or []
    if len(axes) != 1:
        raise call.refusal(f"it takes one axis, but is given {axes}")
    lines = Lines.along(x.shape, call.axis(axes[0], len(x.shape)))
    exclusive, reverse = (bool(call.attribute(name)) for name in ("exclusive", "reverse"))
    return reductions.running_sum(call.layer, call.result(x.shape), x, lines, exclusive=exclusive, reverse=reverse)


_WINDOW = {**WINDOW, "ceil_mode": (0, 1)}
_RANKS = (3, 4, 5)
_GLOBAL_RANKS = range(2, MAX_RANK + 1)
_FURTHEST = 2**60


def _fold(call: Call) -> Fold:
    if "Lp" not in call.node.op:
        return Fold("greatest") if "Max" in call.node.op else Fold(finish="mean")
    if (order := call.attribute("p")) < 1:
        raise call.refusal(f"its p is {order}, but must be at least 1", "invalid_request")
    return Fold.norm(order)


def _axes(call: Call, extents: tuple[int, ...]) -> Iterator[PoolAxis]:
    kernel = tuple(call.attribute("kernel_shape"))
    strides, dilations, pads = window(call, extents, kernel)
    if min(pads) < 0:
        raise call.refusal(f"its pads {pads} may not be negative", "invalid_request")
    # With auto_pad, ONNX's formulas give the same with ceil_mode as without.
    rounds_up = call.attribute("ceil_mode") and call.attribute("auto_pad") == "NOTSET"
    for extent, taps, stride, dilation, before, after in zip(
        extents, kernel, strides, dilations, pads, pads[len(extents) :], strict=False
    ):
        room = before + extent + after - (taps - 1) * dilation - 1
        windows = (ceil_div(room, stride) if rounds_up else room // stride) + 1
        if rounds_up and (windows - 1) * stride >= before + extent:
            windows -= 1
        if windows < 0:
            raise call.refusal(f"its kernel {spell_shape(kernel)} does not fit in planes of {spell_shape(extents)}")
        # ONNX's tests count what lies past the padding. ONNX Runtime does not, nor PyTorch, which has no dilations.
        if call.attribute("count_include_pad") and dilation > 1 and windows and (windows - 1) * stride > room:
            what = "count_include_pad with a dilated window that ceil_mode takes past the padding"
            raise call.refusal(f"not supported: {what}", "unsupported_operator")
        axis = PoolAxis(extent, windows, taps, stride, dilation, before, after)
        if axis.reach > _FURTHEST:
            raise call.refusal("its kernel, strides, dilations and pads overflow a 64-bit index", "limit_exceeded")
        yield axis


def _may_count_past_padding(node: OnnxNode) -> str | None:
    both = node.attributes.get("ceil_mode") and node.attributes.get("count_include_pad")
    return "ceil_mode and count_include_pad" if both else None


@operator("MaxPool", attributes={**_WINDOW, "storage_order": (0, 1)}, dtypes=NUMBERS, ranks=_RANKS)
@operator(
    "AveragePool",
    attributes={**_WINDOW, "count_include_pad": ANY},
    dtypes=REALS,
    ranks=_RANKS,
    unlike_reference=_may_count_past_padding,
)
@operator("LpPool", attributes={**_WINDOW, "p": ANY}, dtypes=REALS, ranks=_RANKS)
def pool(call: Call) -> list[Buffer | None]:
    x = call[0]
    axes = list(_axes(call, x.shape[2:]))
    dst = call.result([*x.shape[:2], *(axis.windows for axis in axes)])
    places = call.result(dst.shape, "int64") if call.wants(1) else None
    plan = Pool(_fold(call), axes, bool(call.attribute("count_include_pad")), bool(call.attribute("storage_order")))
    return [plan.launch(call.layer, dst, x, places), places]


@operator("GlobalAveragePool", "GlobalMaxPool", dtypes=REALS, ranks=_GLOBAL_RANKS)
@operator("GlobalLpPool", attributes={"p": ANY}, dtypes=REALS, ranks=_GLOBAL_RANKS)
def global_pool(call: Call) -> Buffer:
    x = call[0]
    return reductions.reduce(call.layer, call.result(kept_shape(x, range(2, len(x.shape)))), x, _fold(call))
