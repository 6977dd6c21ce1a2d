"""Calls of the program's own functions, and of the built-ins that take pointers."""

from collections.abc import Sequence

from app.checker import builtins
from app.checker.builtins import Effect, Mode
from app.checker.rewrite.accesses import zero
from app.checker.rewrite.places import Evaluator, capture, guard, scaled, take_apart
from app.checker.rewrite.scope import ANY_ORIGIN, NO_ORIGIN, Scope, Traced, block
from app.checker.sites import Site
from app.checker.syntax import Kind, Node

# What every helper gains in front of its own parameters. Slot 0 of the array takes the origin of the
# result, and the origins of the pointer arguments follow.
HELPER_PARAMETERS = "__private __fp_context *__fp_c, __private __fp_object *__fp_passed"


def call(evaluator: Evaluator, node: Node) -> Traced:
    if node.function is not None:
        return _helper(evaluator, node)
    scope, name = evaluator.scope, node.word
    pointers = [argument for argument in node.children if argument.type.form == "pointer"]
    if pointers and name in builtins.ASYNC_COPIES:
        return Traced(_async_copy(evaluator, node))
    if pointers and name == builtins.WAIT:
        return Traced(_wait(evaluator, node))
    effects = builtins.effects(name)
    if effects and pointers == [node.children[effect.pointer] for effect in effects]:
        return Traced(_guarded(evaluator, node, effects))
    if name == "printf":
        return Traced(_printf(evaluator, node))
    if (pointers and name not in builtins.NO_ACCESS) or node.type.holds_pointer or "_image" in name:
        scope.give_up_on(node, f"the checker does not know what {name} does with memory")
    texts = [(argument, evaluator.value(argument)) for argument in node.children]
    return Traced(scope.text.splice(node, texts), ANY_ORIGIN if node.type.holds_pointer else NO_ORIGIN)


def _literal(scope: Scope, node: Node) -> str | None:
    """A string literal's text, escapes and all."""
    while node.kind in (Kind.CAST, Kind.PARENS):
        node = node.children[0]
    if node.kind is not Kind.STRING:
        return None
    return "".join(token.text[1:-1] for token in scope.unit.tokens[node.first : node.last + 1])


def _printf(evaluator: Evaluator, node: Node) -> str:
    """OpenCL defines %s for literals alone. With anything else a driver reads wild, so the call is left out."""
    scope = evaluator.scope
    literals = [_literal(scope, argument) for argument in node.children]
    texts = [
        (argument, evaluator.value(argument) if literal is None else scope.text.of(argument))
        for argument, literal in zip(node.children, literals, strict=True)
    ]
    if literals[0] is not None and builtins.prints_safely(literals[0], [text is not None for text in literals[1:]]):
        return scope.text.splice(node, texts)
    scope.give_up_on(node, "this printf was left out: it lacks an argument, or a string of it is not a literal")
    return block(*(f"(void)({text});" for _, text in texts), "-1;")


def _helper(evaluator: Evaluator, node: Node) -> Traced:
    scope = evaluator.scope
    passed, setup, arguments, slots = scope.name("s"), [], [], 1
    for argument in node.children:
        if argument.type.form != "pointer":
            arguments.append(evaluator.value(argument))
            continue
        traced, pointer = evaluator.traced(argument), scope.name("p")
        if not traced.is_null:
            setup.append(f"{scope.type_of(argument)} {pointer} = {traced.text};")
        setup.append(f"{passed}[{slots}] = {traced.origin};")
        arguments.append(traced.text if traced.is_null else pointer)
        slots += 1
    returns_pointer = node.type.form == "pointer"
    if not setup and not returns_pointer:
        return Traced(f"{node.word}({', '.join(['__fp_c', '0', *arguments])})")
    setup.insert(0, f"__fp_object {passed}[{slots}]; {passed}[0] = {NO_ORIGIN};")
    invocation = f"{node.word}({', '.join(['__fp_c', passed, *arguments])})"
    if not returns_pointer:
        return Traced(block(*setup, f"{invocation};"))
    result, origin = scope.name("r"), scope.new_origin()
    returned = [f"{scope.type_of(node)} {result} = {invocation};", f"{origin} = {passed}[0];", f"{result};"]
    return Traced(block(*setup, *returned), origin)


