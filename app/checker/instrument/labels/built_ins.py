"""How labels pass through OpenCL's built-in functions, and through the operators that choose by a mask."""

import re
from typing import Protocol

from app.checker import builtins
from app.checker.abi.labels import FIRST_LOADED, PIXEL_SLOT, Sink, SinkKind
from app.checker.ast import Node, Type
from app.checker.builtins import Effect
from app.checker.instrument.labels import algebra, code
from app.checker.instrument.labels.algebra import Labels
from app.checker.instrument.labels.code import VALUE
from app.checker.instrument.labels.state import State

# Each lane of the result depends on every lane of the arguments. So it may in any vendor's function.
_ACROSS_LANES = re.compile(r"(?:fast_)?normalize|(?:amd|arm|intel|qcom|dot)_\w+")


class Evaluator(Protocol):
    """What built-ins need from the rewriter of labels."""

    state: State

    def value(self, node: Node) -> Labels: ...

    def of_operands(self, operands: list[Node], kind: Type) -> Labels: ...

    def sink(self, node: Node, kind: SinkKind) -> None: ...


def reinterpret(evaluator: Evaluator, node: Node) -> Labels:
    name = evaluator.state.unit.tokens[node.first].text
    if name.startswith("as_") or name == "__builtin_astype":
        return algebra.fitted(evaluator.value(node.children[0]), node.type)
    if name == "__builtin_convertvector":
        return evaluator.of_operands(node.children, node.type)
    return _across_lanes(evaluator, node)


def _across_lanes(evaluator: Evaluator, node: Node) -> Labels:
    slots = algebra.union(byte for each in node.children for byte in evaluator.value(each))
    return algebra.everywhere(slots, node.type)


def call(evaluator: Evaluator, node: Node) -> Labels:
    name, arguments = node.word, node.children
    if builtins.IMAGE_ACCESS.fullmatch(name):
        return _image(evaluator, node)
    if builtins.SHUFFLES.fullmatch(name):
        return _between_work_items(evaluator, node)
    if moved := builtins.block(name):
        return _block(evaluator, node, moved)
    effects = builtins.effects(name)
    if effects and (name.startswith(("vload", "vstore")) or name in builtins.SECOND_RESULT):
        return _through_pointer(evaluator, node, effects[0])
    if builtins.has_effects(name) or node.type.form == "void":
        return _unfollowed(evaluator, node)
    if name in ("select", "bitselect"):
        return select(evaluator, node, *arguments)
    if name in ("shuffle", "shuffle2"):
        return _shuffle(evaluator, node)
    if name == "cross":
        own = [algebra.union(lane) for lane in algebra.lanes(evaluator.of_operands(arguments, node.type), node.type)]
        return algebra.spread([own[1] | own[2], own[0] | own[2], own[0] | own[1]], node.type)
    if _ACROSS_LANES.fullmatch(name):
        return _across_lanes(evaluator, node)
    return evaluator.of_operands(arguments, node.type)


def _unfollowed(evaluator: Evaluator, node: Node) -> Labels:
    """Every argument is a sink. The run time sees to what an atomic, a wait or an async copy finds in memory."""
    state, name = evaluator.state, node.word
    pointers = [each for each in node.children if each.type.form == "pointer"]
    is_global = bool(pointers) and pointers[0].type.target.space == "global" and name.startswith("atom")
    of_values = SinkKind.PRINTF if name == "printf" else SinkKind.GLOBAL_MEMORY if is_global else SinkKind.LOST
    for argument in node.children:
        is_address = argument in pointers or (name in builtins.ASYNC_COPIES and not argument.type.is_event)
        evaluator.sink(argument, SinkKind.ADDRESS if is_address and name != "printf" else of_values)
    sites = state.sites_named(node.first, name)
    if name in builtins.ASYNC_COPIES:
        state.code.followed.update(dict.fromkeys(sites))
        state.hold(state.targets(pointers[0]) if sites or state.holds(state.targets(pointers[1])) else ())
        return algebra.none(node.type)
    if is_global and name.startswith("atom") and not name.startswith("atomic_load"):
        stored = (site for site in sites if state.table.sites[site].space == "global")
        state.code.followed.update(dict.fromkeys(stored, Sink(state.unit.at(node), SinkKind.GLOBAL_MEMORY)))
    state.code.reaches_sink |= any(state.holds(state.targets(each)) for each in pointers)
    return algebra.none(node.type)


