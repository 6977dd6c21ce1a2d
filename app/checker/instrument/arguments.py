"""The arguments of a built-in that takes pointers, and the checks of what it does through them."""

from collections.abc import Sequence

from app.checker.abi.sites import Access, ShadowAccess, Site
from app.checker.ast import Kind, Node
from app.checker.builtins import Effect, Mode
from app.checker.instrument import promises, screening
from app.checker.instrument.lvalues import Evaluator, capture, guard, take_apart
from app.checker.instrument.scope import Scope, Span, Stride, held


class Arguments:
    """A built-in's arguments, each evaluated once into a variable of its own type."""

    def __init__(self, evaluator: Evaluator, node: Node, effects: Sequence[Effect] = ()) -> None:
        self.scope: Scope = evaluator.scope
        self.node = node
        self.setup: list[str] = []
        self.names: list[str] = []
        self.origins: dict[int, str] = {}
        # For a pointer that is an element's address: whether each subscript is in its dimension.
        self._in_dimensions: dict[int, str] = {}
        # A vector load or store may walk a whole tile; the others touch just the element that they are given.
        single = {effect.pointer: effect.mode for effect in effects if effect.offset is None}
        strides = {each.offset: self._stride(each) for each in effects if node not in self.scope.elided.proved}
        for position, argument in enumerate(node.children):
            if position in single and (element := subscripted(argument)):
                name = self._point_at(evaluator, position, element, single[position])
            elif argument.type.form == "pointer":
                name, self.origins[position], setup = capture(evaluator, argument)
                self.setup += setup
            else:
                name = self.scope.name("w")
                type_name = "__fp_event" if argument.type.is_event else self.scope.type_of(argument)
                value = evaluator.value(argument)
                value = held(value, argument.written.type, strides[position]) if position in strides else value
                self.setup.append(f"{type_name} {name} = {value};")
            self.names.append(name)

    def _point_at(self, evaluator: Evaluator, position: int, element: Node, mode: Mode) -> str:
        scope, argument = self.scope, self.node.children[position]
        place = take_apart(evaluator, element, self.node in scope.elided.proved)
        check, name, verdict = guard(scope, place, self.node, mode), scope.name("p"), scope.name("k")
        self.setup += [
            *place.setup,
            *check.setup,
            f"const bool {verdict} = {check.allowed}; if (!{verdict}) {check.report}",
            f"{scope.type_of(argument)} {name} = {scope.text.splice(argument, [(element, place.lvalue)])};",
        ]
        self.origins[position], self._in_dimensions[position] = place.origin, verdict
        return name

    def site(self, position: int, mode: Mode, is_vector: bool = False) -> int:
        target = self.node.children[position].type.target
        site = Site(
            self.scope.unit.at(self.node),
            mode,
            target.space,
            self.node.word,
            target.size,
            is_vector=is_vector,
            element=target.name,
        )
        return self.scope.table.add_site(site, self.node)

    def offset(self, position: int) -> str:
        space = self.node.children[position].type.target.space
        return f"(long)({self.scope.address(self.names[position], space)} - {self.origins[position]}.base)"

    def element(self, position: int) -> int:
        return self.node.children[position].type.target.size

    def _stride(self, effect: Effect) -> int:
        return self.element(effect.pointer) * effect.stride

    def check(self, effect: Effect, size: str | None = None, value: str | None = None, only_if: str = "1") -> str:
        """Adds the statements that check an access and report it, and gives their verdict."""
        is_proved = self.node in self.scope.elided.proved
        if is_proved and not self.scope.options.screens:
            return "1"
        scope, origin, element = self.scope, self.origins[effect.pointer], self.element(effect.pointer)
        allowed, start, stride = scope.name("k"), self.offset(effect.pointer), Stride()
        misalignment = f"__fp_misalignment({origin}.skew, {start}, {element * effect.alignment})"
        if effect.offset is not None:
            stride = Stride(f"(long){self.names[effect.offset]}", f"(long)({self._stride(effect)})")
        size = size or str(element * effect.elements)
        so_far = f"{self._in_dimensions.get(effect.pointer, '1')} && {only_if}"
        site = self.site(effect.pointer, effect.mode, effect.elements > 1)
        pointer, offset = self.node.children[effect.pointer], f"{start} + {stride.product}"
        alignment, writes = str(element * effect.alignment), effect.mode != "read"
        reached = promises.PointerAccess(self.node, pointer, site, origin, offset, size, alignment, writes)
        promised = promises.checks(scope, reached)
        shadow = ShadowAccess(self._access(effect))
        if scope.options.screens:
            targets, space = scope.facts.pointers.targets(pointer), pointer.type.target.space
            where = space, targets, True, origin, offset, element * effect.elements, element * effect.alignment
            promised += screening.condition(scope, screening.Touch(self.node, site, shadow, *where))
        if is_proved:
            self.setup.append(f"const bool {allowed} = {so_far}{promised};")
            return allowed
        # A block's offset is none of its call's arguments.
        given = dict(enumerate(self.node.children))
        parts = [given[position] for position in (effect.offset, effect.pointer) if position in given]
        kept = scope.keep_values(site, self.node, parts)
        if scope.options.is_exact:
            admitted = scope.admit(site, shadow, Span(origin, start, stride, size, misalignment), writes, value)
            self.setup.append(f"const bool {allowed} = {so_far} && ({kept}{admitted}){promised};")
            return allowed
        named = scope.name("a")
        access = f"{origin}, {named}, {size}, {misalignment}"
        inside = f"__builtin_expect(__fp_allows({access}, {int(writes)}), 1)"
        self.setup += [
            f"const long {named} = {offset};",
            f"const bool {allowed} = {so_far} && {inside}{promised};",
            f"if ({so_far} && !{allowed}) {kept}__fp_fault(__fp_c, {site}, {access}, 0, 0);",
        ]
        return allowed

    def _access(self, effect: Effect) -> Access:
        access, found = Access.of(effect.mode, effect.atomic), self.scope.facts.synchronisation
        if effect.atomic and self.node in found.logged:
            access |= Access.SYNCHRONISES | (Access.NARROW if self.node in found.narrow else 0)
        return access

    def invocation(self, names: list[str] | None = None) -> str:
        return f"{self.node.word}({', '.join(names or self.names)})"


def subscripted(pointer: Node) -> Node | None:
    """The element of a declared array, if the pointer is just its address, as in `&bins[row][column]`."""
    while pointer.kind in (Kind.PARENS, Kind.CAST):
        pointer = pointer.children[0]
    element = pointer.children[0].bare if pointer.kind is Kind.ADDRESS else None
    return element if element and element.kind is Kind.SUBSCRIPT and element.container else None
