"""ONNX's Attention and RotaryEmbedding, and ONNX Runtime's Attention."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

from onnx import TensorProto

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.elementwise import common_dtype
from app.models.operators.movement import dense
from app.models.operators.operands import at_least, below, integers, optional, shaped, unsuited
from app.models.operators.table import ANY, FINITE, operator
from kernels.attention import Attention, Mask, fused, rotate
from kernels.common.epilogue import Epilogue
from kernels.gather.plan import take
from kernels.gemm.plan import Operand, multiply
from kernels.math import REALS
from kernels.movement.strided import Window, copy
from schemas.broadcast import conflicts
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import spell_shape

_SWAPPED = (0, 2, 1, 3)


def _by_head(call: Call, x: Window, heads: int) -> Window:
    """From [batch, tokens, heads * width] to [batch, heads, tokens, width]."""
    batch, tokens, hidden = x.shape
    if hidden % heads:
        raise call.refusal(f"a width of {hidden} does not make {heads} heads")
    shape, strides = (batch, tokens, heads, hidden // heads), (*x.strides[:2], hidden // heads, 1)
    return replace(x, shape=shape, strides=strides).permuted(_SWAPPED)


def _attend(
    call: Call, plan: Attention, operands: Sequence[Window], by_token: bool, shown: int | None = None
) -> tuple[Buffer, Buffer | None]:
    """The result, with `by_token` as [batch, tokens, heads, width], and the scores that are `shown`."""
    q, k, v = operands
    shape, order = (*q.shape[:3], v.shape[3]), _SWAPPED if by_token else range(4)
    tile = fused.choose(call.layer.device, q.buffer.dtype, q.shape[2], k.shape[2], (q.shape[3], v.shape[3]))
    # A fused kernel cannot round each step, so that is left to the sizes at which it has little to gain.
    is_stepwise = plan.rounds_steps and q.shape[2] < fused.FEW_QUERIES
    if tile and math.prod(shape) and shown is None and plan.softcap <= 0 and not is_stepwise:
        y = call.result([shape[axis] for axis in order])
        steps = plan.mask.fused(call.layer, plan.scale, (*shape[:3], k.shape[2]))
        steps.launch(call.layer, tile, Window.on(y).permuted(order), q, k, v)
        return y, None
    scores = plan.launch(call.layer, y := call.result(shape), dense(call, q), dense(call, k), dense(call, v), shown)
    return dense(call, Window.on(y).permuted(order)), scores


def _with_heads_joined(y: Buffer) -> Buffer:
    return y.shaped(*y.shape[:2], y.shape[2] * y.shape[3])


def _joined(call: Call, first: Window, second: Window, axis: int) -> Window:
    shape, old = list(second.shape), first.shape[axis]
    shape[axis] += old
    dst = call.result(shape)
    copy(call.layer, Window.on(dst).cut(axis, 0, old), first)
    copy(call.layer, Window.on(dst).cut(axis, old, second.shape[axis]), second)
    return Window.on(dst)


def _in_place(call: Call, position: int, shape: Sequence[int | None]) -> Window:
    """An input of this shape, in which None is any length, with no copy of it made."""
    given = call.spec(position).shape
    if len(given) != len(shape) or any(each not in (None, own) for each, own in zip(shape, given, strict=True)):
        shaped(call, position, shape)
    return call.window(position)


def _usual_scale(q: Window) -> float:
    return 1 / math.sqrt(max(q.shape[3], 1))


def _onnx_rows(node: OnnxNode, position: int, rank: int) -> int | None:
    return None if position == 3 and rank < 4 else 0


def _onnx_mask(call: Call, scores: tuple[int, ...], past: int) -> Mask:
    before, after = (call.attribute(f"{side}_window_size", -1) for side in ("left", "right"))
    if min(before, after) < -1:
        raise call.refusal(f"its window's sizes are {before} and {after}, but must be at least -1", "invalid_request")
    after = 0 if call.attribute("is_causal") else after
    mask = Mask(before=before if before >= 0 else None, after=after if after >= 0 else None, offset=past)
    if call.has(6):
        mask = replace(mask, ends=below(call, 6, scores[3] + 1, "the numbers of keys", scores[:1]), offset=None)
    if not (given := call.get(3)):
        return mask
    covered = given.shape[-1] if given.shape else scores[3]
    if len(given.shape) > 4 or covered > scores[3] or conflicts(given.shape[:-1], scores[:-1]):
        raise unsuited(call, 3, f"broadcast to {spell_shape(scores)}")
    is_bool = given.dtype == "bool"
    return replace(mask, keep=given if is_bool else None, addend=None if is_bool else given, covered=covered)


@operator(
    "Attention",
    attributes={
        **dict.fromkeys(("is_causal", "q_num_heads", "kv_num_heads", "left_window_size", "right_window_size"), ANY),
        **dict.fromkeys(("scale", "softcap"), FINITE),
        "qk_matmul_output_mode": range(4),
        "softmax_precision": (TensorProto.FLOAT, TensorProto.FLOAT16),
    },
    dtypes=FLOAT_DTYPES,
    ranks=(3, 4),
    row_axis=_onnx_rows,
)
def attention(call: Call) -> list[Buffer | None]:
    """A pattern may give it `by_token`, for a Transpose that follows, or put a `WrittenOut` in its place."""
    if written_out := call.attribute("written_out"):
        return [written_out.lower(call)]
    common_dtype(call, (0, 1, 2, 4, 5))
    if call.has(4) != call.has(5) or (call.has(4) and call.has(6)):
        message = "its past_key and past_value must be given together, and not with nonpad_kv_seqlen"
        raise call.refusal(message, "invalid_request")
    q = call.window(0)
    if packed := len(q.shape) == 3:
        k = _in_place(call, 1, (q.shape[0], None, None))
        v, groups = _in_place(call, 2, (*k.shape[:2], None)), at_least(call, "kv_num_heads", 1)
        q = _by_head(call, q, at_least(call, "q_num_heads", 1))
        k, v = (_by_head(call, each, groups) for each in (k, v))
    else:
        k = _in_place(call, 1, (q.shape[0], None, None, q.shape[3]))
        v = _in_place(call, 2, (*k.shape[:3], None))
    if not k.shape[1] or q.shape[1] % k.shape[1] or q.shape[3] != k.shape[3]:
        heads = (f"{each.shape[1]} heads of {each.shape[3]}" for each in (q, k))
        raise call.refusal("queries in {} do not suit keys in {}".format(*heads))
    past = 0
    if old_k := optional(call, 4, (*k.shape[:2], None, k.shape[3])):
        old_v, past = shaped(call, 5, (*old_k.shape[:3], v.shape[3])), old_k.shape[2]
        k, v = _joined(call, Window.on(old_k), k, 2), _joined(call, Window.on(old_v), v, 2)
    mask, is_half = _onnx_mask(call, call.fitting((*q.shape[:3], k.shape[2])), past), q.buffer.dtype == "float16"
    plan = Attention(call.attribute("scale", _usual_scale(q)), mask, call.attribute("softcap"), is_half)
    shown = call.attribute("qk_matmul_output_mode") if call.wants(3) else None
    y, scores = _attend(call, plan, (q, k, v), packed or call.attribute("by_token", False), shown)
    presents = (dense(call, each) if call.wants(position) else None for position, each in ((1, k), (2, v)))
    return [_with_heads_joined(y) if packed else y, *presents, scores]


def _runtime_rows(node: OnnxNode, position: int, rank: int) -> int | None:
    return {0: 0, 3: 0, 4: 1, 5: 0}.get(position)


def _runtime_mask(call: Call, scores: tuple[int, ...]) -> Mask:
    batch, heads, queries, keys = scores
    addend = optional(call, 5, *((rows, each, queries, keys) for rows in (batch, 1) for each in (heads, 1)))
    after = 0 if call.attribute("unidirectional") else None
    mask = Mask(addend=addend, filter=call.attribute("mask_filter_value"), after=after, offset=keys - queries)
    if not call.has(3):
        return mask
    given = integers(call, 3, (batch,), (2 * batch,), (batch, keys), (batch, 1), (1, 1), (batch, queries, keys))
    if len(given.shape) > 1:
        return replace(mask, keep=given.shaped(given.shape[0], 1, *given.shape[1:-1] or [1], given.shape[-1]))
    starts = dense(call, Window.on(given).cut(0, batch, batch)) if given.size > batch else None
    return replace(mask, ends=given, starts=starts)


@operator(
    "com.microsoft.Attention",
    attributes={
        **dict.fromkeys(("num_heads", "qkv_hidden_sizes", "unidirectional", "rotary_embedding_dim"), ANY),
        **dict.fromkeys(("scale", "mask_filter_value"), FINITE),
    },
    dtypes=FLOAT_DTYPES,
    ranks=(3,),
    row_axis=_runtime_rows,
)
def runtime_attention(call: Call) -> list[Buffer | None]:
    """Self-attention, with the product that makes its queries, keys and values."""
    common_dtype(call, (0, 1, 2, 4, 5))
    x, heads = call[0], at_least(call, "num_heads", 1)
    weights = shaped(call, 1, (x.shape[2], None))
    widths = call.attribute("qkv_hidden_sizes") or [weights.shape[1] // 3] * 3
    if len(widths) != 3 or min(widths) < 0 or widths[0] != widths[1] or sum(widths) != weights.shape[1]:
        raise unsuited(call, 1, f"have columns for queries, as many for keys, and for values, here {widths}")
    projected = Epilogue(call.result((*x.shape[:2], weights.shape[1])))
    if bias := optional(call, 2, weights.shape[1:]):
        projected.then("r + {bias}", {"bias": bias})
    multiply(call.layer, Operand(x, True), Operand(weights, False), projected)
    q, k, v = (
        _by_head(call, Window.on(projected.dst).cut(2, start, width), heads)
        for start, width in zip(accumulate(widths, initial=0), widths, strict=False)
    )
    if (call.has(4) or call.wants(1)) and k.shape != v.shape:
        raise call.refusal(f"with a past or a present, keys and values must be equally wide, not {widths[1:]}")
    if past := optional(call, 4, (2, *k.shape[:2], None, k.shape[3])):
        old = Window.on(past.shaped(2 * k.shape[0], *past.shape[2:]))
        k, v = (_joined(call, old.cut(0, at * k.shape[0], k.shape[0]), new, 2) for at, new in enumerate((k, v)))
    mask = _runtime_mask(call, call.fitting((*q.shape[:3], k.shape[2])))
    y, _ = _attend(call, Attention(call.attribute("scale") or _usual_scale(q), mask), (q, k, v), by_token=True)
    present = _joined(call, k, v, 0).buffer.shaped(2, *k.shape) if call.wants(1) else None
    return [_with_heads_joined(y), present]


def _rotary_rows(node: OnnxNode, position: int, rank: int) -> int | None:
    return None if position in (1, 2) and rank == 2 else 0


@operator(
    "RotaryEmbedding",
    attributes={"interleaved": (0, 1), "num_heads": ANY, "rotary_embedding_dim": ANY},
    dtypes=REALS,
    ranks=(3, 4),
    row_axis=_rotary_rows,
)
def rotary_embedding(call: Call) -> Buffer:
    common_dtype(call, range(3))
    x, dst = call[0], call.result(call.spec(0).shape)
    if len(x.shape) == 4:
        x = x.shaped(*x.shape[:3], 1, x.shape[3])
    elif x.shape[2] % (heads := at_least(call, "num_heads", 1)):
        raise call.refusal(f"a width of {x.shape[2]} does not make {heads} heads")
    else:
        x = x.shaped(x.shape[0], 1, x.shape[1], heads, x.shape[2] // heads)
    batch, _, tokens, _, width = x.shape
    turned = at_least(call, "rotary_embedding_dim", 0) or width
    if turned % 2 or turned > width:
        raise call.refusal(f"it cannot turn {turned} of a head's {width} elements in pairs")
    pairs = turned // 2
    shapes = [(None, pairs)] if call.has(3) else [(batch, tokens, pairs), (1, tokens, pairs)]
    tables = [cosines := shaped(call, 1, *shapes), shaped(call, 2, cosines.shape)]
    if call.has(3):
        positions = below(call, 3, cosines.shape[0], "the rows of cos_cache", (batch, tokens), (1, tokens))
        for at, table in enumerate(tables):
            tables[at] = call.result((*positions.shape, pairs))
            take(call.layer, tables[at], table, positions, 0)
    return rotate(call.layer, dst, x, tables[0], tables[1], bool(call.attribute("interleaved")))
