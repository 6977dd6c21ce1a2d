"""What a function does before its own statements: it learns where its parameters point."""

from app.checker.abi import arguments, screen
from app.checker.abi.records import MUTED_WORD
from app.checker.abi.sites import NOTHING
from app.checker.ast import Function, Unit, Variable
from app.checker.dialect import Dialect
from app.checker.instrument import promises
from app.checker.instrument.scope import Scope
from app.checker.options import CheckOptions
from app.checker.quirks import Quirk

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"


def _receive(scope: Scope, function: Function, parameter: Variable, origin: str) -> str:
    if parameter in scope.companions:
        return f"{scope.companions[parameter]} = {origin};"
    # Its address is taken, so it is kept like any other pointer in memory. The casts get past a `const`.
    packed = scope.packed(function.body, parameter.name, origin, parameter.type)
    return f"*(__typeof__(((void)0, {parameter.name})) __private *)(size_t)&{parameter.name} = {packed};"


def of_helper(scope: Scope, function: Function) -> list[str]:
    parameters = [parameter for parameter in function.parameters if parameter.type.has_origin]
    received = [_receive(scope, function, each, f"__fp_passed[{slot}]") for slot, each in enumerate(parameters, 1)]
    entered = ["__fp_c->path += __fp_step;"] if scope.counts_by_path else []
    return [*entered, *received, *promises.on_entry(scope, function)]


def volatile_store(unit: Unit, dialect: Dialect, options: CheckOptions) -> str:
    """A statement that stops PoCL from assuming that work-items share no memory, or none if it is not needed."""
    is_needed = Quirk.SHARES_PRIVATE_ARRAYS in dialect.quirks and unit.synchronises and options.origin != "builtin"
    return "volatile int __fp_volatile = 0;" if is_needed else ""


def _context(scope: Scope) -> list[str]:
    statements = [
        "__fp_context __fp_state = {(__global __fp_record *)__fp_records, __fp_zero, 0};",
        "__private __fp_context *const __fp_c = &__fp_state;",
        "__fp_start(__fp_c);",
        "__fp_start_table(__fp_c);",
        volatile_store(scope.unit, scope.dialect, scope.options),
    ]
    if scope.has_votes:
        # Intel's compiler can give a local variable a second address, if its own is stored as a constant.
        statements += ["__local ulong __fp_ballot;", "__fp_c->ballot = &__fp_ballot + __fp_zero;"]
    if scope.options.prints_directly and scope.unit.calls("printf"):
        statements.append(f"__fp_c->muted = __fp_marks[__fp_slot + {MUTED_WORD}];")
    if scope.options.screens:
        statements += screen.opening(scope.unit)
    elif scope.full:
        statements.append("__fp_open(__fp_c, __fp_layouts, __fp_cells, __fp_rows);")
    return statements


def of_kernel(scope: Scope) -> list[str]:
    kernel, statements, wiped = scope.unit.kernel, _context(scope), False
    for position, parameter in enumerate(kernel.parameters):
        kind, name, size = parameter.type, parameter.name, arguments.size_name(position)
        object_id = scope.table.arguments.get(parameter, NOTHING)
        if kind.is_image or kind.is_sampler:
            statements.append(_receive(scope, kernel, parameter, f"__fp_describe(0, {size}, 0, {object_id}, 128)"))
        if kind.form != "pointer":
            continue
        target, origin, base = kind.target, scope.name("f"), scope.address(name, kind.target.space)
        if name in scope.options.inner_pointers:
            size, base = f"{size}.x", f"{base} - {size}.y"
        writable = "0" if name in scope.options.read_only else size
        # A buffer starts on a 128-byte boundary; local memory only as its type demands.
        alignment = "128" if target.space != "local" else f"__alignof__(*{name})" if target.size else "1"
        statements += [
            f"const __fp_object {origin} = __fp_describe({base}, {size}, {writable}, {object_id}, {alignment});",
            f"__fp_register(__fp_c, {origin});",
        ]
        if target.space == "local" and scope.options.clears_memory:
            statements.append(f"__fp_wipe((__local void *){name}, {size});")
            wiped = True
        statements.append(_receive(scope, kernel, parameter, origin))
    return [*statements, BARRIER] if wiped else statements