class _Arguments:
    """A built-in's arguments, each evaluated once into a variable of its own type."""

    def __init__(self, evaluator: Evaluator, node: Node, count: int, effects: Sequence[Effect] = ()) -> None:
        self.scope: Scope = evaluator.scope
        self.node = node
        self.setup: list[str] = []
        self.names: list[str] = []
        self.origins: dict[int, str] = {}
        # For a pointer that is an element's address: whether each subscript is in its dimension.
        self._in_dimensions: dict[int, str] = {}
        # A vector load or store may walk a whole tile; the others touch just the element that they are given.
        single = {effect.pointer: effect.mode for effect in effects if effect.offset is None}
        for position, argument in enumerate(node.children[:count]):
            if position in single and (element := _subscripted(argument)):
                name = self._point_at(evaluator, position, element, single[position])
            elif argument.type.form == "pointer":
                name, self.origins[position], setup = capture(evaluator, argument)
                self.setup += setup
            else:
                name = self.scope.name("w")
                self.setup.append(f"{self.scope.type_of(argument)} {name} = {evaluator.value(argument)};")
            self.names.append(name)

    def _point_at(self, evaluator: Evaluator, position: int, element: Node, mode: Mode) -> str:
        scope, argument = self.scope, self.node.children[position]
        place = take_apart(evaluator, element)
        check, name, verdict = guard(scope, place, self.node, mode), scope.name("p"), scope.name("k")
        self.setup += [
            *place.setup,
            *check.setup,
            f"const bool {verdict} = {check.allowed}; if (!{verdict}) {check.report}",
            f"{scope.type_of(argument)} {name} = {scope.text.splice(argument, [(element, place.lvalue)])};",
        ]
        self.origins[position], self._in_dimensions[position] = place.origin, verdict
        return name

    def site(self, position: int, mode: Mode) -> int:
        target = self.node.children[position].type.target
        return self.scope.table.add_site(
            Site(self.scope.unit.at(self.node), mode, target.space, self.node.word, target.size)
        )

    def offset(self, position: int) -> str:
        space = self.node.children[position].type.target.space
        return f"(long)({self.scope.address(self.names[position], space)} - {self.origins[position]}.base)"

    def element(self, position: int) -> int:
        return self.node.children[position].type.target.size

    def check(self, effect: Effect, size: str | None = None) -> str:
        """Adds the statements that check an access and report it, and gives their verdict."""
        origin, element = self.origins[effect.pointer], self.element(effect.pointer)
        offset, allowed, start = self.scope.name("a"), self.scope.name("k"), self.offset(effect.pointer)
        askew = f"__fp_askew({origin}, {start}, {element * effect.alignment})"
        if effect.offset is not None:
            given = self.node.children[effect.offset].written
            start += " + " + scaled(f"(long){self.names[effect.offset]}", given.type, str(element * effect.stride))
        access = f"{origin}, {offset}, {size or element * effect.elements}, {askew}"
        so_far, site = self._in_dimensions.get(effect.pointer, "1"), self.site(effect.pointer, effect.mode)
        self.setup += [
            f"const long {offset} = {start};",
            f"const bool {allowed} = __builtin_expect(__fp_allows({access}, {int(effect.mode != 'read')}), 1);",
            f"if ({so_far} && !{allowed}) __fp_fault(__fp_c, {site}, {access}, 0, 0);",
        ]
        return f"({so_far} & {allowed})"

    def invocation(self, names: list[str] | None = None) -> str:
        return f"{self.node.word}({', '.join(names or self.names)})"


def _subscripted(pointer: Node) -> Node | None:
    """The element of a declared array, if the pointer is just its address, as in `&bins[row][column]`."""
    while pointer.kind in (Kind.PARENS, Kind.CAST):
        pointer = pointer.children[0]
    element = pointer.children[0].bare if pointer.kind is Kind.ADDRESS else None
    return element if element and element.kind is Kind.SUBSCRIPT and element.container else None


def _guarded(evaluator: Evaluator, node: Node, effects: list[Effect]) -> str:
    scope = evaluator.scope
    arguments = _Arguments(evaluator, node, len(node.children), effects)
    allowed = " & ".join([arguments.check(effect) for effect in effects])
    if node.type.form == "void":
        return block(*arguments.setup, f"if ({allowed}) {arguments.invocation()};", "(void)0;")
    type_name, value = node.type.name, scope.name("v")
    refused = f"{value} = {zero(node.type, type_name)};"
    if node.word in builtins.SECOND_RESULT:
        # Only the store is dropped: the first result is still right.
        spare = scope.name("z")
        diverted = arguments.invocation([*arguments.names[:-1], f"&{spare}"])
        refused = f"{node.children[-1].type.target.name} {spare}; {value} = {diverted};"
    choice = f"if ({allowed}) {value} = {arguments.invocation()}; else {{ {refused} }}"
    return block(*arguments.setup, f"{type_name} {value};", choice, f"{value};")


def _async_copy(evaluator: Evaluator, node: Node) -> str:
    """A bad copy still happens, of no elements, since the whole group has to reach it."""
    scope = evaluator.scope
    arguments = _Arguments(evaluator, node, len(node.children) - 1)
    target, _, count, *stride = arguments.names
    strides = [stride[0] if stride and node.children[side].type.target.space == "global" else "1" for side in (0, 1)]
    verdicts = [scope.name("k"), scope.name("k")]
    modes: tuple[Mode, Mode] = ("write", "read")
    for side, mode in enumerate(modes):
        arguments.setup.append(
            f"const bool {verdicts[side]} = __fp_allows_copy(__fp_c, {arguments.site(side, mode)}, "
            f"{arguments.origins[side]}, {arguments.offset(side)}, {count}, {strides[side]}, "
            f"{arguments.element(side)}, {int(mode == 'write')});"
        )
    i = scope.name("i")
    zeros = (
        f"if ({verdicts[0]} && !{verdicts[1]} && __fp_leads_group()) "
        f"for (size_t {i} = 0; {i} < {count}; {i}++) {target}[{i} * {strides[0]}] = 0;"
    )
    names = [*arguments.names[:2], f"(size_t)({' & '.join(verdicts)} ? {count} : 0)", *stride]
    return block(*arguments.setup, zeros, f"{arguments.invocation([*names, evaluator.value(node.children[-1])])};")


def _wait(evaluator: Evaluator, node: Node) -> str:
    arguments = _Arguments(evaluator, node, 2)
    count, events = arguments.names
    allowed = arguments.check(Effect(1, "read"), size=f"(ulong)(uint){count} * sizeof(*{events})")
    return block(*arguments.setup, f"{arguments.invocation([f'{allowed} ? {count} : 0', events])};")