def _through_pointer(evaluator: Evaluator, node: Node, effect: Effect) -> Labels:
    """A vector load or store, or a function that stores a second result."""
    state, pointer = evaluator.state, node.children[effect.pointer]
    addresses = [node.children[each] for each in (effect.offset, effect.pointer) if each is not None]
    for argument in addresses:
        evaluator.sink(argument, SinkKind.ADDRESS)
    element, holders = pointer.type.target, list(state.targets(pointer))
    size = effect.elements * element.size
    if effect.mode == "read":
        sites = state.sites_named(node.first, node.word)
        if not (sites or state.holds(holders)):
            return algebra.none(node.type)
        state.open(sites, labels := state.kept(node, algebra.at(FIRST_LOADED, size)))
        if element.size == node.type.lane.size:
            return algebra.fitted(labels, node.type)
        return algebra.spread([labels[at] | labels[at + 1] for at in range(0, size, element.size)], node.type)
    given = [(evaluator.value(each), each.type) for each in node.children if each not in addresses]
    if node.word in builtins.SECOND_RESULT:
        stored = algebra.lane_by_lane(given, element)
    elif element.size == given[0][1].lane.size:
        stored = given[0][0][:size]
    else:
        stored = [algebra.union(lane) for lane in algebra.lanes(*given[0]) for _ in range(element.size)]
    state.store(node, element.space, holders, list(range(size)), stored)
    return algebra.lane_by_lane(given, node.type)


def _image(evaluator: Evaluator, node: Node) -> Labels:
    """The fourth coordinate is ignored, and so are the channels that an image does not have."""
    state, (image, *_) = evaluator.state, node.children
    place, *colours = [each for each in node.children if each.type.form != "opaque"]
    coordinates = algebra.union(evaluator.value(place)[: 3 * place.type.lane.size])
    state.code.add(place, state.report(place, SinkKind.ADDRESS, coordinates))
    if node.word.startswith("write"):
        for lane, labels in enumerate(algebra.lanes(evaluator.value(colours[-1]), colours[-1].type)):
            is_stored = f"__fp_has_channel({_order(state, image)}, {lane})"
            state.code.add(colours[-1], state.report(node, SinkKind.IMAGE, algebra.union(labels), is_stored))
        return []
    return _pixel(state, node)


def _order(state: State, image: Node) -> str:
    return (
        f"get_image_channel_order({' '.join(token.text for token in state.unit.tokens[image.first : image.last + 1])})"
    )


def _pixel(state: State, node: Node) -> Labels:
    """Each channel has its own label. A block's bytes are not channels, and all have one."""
    if not (sites := state.sites_named(node.first, node.word)):
        return algebra.none(node.type)
    if builtins.block(node.word):
        lanes = state.kept(node, [algebra.union(algebra.at(PIXEL_SLOT, 4))])
        labels = algebra.everywhere(lanes[0], node.type)
    else:
        slot, order = state.temporary(4), _order(state, node.children[0])
        own = (f"__fp_label_of_channel(__fp_c, {order}, {lane})" for lane in range(4))
        state.code.add(node, [code.fill(slot + lane, 1, label) for lane, label in enumerate(own)])
        labels = algebra.spread(lanes := algebra.at(slot, 4), node.type)
    state.open(sites, lanes)
    state.code.add(node, [code.fill(PIXEL_SLOT, 4)])
    return labels


def _block(evaluator: Evaluator, node: Node, moved: builtins.Block) -> Labels:
    state, size, is_image = evaluator.state, moved.element_bytes, node.children[0].type.is_image
    place, *data = node.children[is_image:]
    evaluator.sink(place, SinkKind.ADDRESS)
    if data and (is_image or place.type.target.space == "global"):
        evaluator.sink(data[0], SinkKind.IMAGE if is_image else SinkKind.GLOBAL_MEMORY)
        return []
    if is_image:
        return _pixel(state, node)
    holders, starts = list(state.targets(place)), range(0, moved.rows * size, size)
    if data:
        given = evaluator.value(data[0])
        state.hold(holders if any(given) else ())
        if state.holds(holders):
            slot = state.temporary(size)
            store = f"__fp_store_labels(__fp_c, 0, {slot}, {size});"
            state.code.rows[node] = [[*code.assign(slot, given[at : at + size]), store] for at in starts]
        return []
    if not ((sites := state.sites_named(node.first, node.word)) or state.holds(holders)):
        return algebra.none(node.type)
    slot = state.temporary(node.type.size)
    state.code.rows[node] = [list(code.assign(slot + at, algebra.at(FIRST_LOADED, size))) for at in starts]
    state.open(sites, labels := algebra.at(slot, node.type.size))
    return labels


