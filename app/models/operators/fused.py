"""The operators that ONNX Runtime's optimisers write for several nodes, but for its Attention."""

from app.models.call import Call, DeferredOp
from app.models.network import OnnxNode
from app.models.operators.elementwise import common_dtype, mapped, unary
from app.models.operators.generators import single
from app.models.operators.movement import dense
from app.models.operators.operands import below, first_axis, integers, optional, shaped
from app.models.operators.table import ANY, FINITE, operator
from kernels.gather.plan import take
from kernels.gemm import GEMM
from kernels.math import REALS, Fold, working
from kernels.movement.strided import Window, fill
from kernels.reduce import reductions
from kernels.reduce.lines import LineInput, Lines
from schemas.broadcast import common_shape
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.values import MAX_RANK


@operator("com.microsoft.Gelu", "com.microsoft.BiasGelu", "com.microsoft.FastGelu", dtypes=REALS)
def biased_gelu(call: Call) -> Buffer:
    function = "gelu_by_tanh" if call.node.op.endswith("FastGelu") else "gelu"
    if bias := optional(call, 1, call.spec(0).shape[-1:]):
        return mapped(call, function + "({x} + {bias})", common_dtype(call, (0, 1)), x=call[0], bias=bias)
    return unary(call, function + "({x})")


@operator("com.microsoft.QuickGelu", attributes={"alpha": FINITE}, dtypes=REALS)
def quick_gelu(call: Call) -> Buffer:
    return unary(call, "swish({x}, alpha)", alpha=call.attribute("alpha"))


@operator(
    "com.microsoft.FusedMatMul",
    attributes={"alpha": FINITE, **dict.fromkeys(("transA", "transB", "transBatchA", "transBatchB"), ANY)},
    dtypes=FLOAT_DTYPES,
    ranks=range(1, MAX_RANK + 1),
)
def fused_matmul(call: Call) -> DeferredOp:
    """`transBatchA` moves A's first axis to just before its last. A vector is never transposed."""
    fields, tensors, kept = {"alpha": call.attribute("alpha")}, {}, []
    for x, side in ((call[0], "A"), (call[1], "B")):
        rank, transposed = len(x.shape), bool(call.attribute(f"trans{side}"))
        if rank == 1:
            x, transposed = x.shaped(1, x.size), side == "B"
        elif rank:
            if call.attribute(f"transBatch{side}"):
                x = dense(call, Window.on(x).permuted([*range(1, rank - 1), 0, rank - 1]))
            kept.append(x.shape[-1 if transposed == (side == "A") else -2])
        tensors[side.lower()], fields[f"transpose_{side.lower()}"] = x, transposed
    batch = common_shape(tensors["a"].shape[:-2], tensors["b"].shape[:-2]) or ()
    return DeferredOp(GEMM, fields, tensors, None if len(kept) == 2 else (*batch, *kept))


def _normalise(call: Call, source: LineInput, gamma: int, writes: dict[str, Buffer]) -> None:
    """Along the last axis. The input after `gamma` is beta."""
    shape = source.x.shape
    affine = {"scale": shaped(call, gamma, shape[-1:])}
    if beta := optional(call, gamma + 1, shape[-1:]):
        affine["bias"] = beta
    if source.x.size:
        plan = reductions.Normalisation(Lines.along(shape, len(shape) - 1), source.x.dtype, call.attribute("epsilon"))
        plan.launch(call.layer, source, affine, writes)


def _skip_rows(node: OnnxNode, position: int, rank: int) -> int | None:
    return 0 if position < 2 else None


@operator(
    "com.microsoft.SkipLayerNormalization",
    attributes={"epsilon": FINITE},
    dtypes=REALS,
    ranks=(2, 3),
    row_axis=_skip_rows,
)
def skip_layer_norm(call: Call) -> list[Buffer | None]:
    x, dtype = call[0], common_dtype(call, range(5))
    skip, bias = shaped(call, 1, x.shape, (1, *x.shape[1:]), x.shape[-2:]), optional(call, 4, x.shape[-1:])
    source = LineInput(x, addend=skip)
    if bias or call.wants(3):
        stored = dtype if call.wants(3) else working(dtype)
        source = LineInput(mapped(call, "{x} + {skip} + {bias}", dtype, stored, x=x, skip=skip, bias=bias or 0.0))
    writes = {"dst": call.result(x.shape)}
    for position, name in ((1, "mean"), (2, "gain")):
        if call.wants(position):
            writes[name] = call.result((*x.shape[:-1], 1), "float32")
    _normalise(call, source, 2, writes)
    return [writes["dst"], writes.get("mean"), writes.get("gain"), source.x]


def _embedded(call: Call, position: int, table: Buffer, meaning: str, *shapes: tuple[int, ...]) -> Buffer:
    ids = below(call, position, table.shape[0], f"the rows of {meaning}_embedding", *shapes)
    take(call.layer, rows := call.result((*ids.shape, table.shape[1]), table.dtype), table, ids, 0)
    return rows


@operator(
    "com.microsoft.EmbedLayerNormalization",
    attributes={"epsilon": FINITE, "mask_index_type": (0, 1)},
    dtypes=("int32", "int64"),
    ranks=(2,),
    row_axis=first_axis,
)
def embed_layer_norm(call: Call) -> list[Buffer | None]:
    shape, dtype, words = call.spec(0).shape, common_dtype(call, range(2, 7)), shaped(call, 2, (None, None))
    if dtype not in REALS:
        raise call.refusal(f"its embeddings are {dtype}, but must be floats", "invalid_request")
    if call.has(1) != call.has(4):
        raise call.refusal("its segment_ids and segment_embedding must be given together", "invalid_request")
    table = (None, words.shape[1])
    terms: dict[str, Buffer | float] = {"word": _embedded(call, 0, words, "word", shape), "segment": 0.0}
    if segments := optional(call, 4, table):
        terms["segment"] = _embedded(call, 1, segments, "segment", shape)
    positions = shaped(call, 3, table)
    if call.has(8):
        terms["position"] = _embedded(call, 8, positions, "position", shape, (1, shape[1]))
    elif shape[1] > positions.shape[0]:
        raise call.refusal(f"it is given {shape[1]} tokens in a row, but has only {positions.shape[0]} positions")
    else:
        terms["position"] = dense(call, Window.on(positions).cut(0, 0, shape[1]))
    total = mapped(call, "{word} + {position} + {segment}", dtype, dtype if call.wants(2) else working(dtype), **terms)
    _normalise(call, LineInput(total), 5, {"dst": (dst := call.result(total.shape, dtype))})
    return [dst, _mask_index(call, shape) if call.wants(1) else None, total]


def _mask_index(call: Call, shape: tuple[int, ...]) -> Buffer:
    """How many of each row's mask are 1."""
    counts = call.result((shape[0], 1), "int32")
    if not call.has(7):
        return fill(call.layer, counts, single(call, 0, "int32")).shaped(shape[0])
    mask = integers(call, 7, shape)
    ones = mapped(call, "{mask} == 1", mask.dtype, "int32", mask=mask)
    return reductions.reduce(call.layer, counts, ones, Fold()).shaped(shape[0])
