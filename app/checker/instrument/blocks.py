"""Intel's block reads and writes. Through a pointer, they become each work-item's own checked accesses."""

from dataclasses import replace

from app.checker.abi.sites import Site
from app.checker.ast import Node
from app.checker.builtins import Block
from app.checker.instrument import images
from app.checker.instrument.accesses import zero
from app.checker.instrument.arguments import Arguments
from app.checker.instrument.labels import rewrite as labels
from app.checker.instrument.lvalues import Evaluator
from app.checker.instrument.scope import Scope, block


def call(evaluator: Evaluator, node: Node, moved: Block) -> str:
    value, make = evaluator.scope.name("v"), _of_image if node.children[0].type.is_image else _of_pointer
    statements = make(evaluator, node, moved, value)
    if moved.mode == "write":
        return block(*statements, "(void)0;")
    return block(f"{node.type.name} {value} = {zero(node.type, node.type.name)};", *statements, f"{value};")


def _rows(moved: Block, value: str) -> list[str]:
    return [f"{value}.s{row:x}" for row in range(moved.rows)] if moved.rows > 1 else [value]


def _enter(scope: Scope, node: Node, place: str) -> str:
    """Whether this work-item takes part. `place` is a number that must be the same in its whole sub-group."""
    site = scope.table.add_site(Site(scope.unit.at(node), "read", "local", node.word, 0))
    return f"__fp_enter_block(__fp_c, {site}, {place})"


def _of_pointer(evaluator: Evaluator, node: Node, moved: Block, value: str) -> list[str]:
    scope, arguments, target = evaluator.scope, Arguments(evaluator, node), node.children[0].type.target
    (pointer, *data), setup, runs = arguments.names, arguments.setup, scope.name("k")
    setup.append(f"const bool {runs} = {_enter(scope, node, scope.address(pointer, target.space))};")
    elements, given = scope.name("p"), scope.name("w")
    # Each argument still has the type that it was written with, which a call would have converted.
    setup.append(f"__{target.space} {target.name} *{elements} = (__{target.space} {target.name} *){pointer};")
    setup += [f"const {node.children[1].type.name} {given} = {each};" for each in data]
    for row, own in enumerate(_rows(moved, given if data else value)):
        index, stored = scope.name("i"), scope.name("v") if data else None
        setup.append(f"const long {index} = get_sub_group_local_id() + {row} * get_max_sub_group_size();")
        setup += [f"const {target.name} {stored} = {own};"] if stored else []
        arguments.names.append(index)
        effect = replace(moved.effect(target.space), offset=len(arguments.names) - 1)
        allowed, element = arguments.check(effect, value=stored, only_if=runs), f"{elements}[{index}]"
        access = f"{element} = {stored};" if stored else f"{own} = {element};"
        setup += [f"if ({runs} && {allowed}) {access}", *labels.after_row(scope, node, row)]
    return setup


def _of_image(evaluator: Evaluator, node: Node, moved: Block, value: str) -> list[str]:
    """The driver's own call is made, by all of a sub-group or by none."""
    scope, (image, *rest) = evaluator.scope, node.children
    names = [scope.name("w") for _ in rest]
    setup = [
        f"const {each.type.name} {name} = {evaluator.value(each)};" for each, name in zip(rest, names, strict=True)
    ]
    (at, *data), origin, stored = names, images.origin(scope, image), scope.name("d")
    site = images.open_site(scope, node, bool(data), setup)
    runs = _enter(scope, node, f"as_ulong({at}) * 0x10001 + {origin}.id")
    setup += [f"const ulong {stored}[] = {{{', '.join(_rows(moved, each))}}};" for each in data]
    shape = f"{moved.element_bytes}, {moved.rows}, {stored if data else 0}"
    allowed = f"__fp_allows_block(__fp_c, {site}, {origin}, {images.extent(scope, image)}, {at}, {shape}, {runs})"
    invocation = scope.text.splice(node, zip(rest, names, strict=True))
    return [*setup, f"if ({allowed}) {'' if data else f'{value} = '}{invocation};"]
