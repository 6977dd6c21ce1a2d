"""LSTM, GRU and RNN."""

from app.models.call import Call
from app.models.network import OnnxNode
from app.models.operators.elementwise import common_dtype
from app.models.operators.operands import below, optional, shaped
from app.models.operators.table import ANY, FINITE, operator
from kernels.recurrent import ACTIVATIONS, Recurrence
from schemas.op import FLOAT_DTYPES
from schemas.plan import Buffer

_GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_LENGTHS = 4
_ATTRIBUTES = {
    "direction": ("forward", "reverse", "bidirectional"),
    "clip": lambda clip: clip > 0 and FINITE(clip),
    **dict.fromkeys(("layout", "input_forget"), (0, 1)),
    **dict.fromkeys(("activations", "activation_alpha", "activation_beta", "hidden_size", "linear_before_reset"), ANY),
}


def _names(node: OnnxNode) -> list[str]:
    return [each.decode(errors="replace") for each in node.attributes.get("activations", ())]


def _unknown_activation(node: OnnxNode, dtype: str) -> str | None:
    unknown = dict.fromkeys(name for name in _names(node) if name.lower() not in ACTIVATIONS)
    return f"{node.op} with the activation {', '.join(unknown)}" if unknown else None


def _unlike_reference(node: OnnxNode) -> str | None:
    features = {
        "sequence_lens": any(node.inputs[_LENGTHS : _LENGTHS + 1]),
        "activations of its own": _names(node) not in ([], _USUAL[node.op], _USUAL[node.op] * 2),
        **{name: node.attributes.get(name) for name in ("clip", "input_forget")},
    }
    return next((name for name, present in features.items() if present), None)


def _row_axis(node: OnnxNode, position: int, rank: int) -> int | None:
    if position == _LENGTHS:
        return 0
    return int(not node.attributes.get("layout")) if position in (0, 5, 6) else None


def _activations(call: Call, directions: int) -> list[tuple[str, list[float]]]:
    """Each takes the next alpha and beta only if it has one."""
    usual = _USUAL[call.node.op] * directions
    names = _names(call.node) or usual
    # RNN's default lists two, for either number of directions.
    if len(names) != len(usual) and (call.node.op, len(names)) != ("RNN", 2):
        raise call.refusal(f"it has {len(names)} activations, but needs {len(usual)}", "invalid_request")
    given = [iter(call.attribute(f"activation_{each}", ())) for each in ("alpha", "beta")]
    return [(name, list(map(next, given, ACTIVATIONS[name]))) for name in map(str.lower, names[: len(usual)])]


@operator(
    *_GATES,
    attributes=_ATTRIBUTES,
    dtypes=FLOAT_DTYPES,
    ranks=(3,),
    also_unsupported=_unknown_activation,
    row_axis=_row_axis,
    unlike_reference=_unlike_reference,
)
def recurrent(call: Call) -> list[Buffer | None]:
    common_dtype(call, (position for position in range(len(call.operands)) if position != _LENGTHS))
    x, gates, batch_first = call[0], _GATES[call.node.op], bool(call.attribute("layout"))
    directions = 2 if call.attribute("direction") == "bidirectional" else 1
    units = shaped(call, 2, (directions, None, call.attribute("hidden_size"))).shape[2]
    rows, (steps, batch) = gates * units, x.shape[1::-1] if batch_first else x.shape[:2]
    w, r = shaped(call, 1, (directions, rows, x.shape[2])), shaped(call, 2, (directions, rows, units))
    state = (batch, directions, units) if batch_first else (directions, batch, units)
    reads = {
        "bias": optional(call, 3, (directions, 2 * rows)),
        "first_h": optional(call, 5, state),
        "first_c": optional(call, 6, state),
        "peepholes": optional(call, 7, (directions, 3 * units)),
    }
    if call.has(_LENGTHS):
        reads["lengths"] = below(call, _LENGTHS, steps + 1, "the lengths that a sequence of X can have", (batch,))
    shapes = {"y": (batch, steps, *state[1:]) if batch_first else (steps, *state), "last_h": state, "last_c": state}
    writes = {name: call.result(shape) for at, (name, shape) in enumerate(shapes.items()) if call.wants(at)}
    Recurrence(
        gates,
        _activations(call, directions),
        reverse=call.attribute("direction") == "reverse",
        batch_first=batch_first,
        clip=call.attribute("clip", 0),
        resets_first=call.node.op == "GRU" and not call.attribute("linear_before_reset"),
        coupled=bool(call.attribute("input_forget")),
    ).launch(call.layer, x, w, r, {name: each for name, each in reads.items() if each}, writes)
    return [writes.get(name) for name in shapes]
