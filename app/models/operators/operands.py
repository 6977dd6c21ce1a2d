"""Checks of an operator's inputs, by the names that its specification gives them."""

from collections.abc import Sequence

import onnx

from app.models.call import Call
from app.models.network import OnnxNode
from kernels.gather.bounds import Bounds
from kernels.gather.plan import INDEX_TYPES
from schemas.errors import Code, Refusal
from schemas.plan import Buffer


def first_axis(node: OnnxNode, position: int, rank: int) -> int:
    """The `row_axis` of an operator whose every input has the batch first."""
    return 0


def unsuited(call: Call, position: int, wanted: str, code: Code = "shape_mismatch") -> Refusal:
    name = onnx.defs.get_schema(call.node.op, call.version).inputs[position].name
    given = f"{call.operand(position).name!r} is {call.spec(position)}"
    return call.refusal(f"its {name} must {wanted}, but {given}", code)


def shaped(call: Call, position: int, *shapes: Sequence[int | None]) -> Buffer:
    """An input, which must have one of these shapes. None stands for any length."""
    own = call.spec(position).shape
    for shape in shapes:
        if len(shape) == len(own) and all(each in (None, given) for each, given in zip(shape, own, strict=True)):
            return call[position]
    spelled = dict.fromkeys(f"[{','.join('?' if each is None else str(each) for each in shape)}]" for shape in shapes)
    raise unsuited(call, position, f"have the shape {' or '.join(spelled)}")


def optional(call: Call, position: int, *shapes: Sequence[int | None]) -> Buffer | None:
    return shaped(call, position, *shapes) if call.has(position) else None


def integers(call: Call, position: int, *shapes: Sequence[int | None]) -> Buffer:
    if call.spec(position).dtype not in INDEX_TYPES:
        raise unsuited(call, position, "be int32 or int64", "invalid_request")
    return shaped(call, position, *shapes)


def below(call: Call, position: int, extent: int, meaning: str, *shapes: Sequence[int | None]) -> Buffer:
    """An input of indices. Any outside [0, `extent`) is a finding of the run, in which they are still passed on."""
    bounds = Bounds(str(position), integers(call, position, *shapes), extent, meaning)
    bounds.launch(call.layer)
    earlier = call.read_findings or (lambda evidence: [])
    call.read_findings = lambda evidence: earlier(evidence) + bounds.findings(evidence)
    return bounds.indices


def at_least(call: Call, name: str, least: int) -> int:
    """An integer attribute, which the node must have."""
    if (value := call.attribute(name)) is None or value < least:
        given = "is missing" if value is None else f"is {value}"
        raise call.refusal(f"its {name} {given}, but must be at least {least}", "invalid_request")
    return int(value)
