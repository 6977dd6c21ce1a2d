"""Calls of the program's own functions, and of the built-ins that take pointers."""

from dataclasses import replace

from app.checker import builtins
from app.checker.abi.log import Reach
from app.checker.analysis.synchronisation import SCOPES
from app.checker.ast import Kind, Node
from app.checker.builtins import Effect
from app.checker.instrument import arithmetic, blocks, groups, images, shuffles, synchronisation
from app.checker.instrument.accesses import zero
from app.checker.instrument.arguments import Arguments
from app.checker.instrument.lvalues import Evaluator
from app.checker.instrument.scope import ANY_ORIGIN, NO_ORIGIN, Scope, Traced, block

# What every helper gains in front of its own parameters. Slot 0 of the array takes the origin of the
# result, and the origins of the pointer, image and sampler arguments follow. The step is that of `call_paths.py`.
HELPER_PARAMETERS = "__private __fp_context *__fp_c, __private __fp_object *__fp_passed, const uint __fp_step"


def call(evaluator: Evaluator, node: Node) -> Traced:
    if node.function is not None:
        return _helper(evaluator, node)
    scope, name = evaluator.scope, node.word
    pointers = [argument for argument in node.children if argument.type.form == "pointer"]
    if scope.full and _is_scoped_narrowly(scope, node):
        scope.give_up_on(node, f"races were judged as if this {name} had the memory_scope of its work-group")
    if scope.options.screens and node in scope.facts.synchronisation.narrow:
        scope.give_up_on(node, "only the exact build can judge a narrow memory_scope")
    if pointers and name in builtins.ASYNC_COPIES:
        return Traced(groups.async_copy(evaluator, node))
    if pointers and name == builtins.WAIT:
        return Traced(groups.wait(evaluator, node))
    if name in builtins.BARRIERS:
        return Traced(synchronisation.around_barrier(evaluator, node, groups.barrier(evaluator, node)))
    if builtins.IMAGE_ACCESS.fullmatch(name) and (checked := images.access(evaluator, node)):
        return Traced(checked)
    if scope.options.is_exact and name == builtins.SUB_GROUP_BARRIER:
        return Traced(synchronisation.around_barrier(evaluator, node, groups.sub_group_barrier(evaluator, node)))
    if not pointers and (fence := synchronisation.logged(scope, node)):
        return Traced(synchronisation.fence(evaluator, node, fence))
    if name in builtins.CONVERTS_SPACE and len(node.children) == 1:
        traced = evaluator.traced(node.children[0])
        return Traced(scope.text.splice(node, [(node.children[0], traced.text)]), traced.origin)
    if builtins.SHUFFLES.fullmatch(name):
        return Traced(shuffles.call(evaluator, node))
    if moved := builtins.block(name):
        return Traced(blocks.call(evaluator, node, moved))
    if name in builtins.INTRINSICS:
        return Traced(_intrinsic(evaluator, node, builtins.INTRINSICS[name]))
    effects = builtins.effects(name)
    if effects and pointers == [node.children[effect.pointer] for effect in effects]:
        return Traced(_guarded(evaluator, node, effects))
    if name == "printf":
        return Traced(_printf(evaluator, node))
    handles = any(argument.type.form == "opaque" for argument in node.children) and not name.startswith("get_image_")
    if (pointers and name not in builtins.NO_ACCESS) or node.type.holds_pointer or handles:
        scope.lose_sight(node, f"the checker does not know what {name} does with memory")
    texts = [(argument, evaluator.value(argument)) for argument in node.children]
    return Traced(arithmetic.built_in(scope, node, texts), ANY_ORIGIN if node.type.holds_pointer else NO_ORIGIN)


def _is_scoped_narrowly(scope: Scope, node: Node) -> bool:
    """Whether a barrier may be for fewer work-items than its group has."""
    if node.word not in builtins.BARRIERS or len(node.children) != 2:
        return False
    return SCOPES.get(scope.text.of(node.children[1].written.bare), Reach.WORK_ITEM) < Reach.WORK_GROUP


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
    template, are_literals = literals[0], [text is not None for text in literals[1:]]
    is_safe = template is not None and builtins.prints_safely(template, are_literals)
    printed, evaluated = scope.text.splice(node, texts), [f"(void)({text});" for _, text in texts]
    if not is_safe:
        outcome = "not checked" if scope.options.prints_directly else "left out"
        scope.give_up_on(node, f"this printf was {outcome}: it lacks an argument, or a string of it is not a literal")
    if scope.options.prints_directly:
        return f"(__fp_c->muted ? {block(*evaluated, '0;')} : {printed})"
    return printed if is_safe else block(*evaluated, "-1;")


