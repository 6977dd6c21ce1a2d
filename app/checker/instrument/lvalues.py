"""An lvalue taken apart into its pointer and indices, each evaluated once, and the check that guards it."""

from dataclasses import dataclass, field, replace
from typing import Protocol

from app.checker.abi import padding
from app.checker.abi.records import FAULT_LIMIT, Fault
from app.checker.abi.sites import Access, Dimension, ShadowAccess, Site
from app.checker.ast import Kind, Node, Space, Type, Uncheckable
from app.checker.builtins import Mode
from app.checker.instrument import lanes, promises, screening
from app.checker.instrument.scope import Scope, Span, Stride, Traced, held

MAX_DIMENSIONS = FAULT_LIMIT - Fault.FIRST_DIMENSION
THROUGH_POINTER = (Kind.SUBSCRIPT, Kind.MEMBER, Kind.DEREFERENCE)


class Evaluator(Protocol):
    """What lvalues need from the rewriter of expressions."""

    scope: Scope
    stand_ins: dict[Node, Traced]

    def value(self, node: Node) -> str: ...

    def traced(self, node: Node) -> Traced: ...


@dataclass(frozen=True)
class Guard:
    """The statements before an access, its condition, and the report if that fails."""

    setup: list[str]
    allowed: str
    report: str
    site: int = 0
    offset: str = ""


@dataclass(frozen=True)
class _Bound:
    index: str
    dimension: Dimension
    # In a member or a vector, where a place outside the whole object would say less than the index does.
    inner: bool
    # Of a struct's trailing array, which ends where its object does.
    is_open: bool = False

    @property
    def condition(self) -> str:
        return f"({self.index} >= 0)" if self.is_open else f"((ulong){self.index} < {self.dimension.extent})"


@dataclass
class Place:
    """An lvalue, as the texts of its parts."""

    setup: list[str]
    lvalue: str
    origin: str
    space: Space
    # The bytes that are touched, as an lvalue with every index 0 and as its type. Lanes touch their vector.
    span: str
    span_type: Type
    # What the indices add to that.
    steps: list[Stride] = field(default_factory=list)
    bounds: list[_Bound] = field(default_factory=list)
    pointer: str | None = None
    # The expression that `pointer` holds the value of.
    base: Node | None = None
    aligned_as: str = ""
    in_member: bool = False
    in_vector: bool = False
    # In a vector: the lanes that are named, and the subscript that picks one of them.
    lanes: list[int] = field(default_factory=list)
    lane_index: str | None = None


def is_fixed(node: Node) -> bool:
    """Whether an lvalue is a variable or a temporary, or a part of one that is plainly inside it."""
    node = node.bare
    while node.kind in THROUGH_POINTER:
        container = node.container
        if container is None or container.kind is Kind.STRING:
            return False
        if node.kind is Kind.SUBSCRIPT:
            index = node.children[1].bare
            literal = index.kind is Kind.CONSTANT and index.word.isdecimal()
            if not (literal and int(index.word) < container.type.length):
                return False
        elif container.type.form == "array" and not container.type.length:
            return False
        node = container
    return True


def take_apart(evaluator: Evaluator, node: Node, proved: bool) -> Place:
    node = node.bare
    if node.kind not in THROUGH_POINTER:
        return _whole(evaluator, node)
    container = node.container
    place = _pointed(evaluator, node, proved) if container is None else take_apart(evaluator, container, proved)
    if container is not None and (container.type.form == "array" or node.kind is Kind.SUBSCRIPT):
        _index(evaluator, place, node, container, proved)
    if node.kind is Kind.MEMBER:
        place.in_vector |= place.span_type.form == "vector"
        place.in_member = True
        place.lvalue += f".{node.word}"
        if not place.in_vector:
            place.span, place.span_type = f"{place.span}.{node.word}", node.type
        else:
            place.lanes = lanes.pick(place.lanes or list(range(place.span_type.length)), node.word)
    return place


def _whole(evaluator: Evaluator, node: Node) -> Place:
    scope, kind = evaluator.scope, node.type
    if node.variable is not None:
        if not kind.size:
            raise Uncheckable(f"{node.variable.name}, whose size is not known where it is used", scope.unit.at(node))
        name = scope.lvalue_of(node.variable)
        return Place([], name, scope.origin_of(node.variable), kind.space, name, kind)
    name = scope.name("t")
    if node.kind is Kind.STRING or kind.form == "array":
        setup = f"__typeof__(&{scope.text.of(node)}) {name} = &{evaluator.value(node)};"
        name = f"(*{name})"
    else:
        setup = f"{scope.type_of(node)} {name} = {evaluator.value(node)};"
    object_id = scope.new_object("a string literal" if node.kind is Kind.STRING else "a temporary value", kind)
    return Place([setup], name, scope.describe(name, kind, object_id), kind.space, name, kind)


