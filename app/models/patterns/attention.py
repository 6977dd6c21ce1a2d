"""The pattern of attention as exporters write it out: two products, with scales, masks and a softmax between them."""

import math

from onnx import TensorProto

from app.models.network import OnnxNode
from app.models.operators.fused_attention import WrittenOut
from app.models.patterns.matches import ConstantTerm, Number, OpTerm, Pattern, ShapedMatch, Term, X
from app.models.patterns.rules import Scaling, swaps_last_two
from kernels.attention import fused
from schemas.broadcast import common_shape, conflicts
from schemas.op import FLOAT_DTYPES
from schemas.tensor import TensorSpec
from schemas.values import DType

_CAST_DTYPES: dict[int, DType] = {TensorProto.FLOAT: "float32", TensorProto.FLOAT16: "float16"}
_CASTS: list[OpTerm] = []


def _or_cast(term: Term) -> Term:
    _CASTS.append(OpTerm("Cast", term, when=lambda node: node.attributes["to"] in _CAST_DTYPES))
    return _CASTS[-1] | term


def _by_token(term: Term) -> OpTerm:
    return OpTerm("Transpose", term, when=lambda node: list(node.attributes.get("perm", ())) == [0, 2, 1, 3])


_K, _V, _KEEP, _FILLER, _ADDEND = Term(), Term(), Term(), ConstantTerm(), Term()
_TRANSPOSED = OpTerm("Transpose", _K, when=swaps_last_two)
_OF_Q, _OF_K = Scaling(X), Scaling(_TRANSPOSED | _K)
_OF_SCORES = Scaling(_or_cast(OpTerm("MatMul", _OF_Q.term, _OF_K.term)))
_KEEPING = OpTerm("Where", _KEEP, _OF_SCORES.term, _FILLER)
_FILLED = _KEEPING | OpTerm("Where", _KEEP, _FILLER, _OF_SCORES.term) | _OF_SCORES.term
_SOFTMAX = OpTerm("Softmax", _or_cast(_FILLED + _ADDEND | _FILLED))
_ZERO = Number(0, of_any_dtype=True)
_GUARD = OpTerm("Where", OpTerm("IsNaN", _SOFTMAX), _ZERO, _SOFTMAX)
_MIXED = OpTerm("MatMul", _or_cast(_or_cast(_GUARD | _SOFTMAX)), _V)
_BY_TOKEN = _by_token(_MIXED)
_OPERATOR = OpTerm("Attention", X)


def _scores(found: ShapedMatch) -> tuple[int, ...] | None:
    """Their shape, if a fused kernel can take these operands."""
    q, k, v = (found[term].spec for term in (X, _K, _V))
    rank, transposed = len(q.shape), _TRANSPOSED in found
    if q.dtype not in FLOAT_DTYPES or rank not in ((4,) if _BY_TOKEN in found else (3, 4)):
        return None
    if any(each.dtype != q.dtype or len(each.shape) != rank or not each.size for each in (q, k, v)):
        return None
    if transposed and len(found.node(_TRANSPOSED).attributes.get("perm", ())) != rank:
        return None
    keys, width = k.shape[-2:] if transposed else k.shape[:-3:-1]
    if any(common_shape(each.shape[:-2], q.shape[:-2]) != q.shape[:-2] for each in (k, v)):
        return None
    if (width, keys) != (q.shape[-1], v.shape[-2]) or found.axis(_SOFTMAX) != rank - 1:
        return None
    return (
        (*q.shape[:-1], keys) if fused.choose(found.device, q.dtype, q.shape[-2], keys, (width, v.shape[-1])) else None
    )


def _attention(found: ShapedMatch) -> OnnxNode | None:
    if (shape := _scores(found)) is None:
        return None
    # The dtype at each place where there may be a Cast. None may round what the operands' dtype holds.
    dtypes = [found.x.dtype]
    for cast in _CASTS:
        dtypes.append(_CAST_DTYPES[found.node(cast).attributes["to"]] if cast in found else dtypes[-1])
    if dtypes[-1] != dtypes[0] or not set(dtypes) <= {dtypes[0], "float32"}:
        return None
    scores = TensorSpec(dtype=dtypes[1], shape=shape)
    for term, dtype in {_KEEP: "bool", _ADDEND: scores.dtype, _ZERO: dtypes[2]}.items():
        given = found[term].spec if term in found else None
        if given and (given.dtype != dtype or len(given.shape) > len(shape) or conflicts(given.shape, shape)):
            return None
    factors = [_OF_Q.factor(found, found.x), _OF_K.factor(found, found.x), _OF_SCORES.factor(found, scores)]
    filler = found[_FILLER].scalar(scores) if _FILLER in found else 0
    if None in factors or filler is None:
        return None
    form = WrittenOut(
        scale=math.prod(filter(None, factors)),
        keys_are_rows=_TRANSPOSED in found,
        kept=_KEEPING in found,
        filler=filler,
        is_guarded=_GUARD in found,
        by_token=_BY_TOKEN in found,
    )
    inputs = map(found.name, (X, _K, _V, _ADDEND, _KEEP))
    return found.fused_node(_SOFTMAX, "Attention", 23, *inputs, written_out=form)


def _operator_by_token(found: ShapedMatch) -> OnnxNode | None:
    node = found.node(_OPERATOR)
    attributes = {**node.attributes, "by_token": True}
    return (
        found.fused_node(_OPERATOR, node.op, node.version, *node.inputs, **attributes)
        if len(found.x.shape) == 4
        else None
    )


ATTENTION = (
    Pattern(_BY_TOKEN | _MIXED, _attention, in_place=(X, _K, _V), holds_others=True),
    Pattern(_by_token(_OPERATOR), _operator_by_token),
)