def _between_work_items(evaluator: Evaluator, node: Node) -> Labels:
    """A broadcast or a shuffle is made a second time, on the labels."""
    state, kind = evaluator.state, node.type
    count = 2 if node.word in ("intel_sub_group_shuffle_up", "intel_sub_group_shuffle_down") else 1
    values = [algebra.lanes(evaluator.value(each), kind) for each in node.children[:count]]
    for lane_id in node.children[count:]:
        evaluator.sink(lane_id, SinkKind.ADDRESS)
    if not any(any(lane) for each in values for lane in each):
        return algebra.none(kind)
    slot = state.temporary(len(values[0]))
    state.code.shuffles[node] = [
        (slot + lane, [code.label(algebra.union(each)) for each in given])
        for lane, given in enumerate(zip(*values, strict=True))
    ]
    return algebra.spread(algebra.at(slot, len(values[0])), kind)


def _bytes_of(state: State, node: Node, template: str = "{}") -> int:
    """The first of some slots that hold, in place of labels, the bytes of an operand or of a function of it."""
    slot, name = state.temporary(node.type.size), node.type.name
    given = template.format(f"({name})({VALUE})")
    kept = f"{{ const {name} __fp_bytes = {given}; __fp_keep_bytes(__fp_c, {slot}, &__fp_bytes, {node.type.size}); }}"
    state.code.add(node, [kept])
    return slot


def _in_slots(state: State, node: Node, labels: Labels) -> int:
    return min(state.kept(node, labels)[0])


def _unless(state: State, node: Node, labels: Labels, mask: int, mask_labels: Labels, hiding: int) -> Labels:
    """The labels, but for those at which the byte of a mask is `hiding` and has no label itself."""
    slot, guard = _in_slots(state, node, labels), _in_slots(state, node, mask_labels)
    state.code.add(node, [f"__fp_mask_labels(__fp_c, {slot}, {mask}, {guard}, {len(labels)}, {hiding});"])
    return algebra.at(slot, len(labels))


def mask(state: State, node: Node, left: Labels, right: Labels) -> Labels:
    """Of `&` or `|`, where a byte of either operand may decide the result alone."""
    hiding, result = 0 if node.word == "&" else 0xFF, algebra.none(node.type)
    for labels, other, of_other in ((left, node.children[1], right), (right, node.children[0], left)):
        if any(labels):
            result = algebra.merged(result, _unless(state, node, labels, _bytes_of(state, other), of_other, hiding))
    return result


def select(evaluator: Evaluator, node: Node, if_clear: Node, if_set: Node, chooser: Node) -> Labels:
    """Of `select`, `bitselect`, or `?:` on vectors."""
    state, kind, name = evaluator.state, node.type, chooser.type.name
    sides = [algebra.converted(evaluator.value(each), each.type, kind) for each in (if_clear, if_set)]
    result = evaluator.value(chooser) if node.word == "bitselect" else evaluator.of_operands([chooser], kind)
    if any(map(any, sides)):
        whole_lanes = f"select(({name})(0), ({name})(({chooser.type.lane.name})-1), {{}})"
        bits, own = _bytes_of(state, chooser, "{}" if node.word == "bitselect" else whole_lanes), result
        for labels, hiding in zip(sides, (0xFF, 0), strict=True):
            result = algebra.merged(result, _unless(state, node, labels, bits, own, hiding)) if any(labels) else result
    return result


def _shuffle(evaluator: Evaluator, node: Node) -> Labels:
    state, kind, (*vectors, chooser) = evaluator.state, node.type, node.children
    given = [byte for each in vectors for byte in evaluator.value(each)]
    result = evaluator.of_operands([chooser], kind)
    if not any(given):
        return result
    slots = state.temporary(kind.size), _bytes_of(state, chooser), _in_slots(state, node, given)
    sizes = kind.size, len(given), kind.lane.size
    state.code.add(node, [f"__fp_shuffle_labels(__fp_c, {', '.join(map(str, (*slots, *sizes)))});"])
    return algebra.merged(result, algebra.at(slots[0], kind.size))
