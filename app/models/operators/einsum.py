"""Einsum of one or two operands: diagonals and transposes are copies, and what both sum over is a batched product."""

import math
import re
from collections import Counter
from collections.abc import Sequence

from app.models.call import Call, DeferredOp
from app.models.network import OnnxNode
from app.models.operators.elementwise import mapped
from app.models.operators.layers import planned_now
from app.models.operators.movement import dense
from app.models.operators.table import ANY, operator
from kernels.common.sums import total
from kernels.gemm import GEMM
from kernels.math import REALS, Fold
from kernels.movement.strided import Window
from kernels.reduce import reductions
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer
from schemas.tensor import spell_shape

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
# A label is a letter, or for an axis of the ellipsis a number.
Labels = Sequence[str]


def _too_many(node: OnnxNode, dtype: str) -> str | None:
    return "Einsum of more than two operands" if len(node.inputs) > 2 else None


@operator("Einsum", attributes={"equation": ANY}, dtypes=REALS, also_unsupported=_too_many)
def einsum(call: Call) -> Buffer:
    call.require_one_dtype(*range(len(call.operands)))
    equation = call.attribute("equation")
    ranks = [len(call.spec(position).shape) for position in range(len(call.operands))]
    try:
        terms, output = labels(equation, ranks)
    except ValueError:
        raise call.refusal(f"the equation {equation[:200]!r} does not suit operands with {ranks} axes") from None
    extents = _extents(call, terms)
    shape = [extents[label] for label in output]

    def arranged(x: Buffer, term: Labels, *groups: Labels) -> Buffer:
        """With an axis for each group, and summed over the labels that are in none."""
        kept = [label for group in groups for label in group]
        summed = [label for label in dict.fromkeys(term) if label not in kept]
        whole, strides = Window.on(x), Counter[str]()
        for label, extent, stride in zip(term, whole.shape, whole.strides, strict=True):
            strides[label] += stride * (extent != 1)
        order = kept + summed
        window = Window(x, tuple(extents[label] for label in order), tuple(strides[label] for label in order))
        *sizes, terms = (math.prod(extents[label] for label in group) for group in (*groups, summed))
        x = dense(call, window, (*sizes, terms))
        return (x if terms == 1 else _total(call, (*sizes, 1), x)).shaped(*sizes)

    if 0 in call.fitting(shape):
        return call.result(shape)
    if len(terms) == 1:
        return arranged(call[0], terms[0], output).shaped(*shape)
    left, right = terms
    batch = [label for label in output if label in left and label in right]
    rows, columns = ([label for label in output if label in term and label not in batch] for term in terms)
    depth = [label for label in dict.fromkeys(left) if label in right and label not in output]
    a, b = arranged(call[0], left, batch, rows, depth), arranged(call[1], right, batch, depth, columns)
    product, order = _product(call, a, b), batch + rows + columns
    return arranged(product.shaped(*(extents[label] for label in order)), order, output).shaped(*shape)


def _total(call: Call, shape: Sequence[int], x: Buffer) -> Buffer:
    dst = call.result(shape)
    return total(call.layer, dst, x) if x.dtype in FLOAT_DTYPES else reductions.reduce(call.layer, dst, x, Fold())


def _product(call: Call, a: Buffer, b: Buffer) -> Buffer:
    """`gemm` has no float64, in which exporters make little but tables of positions. So its terms are all stored."""
    if a.dtype in FLOAT_DTYPES:
        return planned_now(call, DeferredOp(GEMM, {}, {"a": a, "b": b}))["dst"]
    (batch, rows, depth), columns = a.shape, b.shape[2]
    terms = mapped(call, "times({a}, {b})", a.dtype, a=a.shaped(*a.shape, 1), b=b.shaped(batch, 1, depth, columns))
    return terms if depth == 1 else _total(call, (batch, rows, 1, columns), terms)


def labels(equation: str, ranks: Sequence[int]) -> tuple[list[Labels], Labels]:
    """The labels of each operand's axes, and of the result's. Raises ValueError if they do not suit the ranks."""
    given, arrow, wanted = equation.replace(" ", "").partition("->")

    def spelled(term: str, dots: int) -> Labels:
        if not (match := _TERM.fullmatch(term)):
            raise ValueError(term)
        return [*match[1], *(map(str, range(dots, 0, -1)) if match[2] else ()), *match[3]]

    written = given.split(",")
    terms = [spelled(term, rank - len(term) + len("...")) for term, rank in zip(written, ranks, strict=True)]
    counts = Counter(label for term in terms for label in term)
    once = sorted(label for label, count in counts.items() if count == 1 and label.isalpha())
    output = spelled(wanted if arrow else "..." + "".join(once), sum(label.isdigit() for label in counts))
    if list(map(len, terms)) != list(ranks) or len(set(output) & set(counts)) != len(output):
        raise ValueError(equation)
    return terms, output


def _extents(call: Call, terms: list[Labels]) -> dict[str, int]:
    """An axis of 1 broadcasts between operands, but not along a diagonal."""
    extents: dict[str, int] = {}
    for position, term in enumerate(terms):
        shape = call.spec(position).shape
        for label, extent in zip(term, shape, strict=True):
            known = extents.get(label, 1)
            if extent != shape[term.index(label)] or (known != extent and 1 not in (known, extent)):
                raise call.refusal(
                    f"its input {position}, {spell_shape(shape)}, has an axis of {extent} for one of {known}"
                )
            extents[label] = extent if known == 1 else known
    return extents
