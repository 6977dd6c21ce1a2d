"""Calls of the program's own functions, and of built-ins."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from app.checker import builtins
from app.checker.analysis.operations import CONVERSION, truncates
from app.checker.analysis.ranges import functions, lvalues
from app.checker.analysis.ranges.affine import ZERO, Affine
from app.checker.analysis.ranges.bounds import Span, UnprovedReason
from app.checker.analysis.ranges.constraints import common
from app.checker.analysis.ranges.values import (
    Integer,
    Pointer,
    Value,
    alike,
    anything,
    assume,
    is_sound,
    lanewise,
    one_of,
    read,
    width_of,
)
from app.checker.ast import Node, Type
from app.checker.builtins import Effect
from app.checker.instrument.arguments import subscripted

if TYPE_CHECKING:
    from app.checker.analysis.ranges.expressions import Expressions


def call(evaluator: "Expressions", node: Node) -> Value:
    if node.function is None and (block := builtins.block(node.word)):
        return _block(evaluator, node, block)
    if node.function is None and (effects := builtins.effects(node.word)):
        return _accessing(evaluator, node, effects)
    arguments = [evaluator.value(argument) for argument in node.children]
    if node.function is not None:
        # With no prototype, an argument is not converted where it is given.
        for position, (given, parameter) in enumerate(zip(node.children, node.function.parameters, strict=False)):
            arguments[position] = arguments[position] if alike(given.type, parameter.type) else None
        return evaluator.statements.call(node.function, arguments, evaluator.state)
    name, know, target = node.word, evaluator.state.know, width_of(node.type)
    if (identity := _work_item(evaluator, name, arguments)) is not None:
        return Integer(identity)
    if CONVERSION.fullmatch(name) and truncates(node.children[0].type, node.type):
        return from_float(evaluator, node)
    widths = {width_of(argument.type) for argument in node.children}
    if name == "select" and target and len(arguments) == 3 and width_of(node.children[0].type) == target:
        return select(evaluator, node.type, node.children[2].type, *arguments)
    if functions.KNOWN.fullmatch(name) and target and len(widths) == 1 and (source := widths.pop()):
        result = lanewise(lambda *lanes: functions.apply(know, name, lanes, source, target), node.type, *arguments)
        evaluator.context.judge_operation(node, is_sound(result))
        return result
    evaluator.context.judge_operation(node, is_safe=False)
    return None


def from_float(evaluator: "Expressions", node: Node) -> Value:
    """The rewriter hides where such an integer came from, so it is some value of its type even if the float is not."""
    evaluator.context.judge_operation(node, is_safe=False)
    return anything(evaluator.state.know, node.type)


def _work_item(evaluator: "Expressions", name: str, arguments: Sequence[Value]) -> Affine | None:
    match arguments:
        case []:
            return evaluator.context.work_item.get((name, None))
        case [Integer(form=axis)] if not axis.terms:
            return evaluator.context.work_item.get((name, axis.constant))
    return None


def select(evaluator: "Expressions", kind: Type, mask_type: Type, no: Value, yes: Value, mask: Value) -> Value:
    """Both values have been worked out already. A vector chooses by each lane's top bit."""
    know, is_vector = evaluator.state.know, mask_type.form == "vector"

    def lane(first: Value, second: Value, chooser: Value) -> Value:
        if not isinstance(chooser, Integer) or (width := width_of(mask_type)) is None:
            return None
        says_more = not is_vector or know.within(read(know, chooser, width), -1, 0)
        paths = know.copy(), know.copy()
        for path, truth in zip(paths, (False, True), strict=True) if says_more else ():
            if not assume(path, chooser, mask_type, truth):
                return first if truth else second
        return one_of(common(paths), paths, (first, second), kind.element or kind)

    return lanewise(lane, kind, no, yes, mask) if width_of(kind) else None


def _block(evaluator: "Expressions", node: Node, block: builtins.Block) -> Value:
    """A work-item's elements are one span, from its first row to its last."""
    context, (pointer, *_) = evaluator.context, [evaluator.value(argument) for argument in node.children]
    if node.children[0].type.form != "pointer":
        return None
    lane, lanes = (context.work_item.get((f"get_{name}", None)) for name in ("sub_group_local_id", "sub_group_size"))
    reason: UnprovedReason | None = UnprovedReason("the size of its sub-groups is not known")
    if lane is not None and lanes is not None:
        element, effect = block.element_bytes, block.effect(node.children[0].type.target.space)
        size, alignment = ((block.rows - 1) * lanes.constant + 1) * element, effect.alignment * element
        span = Span(pointer if isinstance(pointer, Pointer) else None, lane.times(element), size, alignment)
        reason = context.verdicts.of_span(evaluator.state.know, span, block.mode != "read")
    context.verdicts.record(node, reason)
    return None


def _accessing(evaluator: "Expressions", node: Node, effects: list[Effect]) -> Value:
    """A call has one verdict for all that it touches."""
    values: list[Value] = []
    reasons: list[UnprovedReason | None] = []
    offsets = {effect.offset for effect in effects}
    single = {effect.pointer: effect for effect in effects if effect.offset is None}
    for position, argument in enumerate(node.children):
        if position in single and (element := subscripted(argument)):
            place = lvalues.locate(evaluator, element)
            reasons.append(lvalues.why_unproved(evaluator, place, single[position].mode != "read"))
            values.append(place.address)
        elif position in offsets:
            index = lvalues.index_of(evaluator, argument)
            values.append(None if index is None else Integer(index))
        else:
            values.append(evaluator.value(argument))
    reasons += (_why_unproved(evaluator, node, effect, values) for effect in effects)
    evaluator.context.verdicts.record(node, next(filter(None, reasons), None))
    is_load = node.word.startswith("vload") and len(values) == 2
    return lvalues.read_through(evaluator.state.know, values[1], node.type) if is_load else None


def _why_unproved(evaluator: "Expressions", node: Node, effect: Effect, values: list[Value]) -> UnprovedReason | None:
    if effect.pointer >= len(values) or node.children[effect.pointer].type.form != "pointer":
        return UnprovedReason("it is not called as the checker knows it")
    know, pointer, target = evaluator.state.know, values[effect.pointer], node.children[effect.pointer].type.target
    given = Integer(ZERO) if effect.offset is None else values[effect.offset]
    step = lvalues.distance(know, given.form.times(effect.stride) if isinstance(given, Integer) else None, target)
    size, alignment = target.size * effect.elements, target.size * effect.alignment
    span = Span(pointer if isinstance(pointer, Pointer) else None, step, size, alignment)
    return evaluator.context.verdicts.of_span(know, span, effect.mode != "read")
