"""The operators that lower to Fencepost's own ops: convolutions, products, Gather and batch normalisation."""

import math
from functools import partial

from app.models import quantisation
from app.models.call import Call, DeferredOp, Result, checked
from app.models.operators.table import ANY, operator
from kernels.batch_norm import BATCH_NORM
from kernels.common.copies import Strided
from kernels.common.epilogue import Epilogue
from kernels.conv2d import CONV2D
from kernels.conv2d.product import Convolution, convolve
from kernels.gather import GATHER
from kernels.gemm import GEMM
from schemas.broadcast import common_shape
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import ceil_div, dense_strides, spell_shape

WINDOW = {
    "auto_pad": ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    **dict.fromkeys(("dilations", "kernel_shape", "pads", "strides"), ANY),
}


def window(call: Call, extents: tuple[int, ...], taps: tuple[int, ...]) -> tuple[list[int], list[int], list[int]]:
    """The strides, the dilations, and the padding before each axis and then after each."""
    count, mode = len(extents), call.attribute("auto_pad", "NOTSET")
    strides, dilations = (list(call.attribute(name) or [1] * count) for name in ("strides", "dilations"))
    pads = list(call.attribute("pads") or [0] * 2 * count) if mode == "NOTSET" else [0] * 2 * count
    if {len(strides), len(dilations), len(taps), len(pads) / 2} != {count} or min(*strides, *dilations, *taps) < 1:
        raise call.refusal(f"its kernel, strides, dilations and pads do not suit an input with {count} spatial axes")
    for axis, extent in enumerate(extents) if mode.startswith("SAME") else ():
        reach = (ceil_div(extent, strides[axis]) - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1
        total = max(reach - extent, 0)
        pads[axis] = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads[axis + count] = total - pads[axis]
    return strides, dilations, pads


def _present(**tensors: Buffer | None) -> dict[str, Buffer]:
    return {name: buffer for name, buffer in tensors.items() if buffer is not None}


def planned_now(call: Call, deferred: DeferredOp) -> dict[str, Buffer]:
    """Plans an op at once, with nothing fused into it, and returns its results."""
    body, specs = checked(call.node, deferred)
    results = {name: call.result(spec.shape, spec.dtype) for name, spec in specs.items()}
    call.layer.tensors |= {**deferred.tensors, **results}
    deferred.op.forward(body, call.layer)
    return results


@operator("Conv", attributes={**WINDOW, "group": ANY}, dtypes=FLOAT_DTYPES, ranks=(3, 4))
def conv(call: Call) -> DeferredOp:
    return quantisation.convolution(call, partial(convolution, call, bias=call.get(2)))


def convolution(call: Call, x: Buffer, weights: Buffer, bias: Buffer | None = None) -> DeferredOp:
    """With the window that the node's attributes give."""
    if tuple(call.attribute("kernel_shape", weights.shape[2:])) != weights.shape[2:]:
        raise call.refusal(f"its kernel_shape is not that of its weights, {spell_shape(weights.shape)}")
    strides, dilations, pads = window(call, x.shape[2:], weights.shape[2:])
    shape = None
    if len(x.shape) == 3:
        span = (weights.shape[2] - 1) * dilations[0] + 1
        shape = (x.shape[0], weights.shape[0], (x.shape[2] + sum(pads) - span) // strides[0] + 1)
        x, weights = (each.shaped(*each.shape[:2], 1, each.shape[2]) for each in (x, weights))
        strides, dilations, pads = [1, *strides], [1, *dilations], [0, pads[0], 0, pads[1]]
    fields = {"stride": strides, "dilation": dilations, "padding": pads, "groups": call.attribute("group")}
    return DeferredOp(CONV2D, fields, _present(x=x, weights=weights, bias=bias), shape)


def _gemm_fields(call: Call) -> dict[str, float]:
    fields = {"transpose_a": bool(call.attribute("transA")), "transpose_b": bool(call.attribute("transB"))}
    return fields | {name: call.attribute(name, 1.0) for name in ("alpha", "beta")}


@operator("Gemm", attributes=dict.fromkeys(("alpha", "beta", "transA", "transB")), dtypes=FLOAT_DTYPES, ranks=(2,))
def gemm(call: Call) -> DeferredOp:
    fields = _gemm_fields(call)
    # With a beta of 0, not even a NaN of C counts.
    c = call.get(2) if fields["beta"] else None
    return quantisation.matrix_product(call, lambda a, b: DeferredOp(GEMM, fields, _present(a=a, b=b, c=c)))


@operator("MatMul", dtypes=FLOAT_DTYPES)
def matmul(call: Call) -> DeferredOp:
    """A pattern may give it a Gemm's `alpha`, `transA` and `transB`."""
    return quantisation.matrix_product(call, partial(matrix_product, call))


def matrix_product(call: Call, a: Buffer, b: Buffer) -> DeferredOp:
    """Either operand may be a vector, as in NumPy."""
    shape = None
    if 1 in (len(a.shape), len(b.shape)):
        batch = common_shape(a.shape[:-2], b.shape[:-2]) or ()
        shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (len(b.shape) > 1))
        a, b = a.shaped(1, a.size) if len(a.shape) == 1 else a, b.shaped(b.size, 1) if len(b.shape) == 1 else b
    return DeferredOp(GEMM, _gemm_fields(call), {"a": a, "b": b}, shape)


@operator("Gather", attributes={"axis": ANY}, folds=True)
def gather(call: Call) -> DeferredOp:
    """From a quantised table with one scale, it gathers the codes, and dequantises only those."""
    fields, table = {"axis": call.attribute("axis"), "out_of_range": "wrap"}, quantisation.weights_at(call, 0)
    if not table or table.by.axis is not None:
        return DeferredOp(GATHER, fields, {"x": call[0], "indices": call[1]})
    of_codes = DeferredOp(GATHER, fields, {"x": table.codes, "indices": call[1]})
    call.read_findings = partial(GATHER.findings, checked(call.node, of_codes)[0])
    return quantisation.dequantising(planned_now(call, of_codes)["dst"], table.by, call.spec(0).dtype)


@operator(
    "BatchNormalization",
    attributes=dict.fromkeys(("epsilon", "momentum", "training_mode")),
    dtypes=FLOAT_DTYPES,
    outputs=3,
)
def batch_norm(call: Call) -> list[Result]:
    x, training = call[0], bool(call.attribute("training_mode"))
    if not training and (call.wants(1) or call.wants(2)):
        raise call.refusal("it has more than one output, but no training_mode", "unsupported_operator")
    tensors = dict(zip(("x", "gamma", "beta", "mean", "var"), call.buffers(), strict=True))
    tensors["x"] = x.shaped(x.size, 1) if len(x.shape) == 1 else x
    fields = {"epsilon": call.attribute("epsilon"), "momentum": call.attribute("momentum"), "training": training}
    deferred = DeferredOp(BATCH_NORM, fields, tensors, x.shape)
    if not training:
        return [deferred]
    results = planned_now(call, deferred)
    return [results["dst"].shaped(*x.shape), results["running_mean"], results["running_var"]]


# How far past a row's end a tile's spare lanes may look.
_SPARE = 16


@operator(
    "ConvTranspose",
    attributes={**WINDOW, **dict.fromkeys(("group", "output_padding", "output_shape"), ANY)},
    dtypes=FLOAT_DTYPES,
    ranks=(3, 4),
)
def conv_transpose(call: Call) -> Buffer:
    """Lowers to a convolution of the input, dilated by the stride, with the flipped kernel."""
    x, weights, bias, groups = call[0], quantisation.floats(call, 1), call.get(2), call.attribute("group")
    call.require_one_dtype(0, 1, 2 if bias else 0)
    (images, channels, *extents), taps = x.shape, weights.shape[2:]
    strides, dilations, pads = window(call, x.shape[2:], taps)
    if (
        groups < 1
        or channels % groups
        or weights.shape[0] != channels
        or tuple(call.attribute("kernel_shape", taps)) != taps
    ):
        wanted = f"its kernel_shape, or {channels} channels in {groups} groups"
        raise call.refusal(f"weights of {spell_shape(weights.shape)} do not suit {wanted}")
    filters = weights.shape[1]
    if bias and bias.shape != (groups * filters,):
        raise call.refusal(f"its bias has the shape {spell_shape(bias.shape)}, not [{groups * filters}]")
    spans = [(count - 1) * dilation + 1 for count, dilation in zip(taps, dilations, strict=True)]
    lengths, cuts = _outputs(call, extents, strides, spans, pads)
    dst = call.result((images, groups * filters, *lengths))
    reaches = map(sum, zip(lengths, spans, cuts, strides, dilations, extents, strict=True))
    (reach,) = call.fitting([max(images * channels, 1) * math.prod(each + _SPARE for each in reaches)])
    (rows, columns), plane, outputs = _pair(list(taps), 1), _pair(extents, 1), _pair(lengths, 1)
    each, steps, area = channels // groups, dense_strides((images, channels, *plane)), rows * columns
    task = Convolution(
        x=Strided(x, (images, each, *plane), steps, each * steps[1]),
        weights=Strided(
            weights,
            (filters, each, rows, columns),
            (area, filters * area, -columns, -1),
            each * filters * area,
            area - 1,
        ),
        groups=groups,
        outputs=outputs,
        stride=(1, 1),
        dilation=_pair(dilations, 1),
        before=_pair([span - 1 - cut for span, cut in zip(spans, cuts, strict=True)], 0),
        reach=reach,
        run=math.prod(outputs),
        spread=_pair(strides, 1),
        channel_axis=1,
    )
    epilogue = Epilogue(dst.shaped(*dst.shape[:2], *outputs))
    convolve(
        call.layer, task, epilogue.then("r + {bias}", {"bias": bias.shaped(bias.size, 1, 1)}) if bias else epilogue
    )
    return dst


def _pair(values: list[int], for_rows: int) -> tuple[int, int]:
    """One spatial axis is taken for the columns."""
    return values[0] if len(values) == 2 else for_rows, values[-1]


def _outputs(
    call: Call, extents: list[int], strides: list[int], spans: list[int], pads: list[int]
) -> tuple[list[int], list[int]]:
    """The result's spatial extents, and how much is cut from the start of each."""
    count, mode = len(extents), call.attribute("auto_pad")
    extra, asked = call.attribute("output_padding") or [0] * count, call.attribute("output_shape")
    if len(extra) != count or (asked and len(asked) != count) or min(*extra, *pads) < 0:
        raise call.refusal(f"its pads, output_padding and output_shape do not suit an input with {count} spatial axes")
    whole = [(extents[i] - 1) * strides[i] + spans[i] + extra[i] for i in range(count)]
    if not asked and not mode.startswith("SAME"):
        return [whole[i] - pads[i] - pads[i + count] for i in range(count)], pads[:count]
    lengths = asked or [extent * stride for extent, stride in zip(extents, strides, strict=True)]
    totals = [full - length for full, length in zip(whole, lengths, strict=True)]
    if min(totals) < 0 and mode.startswith("SAME"):
        raise call.refusal(f"not supported: ConvTranspose with {mode} that needs negative pads", "unsupported_operator")
    # An output_shape that is larger than the whole result adds to its end.
    return lengths, [(max(total, 0) + (mode != "SAME_UPPER")) // 2 for total in totals]
