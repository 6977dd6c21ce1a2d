"""The operators that select elements by their values."""

from app.models.call import Call
from app.models.operators.table import ANY, operator
from kernels import selection
from kernels.math import NUMBERS
from kernels.reduce.lines import Lines
from schemas.plan import Buffer
from schemas.tensor import spell_shape


def _integer(call: Call, position: int, name: str) -> int:
    listed = call.ints(position) or []
    if len(listed) != 1:
        raise call.refusal(f"its {name} must be one integer, but is {call.spec(position)}")
    return listed[0]


@operator("TopK", attributes={"axis": ANY, "k": ANY, "largest": ANY, "sorted": ANY}, dtypes=NUMBERS, deciding=(1,))
def top_k(call: Call) -> list[Buffer]:
    x, k = call[0], call.attribute("k") if call.version < 10 else _integer(call, 1, "k")
    axis = call.axis(call.attribute("axis"), len(x.shape))
    if not 0 <= k <= x.shape[axis]:
        raise call.refusal(f"its k is {k}, but axis {axis} of {spell_shape(x.shape)} has {x.shape[axis]} elements")
    shape = (*x.shape[:axis], k, *x.shape[axis + 1 :])
    values, indices = call.result(shape), call.result(shape, "int64")
    selection.top(call.layer, values, indices, x, Lines.along(x.shape, axis), bool(call.attribute("largest", 1)))
    return [values, indices]