def _helper(evaluator: Evaluator, node: Node) -> Traced:
    scope = evaluator.scope
    passed, setup, arguments, slots = scope.name("s"), [], [], 1
    for argument in node.children:
        if argument.type.is_image or argument.type.is_sampler:
            setup.append(f"{passed}[{slots}] = {images.origin(scope, argument)};")
            arguments.append(scope.text.of(argument))
            slots += 1
            continue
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
    arguments.insert(0, str(scope.table.call_paths.steps[node] if scope.counts_by_path else 0))
    if not setup and not returns_pointer:
        return Traced(f"{node.word}({', '.join(['__fp_c', '0', *arguments])})")
    setup.insert(0, f"__fp_object {passed}[{slots}];")
    invocation = f"{node.word}({', '.join(['__fp_c', passed, *arguments])})"
    if not returns_pointer:
        return Traced(block(*setup, f"{invocation};"))
    result, origin = scope.name("r"), scope.new_origin()
    # The first slot is only for the origin of a pointer that comes back. Setting it for nothing slows a build.
    setup.append(f"{passed}[0] = {NO_ORIGIN};")
    returned = [f"{scope.type_of(node)} {result} = {invocation};", f"{origin} = {passed}[0];", f"{result};"]
    return Traced(block(*setup, *returned), origin)


def _guarded(evaluator: Evaluator, node: Node, effects: list[Effect]) -> str:
    scope = evaluator.scope
    if node in scope.unit.discarded and builtins.EXCHANGE.fullmatch(node.word):
        effects = [replace(effect, mode="write") for effect in effects]
    arguments = Arguments(evaluator, node, effects)
    stored = _stored(arguments)
    allowed = " & ".join([arguments.check(effect, value=stored) for effect in effects])
    if node.type.form == "void":
        return block(*arguments.setup, f"if ({allowed}) {synchronisation.atomic(arguments, None)}", "(void)0;")
    type_name, value = node.type.name, scope.name("v")
    refused = f"{value} = {zero(node.type, type_name)};"
    if node.word in builtins.SECOND_RESULT:
        # Only the store is dropped: the first result is still right.
        spare = scope.name("z")
        diverted = arguments.invocation([*arguments.names[:-1], f"&{spare}"])
        refused = f"{node.children[-1].type.target.name} {spare}; {value} = {diverted};"
    choice = f"if ({allowed}) {synchronisation.atomic(arguments, value)} else {{ {refused} }}"
    return block(*arguments.setup, f"{type_name} {value};", choice, f"{value};")


def _intrinsic(evaluator: Evaluator, node: Node, effects: list[Effect]) -> str:
    """Only a refused write leaves the call out, and none that writes is collective."""
    arguments = Arguments(evaluator, node, effects)
    names, conditions = list(arguments.names), []
    for effect in effects:
        if effect.mode == "read":
            wanted = names[effect.pointer + 1]
            names[effect.pointer + 1] = f"{wanted} && {arguments.check(effect, only_if=wanted)}"
        else:
            conditions.append(f"if ({arguments.check(effect)})")
    invocation = f"{arguments.invocation(names)};"
    return block(*arguments.setup, *conditions, invocation, *["(void)0;"] * bool(conditions))


def _stored(arguments: Arguments) -> str | None:
    """For `full`: a variable with the bytes that a `vstore` stores."""
    scope, node = arguments.scope, arguments.node
    if not (scope.options.is_exact and node.word.startswith("vstore")):
        return None
    value, data = scope.name("v"), arguments.names[0]
    if "_half" in node.word:
        arguments.setup.append(f"ushort16 {value}; {arguments.invocation([data, '0', f'(__private half *)&{value}'])};")
    else:
        arguments.setup.append(f"const {node.children[0].type.name} {value} = {data};")
    return value