def _pointed(evaluator: Evaluator, node: Node, proved: bool) -> Place:
    scope, base = evaluator.scope, node.children[0]
    pointer, origin, setup = capture(evaluator, base)
    target = base.type.target
    if scope.facts.mixes_types and target.size:
        # OpenCL has no -fno-strict-aliasing, and without it an optimiser may change what is read.
        alias, typed, pointer = scope.name("t"), pointer, scope.name("p")
        setup.append(f"typedef __typeof__(*{typed}) __attribute__((may_alias)) {alias}; {alias} *{pointer} = {typed};")
    place = Place(setup, f"(*{pointer})", origin, target.space, f"(*{pointer})", target, pointer=pointer, base=base)
    place.aligned_as = target.name
    if node.kind is Kind.SUBSCRIPT:
        place.lvalue = f"{pointer}[{_step(evaluator, place, node.children[1], proved)}]"
    if target.form == "void":
        raise Uncheckable("an access through a pointer to void", scope.unit.at(node))
    return place


def capture(evaluator: Evaluator, node: Node) -> tuple[str, str, list[str]]:
    """Names for a pointer and its origin, and the statements that set them."""
    scope, traced = evaluator.scope, evaluator.traced(node)
    pointer, origin = scope.name("p"), scope.name("f")
    setup = [
        f"{scope.type_of(node)} {pointer} = {traced.text};",
        f"const __fp_object {origin} = {traced.origin};",
    ]
    return pointer, origin, setup


def _named(scope: Scope, place: Place, value: str) -> str:
    index = scope.name("i")
    place.setup.append(f"const long {index} = ({value});")
    return index


def _step(evaluator: Evaluator, place: Place, subscript: Node, proved: bool) -> str:
    """Moves on by a number of spans, and gives a name for that number."""
    value, size = evaluator.value(subscript), f"sizeof({place.span})"
    index = _named(evaluator.scope, place, value if proved else held(value, subscript.type, size))
    place.steps.append(Stride(index, f"(long)({size})"))
    return index


def _index(evaluator: Evaluator, place: Place, node: Node, container: Node, proved: bool) -> None:
    """Steps into an array or a vector. `*array` and `array->member` take element 0."""
    subscript, kind = node.children[1] if node.kind is Kind.SUBSCRIPT else None, container.type
    place.in_vector |= kind.form == "vector"
    if place.in_vector:
        index = "0" if subscript is None else _named(evaluator.scope, place, evaluator.value(subscript))
        place.lane_index = index
    else:
        place.span, place.span_type = f"{place.span}[0]", kind.target
        index = "0" if subscript is None else _step(evaluator, place, subscript, proved)
    place.lvalue += f"[{index}]"
    # An array of no given length runs on to the end of the buffer.
    if kind.length or place.pointer is None:
        if len(place.bounds) == MAX_DIMENSIONS:
            raise Uncheckable(f"an access with more than {MAX_DIMENSIONS} subscripts", evaluator.scope.unit.at(node))
        written = "".join(token.text for token in evaluator.scope.unit.tokens[container.first : container.last + 1])
        inner = place.in_member or place.in_vector
        place.bounds.append(_Bound(index, Dimension(kind.length, written[:80]), inner, container.is_trailing_array))


def _add_site(scope: Scope, place: Place, node: Node, mode: Mode) -> int:
    kind, dimensions = place.span_type, tuple(bound.dimension for bound in place.bounds)
    what = place.aligned_as or kind.name
    site = Site(
        scope.unit.at(node), mode, place.space, what, kind.size, dimensions, kind.form == "vector", element=kind.name
    )
    return scope.table.add_site(site, node)


def _offset(scope: Scope, place: Place, steps: list[Stride]) -> str:
    start = f"(long)({scope.address(f'&{place.span}', place.space)} - {place.origin}.base)"
    return " + ".join([start, *(step.product for step in steps)])


def _misalignment(scope: Scope, place: Place) -> str:
    """Strides keep an alignment, so it is the pointer's own that counts."""
    if place.pointer is None:
        return "0"
    own = f"{scope.address(place.pointer, place.space)} - {place.origin}.base"
    return f"__fp_misalignment({place.origin}.skew, {own}, __alignof__(*{place.pointer}))"


