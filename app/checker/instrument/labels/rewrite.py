"""Places a `LabelCode`'s statements as the kernel is rewritten. In any other build these functions add nothing."""

from collections.abc import Callable

from app.checker.ast import Function, Node, Variable
from app.checker.instrument.labels import code
from app.checker.instrument.labels.code import VALUE
from app.checker.instrument.scope import Scope, Traced, block


def _type_of(scope: Scope, node: Node) -> str:
    return node.type.name if node.type.form in ("integer", "float", "vector") else scope.type_of(node)


def expression(
    scope: Scope,
    node: Node,
    rewrite: Callable[[Node], Traced],
    traced: Callable[[Node], Traced],
    stand_ins: dict[Node, Traced],
) -> Traced:
    """`rewrite(node)`, with its statements. `traced` is for its operands."""
    labels = scope.labels
    if labels is None or not (node in labels.after or node in labels.on_call):
        return rewrite(node)
    labels.placed.add(node)
    before = []
    # An argument may call the same helper, so the parameters get their labels only once all have been evaluated.
    for argument in node.children if node in labels.on_call else ():
        if argument.type.form == "opaque" and not argument.type.is_event:
            continue
        stand_ins[argument] = given = traced(argument)
        if not given.is_null:
            type_name = "__fp_event" if argument.type.is_event and scope.has_votes else _type_of(scope, argument)
            before.append(f"{type_name} {(name := scope.name('w'))} = ({given.text});")
            stand_ins[argument] = given._replace(text=name)
    before += labels.on_call.get(node, ())
    inner, after = rewrite(node), labels.after.get(node, ())
    if node.type.form == "void":
        return inner._replace(text=block(*before, f"{inner.text};", *after, "(void)0;"))
    kept = f"{_type_of(scope, node)} {VALUE} = ({inner.text});"
    return inner._replace(text=block(*before, kept, *after, f"{VALUE};"))


def declaration(scope: Scope, variable: Variable) -> list[str]:
    """What goes before the declaration of a private variable."""
    return scope.labels.on_declaration.get(variable, []) if scope.labels else []


def unset(scope: Scope, site: int, holder: Variable | Function, lanes: str = "1") -> str:
    """For where the site has read these lanes of a variable, or a missing result. It starts with a comma."""
    if scope.labels is None or holder not in scope.labels.slots:
        return ""
    width = holder.returns.size if isinstance(holder, Function) else holder.type.lane.size
    return f", __fp_label_lanes(__fp_c, {site}, {scope.labels.slots[holder]}, {lanes}, {width})"


def after_row(scope: Scope, node: Node, row: int) -> list[str]:
    """What follows the access to one row of a block."""
    if scope.labels is None or node not in scope.labels.rows:
        return []
    scope.labels.placed.add(node)
    return scope.labels.rows[node][row]


def shuffle(scope: Scope, node: Node, arguments: list[str]) -> list[str]:
    """What goes before a broadcast or a shuffle between work-items, which is given these arguments."""
    if scope.labels is None or node not in scope.labels.shuffles:
        return []
    scope.labels.placed.add(node)
    return [
        code.fill(slot, 1, f"{node.word}({', '.join([*given, *arguments[len(given) :]])})")
        for slot, given in scope.labels.shuffles[node]
    ]
