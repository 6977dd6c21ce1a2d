"""The operators that select elements by their values."""

from collections.abc import Sequence

from app.models.call import Call
from app.models.operators import control  # noqa: F401
from app.models.operators.table import ANY, Measures, operator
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


@operator("NonZero", measures=Measures(1, ("count", "starts")), deciding=(1,))
def non_zero(call: Call) -> Buffer | Sequence[Buffer]:
    if call.node.is_measuring:
        return selection.count_non_zero(call.layer, call[0])
    dst = call.result((len(call.spec(0).shape), _integer(call, 1, "count")), "int64")
    return selection.list_non_zero(call.layer, dst, call[0], call[2])


@operator(
    "NonMaxSuppression",
    attributes={"center_point_box": (0, 1)},
    dtypes=("float32",),
    measures=Measures(5, ("count", "starts", "chosen")),
    deciding=(2, 5),
)
def non_max_suppression(call: Call) -> Buffer | Sequence[Buffer]:
    boxes, scores = call.spec(0).shape, call.spec(1).shape
    if not call.node.is_measuring:
        dst = call.result((_integer(call, 5, "count"), 3), "int64")
        return selection.list_boxes(call.layer, dst, scores[1], call[6], call[7])
    if len(scores) != 3 or boxes != (scores[0], scores[2], 4):
        shapes = f"its boxes are {spell_shape(boxes)} and its scores {spell_shape(scores)}"
        raise call.refusal(f"{shapes}, but must be [images,boxes,4] and [images,classes,boxes]")
    if boxes[1] >= selection.MOST_BOXES:
        raise call.refusal(f"it takes fewer than {selection.MOST_BOXES:,} boxes for an image", "limit_exceeded")
    call.require_one_dtype(0, 1, *filter(call.has, (3, 4)))
    for position, name in ((3, "iou_threshold"), (4, "score_threshold")):
        if call.has(position) and call.spec(position).size != 1:
            raise call.refusal(f"its {name} must be one number, but is {call.spec(position)}")
    most = max(_integer(call, 2, "max_output_boxes_per_class"), 0) if call.has(2) else 0
    centred = bool(call.attribute("center_point_box"))
    return selection.suppress(call.layer, call[0], call[1], most, (call.get(3), call.get(4)), centred)