def guard(scope: Scope, place: Place, node: Node, mode: Mode, keeps_ahead: bool = False) -> Guard:
    """The checks of `bounds`. With `keeps_ahead`, the index's values are there for the checks that follow too."""
    site = _add_site(scope, place, node, mode)
    if node in scope.elided.proved:
        return Guard([], "1", ";", site)
    origin, offset, size, misalignment = (
        place.origin,
        scope.name("a"),
        f"sizeof({place.span})",
        _misalignment(scope, place),
    )
    conditions = [bound.condition for bound in place.bounds]

    dimension = index = "0"
    for position, bound in reversed(list(enumerate(place.bounds, start=1))):
        dimension = f"{conditions[position - 1]} ? ({dimension}) : {-position if bound.inner else position}"
        index = f"{conditions[position - 1]} ? ({index}) : {bound.index}"
    if place.pointer is not None:
        conditions.append(f"__fp_allows({origin}, {offset}, {size}, {misalignment}, {int(mode != 'read')})")
    kept = scope.keep_values(site, node, [node if node.kind is not Kind.CALL else node.children[0]])
    fault = f"__fp_fault(__fp_c, {site}, {origin}, {offset}, {size}, {misalignment}, {dimension}, {index});"
    return Guard(
        setup=[f"const long {offset} = {_offset(scope, place, place.steps)};"],
        allowed=_after(kept * keeps_ahead, f"__builtin_expect({' & '.join(conditions) or '1'}, 1)"),
        report=fault if keeps_ahead else kept + fault,
        site=site,
        offset=offset,
    )


def _after(kept: str, condition: str) -> str:
    return f"({kept}{condition})" if kept else condition


def checks(scope: Scope, place: Place, node: Node, mode: Mode, value: str | None) -> Guard:
    """All that the level asks of an access. `value` is the variable that a plain store stores."""
    check = _shadowed(scope, place, node, mode, value) if scope.options.is_exact else guard(scope, place, node, mode)
    if scope.options.screens:
        check = replace(check, allowed=check.allowed + _screened(scope, place, node, check.site, mode))
    if place.base is None:
        return check
    origin, offset, size = place.origin, _offset(scope, place, place.steps), f"sizeof({place.span})"
    alignment, stored = f"__alignof__(*{place.pointer})", None if mode == "read" else place.span_type
    access = promises.PointerAccess(node, place.base, check.site, origin, offset, size, alignment, bool(stored), stored)
    return replace(check, allowed=check.allowed + promises.checks(scope, access))


def _shadowed(scope: Scope, place: Place, node: Node, mode: Mode, value: str | None) -> Guard:
    size, shadow = f"sizeof({place.span})", _shadow_access(place.span_type, mode)
    if mode == "read" and node in scope.facts.guesses:
        shadow = replace(shadow, access=shadow.access | Access.GUESS)
    if place.pointer is not None and not (place.bounds or place.in_vector):
        site, (*steps, last) = _add_site(scope, place, node, mode), place.steps or [Stride()]
        span = Span(place.origin, _offset(scope, place, steps), last, size, _misalignment(scope, place))
        admitted = scope.admit(site, shadow, span, mode != "read", value)
        return Guard([], _after(scope.keep_values(site, node, [node]), admitted), "", site)
    check = guard(scope, place, node, mode, keeps_ahead=True)
    if place.in_vector:
        shadow, offset, nbytes, is_in_order = _lanes(place, check.offset, Access.of(mode))
        touch = scope.touch(check.site, shadow, place.origin, offset, str(nbytes), value if is_in_order else None)
    else:
        touch = scope.touch(check.site, shadow, place.origin, check.offset, size, value)
    return replace(check, allowed=check.allowed + touch)


def _shadow_access(kind: Type, mode: Mode) -> ShadowAccess:
    access = Access.of(mode)
    if mode == "write":
        return ShadowAccess(access | Access.FILLS, padding.of_object(kind))
    return ShadowAccess(access, padding.of_copy(kind))


def _screened(scope: Scope, place: Place, node: Node, site: int, mode: Mode) -> str:
    kind, offset, root = place.span_type, _offset(scope, place, place.steps), node.root.variable
    shadow, nbytes, alignment = _shadow_access(kind, mode), kind.size, kind.alignment
    if place.in_vector:
        (shadow, offset, nbytes, _), alignment = _lanes(place, offset, Access.of(mode)), kind.target.size
    if place.base is not None:
        targets, alignment = scope.facts.pointers.targets(place.base), min(alignment, place.base.type.target.alignment)
    else:
        targets = {root} if root else set()
    where = place.space, targets, place.base is not None, place.origin, offset, nbytes, alignment
    return screening.condition(scope, screening.Touch(node, site, shadow, *where))


def _lanes(place: Place, offset: str, access: Access) -> tuple[ShadowAccess, str, int, bool]:
    """The shadow sees just the lanes that are named, so that work-items may share a vector.

    Gives their offset and size, and whether they are named in the order that they lie in.
    """
    kind = place.span_type
    width, named = kind.target.size, place.lanes or list(range(kind.length))
    if place.lane_index is not None:
        lane = place.lane_index
        if named != list(range(len(named))):
            lane = f"({sum(each << 4 * at for at, each in enumerate(named))}ul >> 4 * {lane} & 15)"
        return ShadowAccess(access), f"{offset} + {width} * {lane}", width, True
    run = list(range(min(named), max(named) + 1))
    mask = b"" if set(named) == set(run) else bytes(lane in named for lane in run for _ in range(width))
    return ShadowAccess(access, mask, width), f"{offset} + {width * run[0]}", width * len(run), named == run
